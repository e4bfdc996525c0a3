"""What a study needs of any scenario and any method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import pandas as pd

from .._choices import check_integer
from .._entry_point import entry_point
from ..fitting import choose_seed
from ..runtime import map_chunks
from ._drawn import Drawn
from ._identity import compute_seed
from ._outcomes import Label, Outcomes, read_label


class TrueValue(NamedTuple):
    value: float
    source: str  # the column truth_from


Truths = dict[Label, TrueValue]
NO_TRUTH = TrueValue(float("nan"), "none")


def read_truths(truth: Any, source: str) -> Truths:
    if not isinstance(truth, Mapping | pd.Series):
        raise TypeError(f"truth must be a dict such as {{'x': 0.5}}, not {truth!r}.")
    for name, value in truth.items():
        if not isinstance(value, Real):
            raise TypeError(f"The truth of {name!r} must be a number, not {value!r}.")
    return {read_label(name): TrueValue(float(value), source) for name, value in truth.items()}


class AnyScenario(ABC):
    """A source of replicates.

    Attributes:
        n: The number of rows, or the average if it varies.
    """

    n: int
    key: str  # names the content, and seeds the data
    _is_estimated = False  # whether its coefficients are the estimates of a fit
    _piloted: set[tuple[str, ...]]  # the formulas whose factors have been seen in the pilot

    @entry_point
    def sample(self, *, seed: int | None = None, replicate: int = 0) -> pd.DataFrame:
        """Draw one data set.

        Args:
            seed: As in `study`.
            replicate: The number, from 0, of the replicate that a study with this seed would draw.

        Returns:
            The response and the covariates.

        Examples:
            >>> scenario = jc.Scenario("y ~ 1", n=30, mean={"Intercept": 1.0}, family="poisson")
            >>> scenario.sample(seed=1, replicate=7).shape
            (30, 1)
        """
        check_integer("replicate", replicate, 0)
        draw = partial(self._draw, choose_seed(seed))
        [drawn] = map_chunks(draw, [range(replicate, replicate + 1)])
        return drawn.frame(0)

    def _derive_seed(self, purpose: str, seed: int) -> int:
        return compute_seed(self.key, purpose, str(seed))

    @abstractmethod
    def _draw(self, seed: int, numbers: range) -> Drawn:
        """Each replicate depends on the seed, the key and its own number alone."""

    @abstractmethod
    def _draw_pilot(self) -> Drawn:
        """A few replicates, the same whatever the seed, which settle the levels of factors."""

    @abstractmethod
    def _build_truths(self, pilot: Drawn) -> Callable[[AnyMethod], Truths]:
        """The function that gives the true values of a method's targets."""

    @abstractmethod
    def _list_user_code(self) -> list[Any]:
        """The objects that may hold code of the user's own."""


@dataclass(frozen=True)
class Run:
    """The study that a method is part of."""

    scenario: AnyScenario
    seed: int
    total_fit_count: int  # the replicates that share compiled programs

    @property
    def method_seed(self) -> int:
        return self.scenario._derive_seed("test", self.seed)


class AnyMethod(ABC):
    """A way to analyse replicates."""

    _batched = True  # or else it takes one replicate at a time
    draws: int | None = None  # the refits that it makes of each replicate, if known

    @property
    def test(self) -> str | None:
        """The term of its row with the part `"test"`, if it has one."""
        return None

    @property
    @abstractmethod
    def key(self) -> str:
        """A hash of its options, by which a checkpoint knows it."""

    @abstractmethod
    def _list_targets(self, pilot: Drawn) -> list[Label] | None:
        """What it estimates, or `None` if only running it can tell."""

    @abstractmethod
    def _analyse(self, drawn: Drawn, run: Run) -> Outcomes:
        """Each outcome depends on its own replicate alone."""

    @abstractmethod
    def _list_user_code(self) -> list[Any]:
        """The objects that may hold code of the user's own."""
