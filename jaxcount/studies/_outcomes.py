"""What a method found in consecutive replicates."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from ..solver import Status

#: A target's part and term.
Label = tuple[str, str]
#: What a method may say of a target. Whatever is left out follows from `estimate`, `se` and `df`.
FIELDS = ("estimate", "se", "df", "statistic", "p_value", "lower", "upper")
# A rerun may take another path to the same maximum, which agrees to this share of its error.
_SOLVER_TOLERANCE = 1e-4
# In a shorter chunk, the Python objects of each target take more memory than its numbers. That
# matters with many targets, as a large factor has.
_MIN_JOINED_SIZE, _MIN_JOINED_TARGET_COUNT = 256, 100


class Outcomes(NamedTuple):
    """Each array has a value for each replicate, from number `first` on."""

    first: int
    status: np.ndarray
    targets: dict[Label, dict[str, np.ndarray]]
    errors: dict[int, str]  # by the number of the replicate on which the method raised

    @classmethod
    def from_error(cls, replicate: int, error: Exception) -> Self:
        message = f"{type(error).__name__}: {error}"
        return cls(replicate, np.array([Status.failed], np.int8), {}, {replicate: message})

    @classmethod
    def join(cls, chunks: Sequence[Outcomes]) -> Self:
        """Consecutive pieces as one. What only some of them report is NaN in the others."""
        first, status = chunks[0].first, np.concatenate([chunk.status for chunk in chunks])
        targets: dict[Label, dict[str, np.ndarray]] = {}
        for chunk in chunks:
            rows = slice(chunk.first - first, chunk.numbers.stop - first)
            for label, fields in chunk.targets.items():
                joined = targets.setdefault(label, {})
                for name, values in fields.items():
                    if name not in joined:
                        joined[name] = np.full(len(status), np.nan)
                    joined[name][rows] = values
        errors = {number: text for chunk in chunks for number, text in chunk.errors.items()}
        return cls(first, status, targets, errors)

    @property
    def numbers(self) -> range:
        return range(self.first, self.first + len(self.status))

    def select(self, numbers: range) -> Self:
        rows = slice(numbers.start - self.first, numbers.stop - self.first)
        targets = {
            label: {name: values[rows] for name, values in fields.items()}
            for label, fields in self.targets.items()
        }
        errors = {number: text for number, text in self.errors.items() if number in numbers}
        return type(self)(numbers.start, self.status[rows], targets, errors)

    @np.errstate(all="ignore")
    def difference(self, rerun: Outcomes) -> str | None:
        """The first way in which a rerun of these replicates disagrees, in words."""
        missing = np.full(len(self.status), np.nan)
        for label in self.targets | rerun.targets:
            old, new = self.targets.get(label, {}), rerun.targets.get(label, {})
            se = np.nan_to_num(old.get("se", missing), posinf=0)
            for name in filter(FIELDS.__contains__, old | new):
                before, after = old.get(name, missing), new.get(name, missing)
                slack = _SOLVER_TOLERANCE * _scale(name, before, se)
                same = np.isclose(after, before, _SOLVER_TOLERANCE, slack, equal_nan=True)
                if not same[i := same.argmin()]:
                    return (
                        f"the {name} of {label[1]!r} in replicate {self.first + i} was "
                        f"{before[i]:.6g} and is now {after[i]:.6g}"
                    )
        if (changed := np.flatnonzero(self.status != rerun.status)).size:
            return f"replicate {self.first + changed[0]} now has another status"
        return None


def append_chunk(chunks: list[Outcomes], chunk: Outcomes) -> None:
    """Append `chunk`. Short consecutive chunks with many targets are joined, to save memory."""
    # Only chunks of similar sizes are joined, so that each number is copied a few times at most.
    while (
        chunks
        and len(chunk.targets) >= _MIN_JOINED_TARGET_COUNT
        and chunks[-1].numbers.stop == chunk.first
        and len(chunks[-1].status) < min(2 * len(chunk.status), _MIN_JOINED_SIZE)
    ):
        chunk = Outcomes.join([chunks.pop(), chunk])
    chunks.append(chunk)


def _scale(field: str, values: np.ndarray, se: np.ndarray) -> np.ndarray | float:
    """The size against which a value near 0, or on a flat likelihood, is judged."""
    if field in ("statistic", "p_value", "df"):
        return 1.0
    if field == "se":
        return se * np.minimum(se, 100)
    return np.where(se > 0, se, 1e-3 * np.abs(values[np.isfinite(values)]).max(initial=1e-6))


def read_label(name: object) -> Label:
    """A bare name is a term of the mean."""
    label = ("mean", name) if isinstance(name, str) else name
    if not (isinstance(label, tuple) and [isinstance(item, str) for item in label] == [True] * 2):
        raise TypeError(f"A target's name must be text, or (part, term), not {name!r}.")
    return label


def format_label(label: Label) -> str | Label:
    return label[1] if label[0] == "mean" else label
