"""The sample size at which a test reaches a given power, and its type I error there."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from .._choices import check_integer
from .._entry_point import entry_point
from ..fitting import choose_seed
from ._grid import Scenarios, build_scenario
from ._hypothesis import Hypothesis, Term, check_probability
from ._outcomes import Label, read_label
from ._power import power
from ._protocols import NO_TRUTH, AnyMethod
from ._run import plan
from ._scenario import Scenario
from ._search import Search, read_sizes

_FIRST_GUESS, _SMALLEST_INCREASE = 100, 1.01
_LEVEL = r"\[[^][]*\](?=:|$)"  # what a column's name adds to its term's


@dataclass(frozen=True, repr=False, eq=False)
class SampleSize:
    """The result of `sample_size`. Each interval is a 95% one, for Monte Carlo error alone.

    Attributes:
        n: The size at which the power reaches `target`: the rows of all arms together, or
            whatever the scenario's function takes `n` to count, such as clusters.
        lower: The lower end of the interval for `n`.
        upper: Its upper end.
        target: The power asked for.
        power: The power simulated at `n`.
        power_interval: Its interval.
        type_i_error: The rejection rate at `n` when the null hypothesis holds.
        type_i_error_interval: Its interval.
        curve: The table of `power` for every size that was tried.
        seed: The seed that repeats the search.

    Examples:
        >>> arms = lambda rng, size: {"t": np.resize([0, 1], size)}
        >>> truth = {"Intercept": 1.0, "t": 0.5}
        >>> trial = jc.Scenario("y ~ t", n=30, mean=truth, covariates=arms, family="poisson")
        >>> found = jc.sample_size(trial, "t", replicates=300, seed=1)
        >>> found.lower <= found.n <= found.upper
        True
    """

    n: int
    lower: int
    upper: int
    target: float
    power: float
    power_interval: tuple[float, float]
    type_i_error: float
    type_i_error_interval: tuple[float, float]
    curve: pd.DataFrame
    seed: int

    def __repr__(self) -> str:
        rate = "{:.3f} ({:.3f} to {:.3f})".format
        return (
            f"Sample size for a power of {self.target:g}, with 95% Monte Carlo intervals\n"
            f"n             {self.n:,} ({self.lower:,} to {self.upper:,})\n"
            f"power         {rate(self.power, *self.power_interval)}\n"
            f"type I error  {rate(self.type_i_error, *self.type_i_error_interval)}"
        )


@entry_point
def sample_size(
    scenario: Scenarios,
    term: Term | None = None,
    *,
    target: float = 0.8,
    method: AnyMethod | None = None,
    alternative: str = "two-sided",
    margin: float = 0.0,
    significance: float = 0.05,
    null: Scenarios | None = None,
    step: int = 2,
    bounds: tuple[int, int] = (10, 100_000),
    replicates: int = 5000,
    seed: int | None = None,
    executor: Any = None,
    progress: bool = True,
) -> SampleSize:
    """Search for the sample size at which a test has the target power.

    The search doubles or halves n until it passes the target. It then simulates sizes on either
    side, and solves a probit regression of their rejections on the root of n.

    Args:
        scenario: A `Scenario` whose covariates are a function, and whose n is the first guess; or
            a function of `n` that returns one, in which `n` may count clusters.
        term: As in `power`, and so are `method`, `alternative`, `margin`, `significance`, `seed`,
            `executor` and `progress`.
        target: The power to reach.
        null: The scenario in which to measure the type I error. By default it is `scenario` with
            the term's coefficients set to the margin.
        step: Try only multiples of this, such as 3 for a 2:1 allocation.
        bounds: The least and greatest n to try.
        replicates: The number at each size near the answer.

    Returns:
        A `SampleSize`: `n` with its interval, and the power and type I error there.

    Examples:
        >>> arms = lambda rng, size: {"t": np.resize([0, 1], size)}
        >>> truth = {"Intercept": 1.0, "t": 0.5}
        >>> trial = jc.Scenario("y ~ t", n=30, mean=truth, covariates=arms, family="poisson")
        >>> 30 < jc.sample_size(trial, "t", replicates=300, seed=1).n < 50
        True
    """
    hypothesis = Hypothesis(term, alternative, margin, significance)
    check_probability("target", target, 0.8)
    if target <= significance:
        raise ValueError(f"target is a power, so it must exceed the significance, {significance}.")
    check_integer("replicates", replicates, 100)
    seed = choose_seed(seed)
    simulate: Callable[..., pd.DataFrame] = partial(
        power, **vars(hypothesis), method=method, seed=seed, executor=executor, progress=progress
    )
    search = Search(partial(simulate, scenario), target, read_sizes(step, bounds), replicates)
    start = search.allowed(scenario.n if isinstance(scenario, Scenario) else _FIRST_GUESS)
    truths = _find_true_values(scenario, method, hypothesis, start)
    _check_effect(hypothesis, list(truths.values()))
    null = null or _get_null(scenario, method, hypothesis, list(truths), start)

    n, lower, upper = map(search.allowed, search.refine(search.bracket(start)))
    # Power can rise in steps, as with discrete tests, and so fall short of the fitted curve.
    while (reached := search.at([n], replicates).iloc[0])["upper"] < target:
        search.check_bound(n)
        n = search.allowed(max(n + 1, n * _SMALLEST_INCREASE))
        upper = max(upper, n)
    error = simulate(null, n=n, replicates=replicates).iloc[0]
    return SampleSize(
        n, lower, upper, target, *_read_power(reached), *_read_power(error), search.curve(), seed
    )


def _read_power(row: pd.Series) -> tuple[float, tuple[float, float]]:
    return float(row["power"]), (float(row["lower"]), float(row["upper"]))


def _find_true_values(
    scenario: Scenarios, method: AnyMethod | None, hypothesis: Hypothesis, n: int
) -> dict[Label, float]:
    """The true value of each coefficient that the hypothesis names."""
    cell, label = hypothesis.apply(plan(scenario, {"n": [n]}, method, 1)[0])
    truth, labels = cell.analyses[0].truth, [label]
    if label == ("test", "wald") and isinstance(hypothesis.term, str | tuple):
        part, name = read_label(hypothesis.term)
        columns = (target for target in truth if target[0] == part)
        labels = [target for target in columns if re.sub(_LEVEL, "", target[1]) == name] or labels
    return {target: truth.get(target, NO_TRUTH).value for target in labels}


def _check_effect(hypothesis: Hypothesis, truths: list[float]) -> None:
    gaps = np.subtract(truths, hypothesis.margin)
    if ((gaps == 0) | (hypothesis.sign * gaps < 0)).all():
        raise ValueError(
            f"No n gives this power: the true coefficient is {truths[0]:g}, so with the margin "
            f"{hypothesis.margin:g} and alternative={hypothesis.alternative!r} the null holds."
        )


def _get_null(
    scenario: Scenarios,
    method: AnyMethod | None,
    hypothesis: Hypothesis,
    labels: list[Label],
    n: int,
) -> Callable[..., Scenario]:
    part, margin = labels[0][0], hypothesis.margin
    changes: Any = {part: {term: margin for _, term in labels}}

    def null(n: int) -> Scenario:
        return cast(Scenario, build_scenario(scenario, {"n": n})).replace(**changes)

    true = build_scenario(scenario, {"n": n})
    true_coefficients = true.coefficients.get(part, {}) if isinstance(true, Scenario) else {}
    if not (
        changes[part].keys() <= true_coefficients.keys()
        and all(
            value == margin for value in _find_true_values(null, method, hypothesis, n).values()
        )
    ):
        raise ValueError(
            "Give null=, a scenario in which the null hypothesis holds, for the type I error. It "
            "can be left out only if the term tested is a coefficient of the scenario itself."
        )
    return null
