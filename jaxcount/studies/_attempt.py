"""Counting the replicates on which a method raises, unless it does nothing else."""

from concurrent.futures import CancelledError
from dataclasses import dataclass

from ._drawn import Drawn
from ._outcomes import Outcomes
from ._protocols import AnyMethod, Run

# A method that raises on four replicates in five passes this trial 999 times in 1,000.
TRIAL_REPLICATES = 32


class ReturnError(TypeError):
    """A method's function returned the wrong kind of thing, which is no fault of a replicate."""


_NO_FAULT_OF_THE_DATA = (ReturnError, MemoryError, CancelledError)


@dataclass
class Attempt:
    method: AnyMethod
    run: Run
    has_worked: bool = False

    def analyse(self, drawn: Drawn) -> Outcomes:
        size = len(drawn.numbers) if self.method._batched else 1
        return Outcomes.join(self._analyse_in_chunks(drawn, size))

    def _analyse_in_chunks(self, drawn: Drawn, size: int) -> list[Outcomes]:
        return [item for chunk in drawn.split_chunks(size) for item in self._isolate_errors(chunk)]

    def _isolate_errors(self, drawn: Drawn) -> list[Outcomes]:
        if isinstance(outcome := self._try(drawn), Outcomes):
            return [outcome]
        self._stop_if_all_failed()
        if len(drawn.numbers) == 1:
            return [Outcomes.from_error(drawn.numbers.start, outcome)]
        return self._analyse_in_chunks(drawn, -(-len(drawn.numbers) // 2))

    def _try(self, drawn: Drawn) -> Outcomes | Exception:
        try:
            outcomes = self.method._analyse(drawn, self.run)
        except _NO_FAULT_OF_THE_DATA:
            raise
        except Exception as error:
            return error
        self.has_worked = True
        return outcomes

    def _stop_if_all_failed(self) -> None:
        """The trial is of the cell's first replicates, so that every chunk judges alike."""
        errors = []
        for i in range(TRIAL_REPLICATES):
            if self.has_worked:
                return
            outcome = self._try(self.run.scenario._draw(self.run.seed, range(i, i + 1)))
            errors += [outcome] if isinstance(outcome, Exception) else []
        if not self.has_worked:
            errors[0].add_note(f"The method raised on each of the first {len(errors)} replicates.")
            raise errors[0]
