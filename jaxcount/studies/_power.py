"""The chance that a test rejects, by simulation."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy

from .._entry_point import entry_point
from ..solver import Status
from ._grid import Grid, Scenarios, read_grid
from ._hypothesis import Hypothesis, Term
from ._protocols import AnyMethod
from ._results import warn_of_failures
from ._run import plan, run


@entry_point
def power(
    scenario: Scenarios,
    term: Term | None = None,
    *,
    n: int | Iterable[int] | None = None,
    grid: Grid | None = None,
    method: AnyMethod | None = None,
    alternative: str = "two-sided",
    margin: float = 0.0,
    significance: float = 0.05,
    replicates: int = 5000,
    seed: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    executor: Any = None,
    progress: bool = True,
) -> pd.DataFrame:
    """The share of replicates in which a test rejects, for each cell of a study.

    Args:
        scenario: As in `study`, and so are `grid`, `replicates`, `seed`, `checkpoint`, `executor`
            and `progress`.
        term: The coefficient or target to test: a term of the mean, or `(part, term)`. A whole
            factor, or a list of hypotheses, gets a joint test as in `wald`.
            Without one, the test that `method` carries is used.
        n: Sample sizes: short for `grid={"n": n}`.
        method: The analysis. By default the true model is fitted.
        alternative: `"two-sided"`, or the side of the margin on which the test hopes to find the
            coefficient: `"less"` or `"greater"`.
        margin: The coefficient's value under the null hypothesis, such as `log(1.25)` for
            non-inferiority of a rate ratio.
        significance: Reject if the p-value is at most this.

    Returns:
        The grid's columns, or `n`; `power` with its exact 95% interval, `lower` and `upper`; and
        the counts `rejected`, `undecided` and `replicates`, the last also by status. An undecided
        replicate has no p-value, and counts as not rejecting. `attrs["seed"]` is the seed.

    Examples:
        >>> arms = lambda rng, size: {"t": np.resize([0, 1], size)}
        >>> truth = {"Intercept": 1.0, "t": 0.5}
        >>> trial = jc.Scenario("y ~ t", n=30, mean=truth, covariates=arms, family="poisson")
        >>> jc.power(trial, "t", n=[10, 200], replicates=100, seed=1)["power"].round().tolist()
        [0.0, 1.0]
    """
    hypothesis = Hypothesis(term, alternative, margin, significance)
    if not isinstance(method, AnyMethod | None):
        raise TypeError(
            f"method must be a Method, not {method!r}. Method.from_function makes one from a "
            "function, and study compares several."
        )
    grid = read_grid(grid, ["power", "rejected", "undecided", *["n"] * (n is not None)])
    if n is not None:
        sizes = read_grid({"n": n if isinstance(n, Iterable) else [n]}, ())
        grid = [size | settings for size in sizes for settings in grid]
    # A checkpoint can be opened as a study, so it must hold every target.
    keeps_all_targets = checkpoint is not None
    cells = plan(scenario, grid, method, replicates, keeps_all_targets)
    tested = [hypothesis.apply(cell) for cell in cells]
    cells = [
        cell._replace(only_target=None if keeps_all_targets else label) for cell, label in tested
    ]
    result = run(cells, replicates, seed, checkpoint, executor, progress)
    table = pd.DataFrame(
        (analysis.settings or {"n": cell.scenario.n})
        | _summarize_rejections(hypothesis.p_values(label, outcomes), significance)
        | {status.name: np.count_nonzero(outcomes.status == status) for status in Status}
        for (cell, label), (analysis, outcomes) in zip(tested, result._iterate_outcomes())
    )
    warn_of_failures(result)
    table.attrs["seed"] = result.seed
    return table


def _summarize_rejections(p_values: np.ndarray, significance: float) -> dict[str, Any]:
    """With the interval of Clopper and Pearson."""
    total, rejected = len(p_values), np.count_nonzero(p_values <= significance)
    accepted = total - rejected
    return {
        "power": rejected / total,
        "lower": scipy.special.betaincinv(rejected, accepted + 1, 0.025) if rejected else 0.0,
        "upper": scipy.special.betaincinv(rejected + 1, accepted, 0.975) if accepted else 1.0,
        "rejected": rejected,
        "undecided": np.count_nonzero(np.isnan(p_values)),
        "replicates": total,
    }
