"""The result of a hypothesis test."""

from dataclasses import dataclass, field
from functools import partial
from html import escape
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._choices import check_level
from ..fitting import Results, format_p_value, label_numbers
from ._outcomes import Outcome, Tail, pool_values, score_vectors
from ._ranks import compute_critical_score, compute_envelope
from ._simulation import Simulation


class Simulated(NamedTuple):
    """The arrays behind a simulated test."""

    outcome: Outcome
    tail: Tail
    components: pd.Index

    def list_extreme_variables(self) -> np.ndarray:
        """Return the name of each fit's most extreme component, without its position."""
        return self.components.get_level_values(0).to_numpy(str)[self.outcome.component]

    def compute_scores(self) -> np.ndarray:
        """Score the observed vector of a single fit, and each of its replicates."""
        return score_vectors(self._pool_values(), self.tail)[0]

    def tabulate(self, is_accepted: np.ndarray) -> pd.DataFrame:
        values = self._pool_values()
        lower, upper = compute_envelope(values, is_accepted, self.tail.alternative)
        median = pd.DataFrame(values[:, 1:]).median(axis=1).to_numpy()
        columns = {"observed": values[:, 0], "median": median, "lower": lower, "upper": upper}
        return pd.DataFrame(columns, self.components)

    def _pool_values(self) -> np.ndarray:
        outcome = self.outcome
        if len(outcome.observed) > 1:
            raise ValueError("An envelope needs the test of one fit. Of a batch, test fits[i].")
        if outcome.replicates is None:
            raise ValueError("An envelope needs the replicates. Give keep_replicates=True.")
        return pool_values(outcome.observed[0], outcome.replicates[0, :, : outcome.draws[0]])


def _format_df(df: float | tuple[float, float]) -> str:
    return (
        f"({', '.join(map(_format_df, df))})" if isinstance(df, tuple) else f"{round(df, 2):.10g}"
    )


@dataclass(frozen=True, repr=False, eq=False)
class Test:
    """A test of one fit, or of each of a batch, whose numbers are then Series.

    Attributes:
        statistic: The observed value. For a vector, how many standard deviations its most
            extreme component lies from the mean of the replicates.
        p_value: When simulated, (1 + the replicates at least as extreme) / (1 + draws). Ties
            within rounding count as extreme, and so does a replicate that failed. Where
            `stop_after` ended the simulation, it is `stop_after / draws`. A two-sided test of a
            number doubles the smaller tail.
        df: Degrees of freedom, if any: a pair for an F test.
        method: What was tested, and against which distribution.
        draws: The number of replicates used, when simulated.
        mc_se: The Monte Carlo standard error of the p-value.
        replicates: Each replicate's statistic after any calibration, NaN if it failed. A vector's
            components are on the last axis. A batch has them only with `keep_replicates=True`, with
            a first axis for the responses, and NaN past where `stop_after` ended a test.
        failed: The number of replicates that failed.
        seed: The seed that repeats the simulation.
        ratio: From `dispersion_test`, Pearson's statistic over its degrees of freedom.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> jc.wald(fit, "field").table().columns.tolist()
        ['statistic', 'df', 'p_value']
    """

    __test__ = False  # pytest would collect this class by its name

    statistic: Any
    p_value: Any
    df: Any
    method: str
    draws: Any = None
    mc_se: Any = None
    replicates: np.ndarray | None = None
    failed: Any = None
    seed: int | None = None
    ratio: Any = None
    _simulated: Simulated | None = field(default=None, kw_only=True)

    def table(self) -> pd.DataFrame:
        """The test's numbers as a table.

        Returns:
            A row for each fit, with `statistic`, `p_value`, and whichever others the test has.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> jc.wald(fit, "field").table().round(3).to_dict("records")
            [{'statistic': 10.958, 'df': 1, 'p_value': 0.001}]
        """
        names = ("statistic", "df", "ratio", "p_value", "mc_se", "draws", "failed")
        columns = {name: value for name in names if (value := getattr(self, name)) is not None}
        if not isinstance(self.p_value, pd.Series):
            return pd.DataFrame([columns])
        if isinstance(self.df, tuple):
            columns["df"] = list(zip(*self.df))
        return pd.DataFrame(columns)

    def compute_envelope(self, level: float = 0.95) -> pd.DataFrame:
        """The global envelope of a simulated test of one fit.

        The test rejects at 1 - `level` exactly if a vector leaves it at some component.

        Args:
            level: The chance that a true model stays within all the bounds.

        Returns:
            For each component: its `observed` value, and the replicates' `median`, `lower` bound
            and `upper` bound.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> test = jc.gof(fit, 99, statistic="zeros", seed=1)
            >>> test.compute_envelope().eval("observed > upper").item()
            True
        """
        check_level(level)
        simulated = get_simulated(self)
        scores = simulated.compute_scores()
        return simulated.tabulate(scores <= compute_critical_score(scores, level))

    def _render(self, render: Any) -> str:
        table = self.table()
        is_batch = isinstance(self.p_value, pd.Series) or "adjusted_p_value" in table
        formatters = {"p_value": partial(format_p_value, digits=5), "df": _format_df}
        return render(
            table,
            index=is_batch,
            max_rows=10,
            float_format="{:.5g}".format,
            formatters=formatters,
        )

    def _describe(self) -> str:
        return self.method

    def __repr__(self) -> str:
        return f"{self._describe()}\n{self._render(pd.DataFrame.to_string)}"

    def _repr_html_(self) -> str:
        return f"<p>{escape(self._describe())}</p>{self._render(pd.DataFrame.to_html)}"


def get_simulated(test: Test) -> Simulated:
    if test._simulated is None:
        raise ValueError("This test was not simulated, so it has no replicates. Give it draws=.")
    return test._simulated


def build_simulated_test(
    fit: Results,
    outcome: Outcome,
    method: str,
    simulation: Simulation,
    tail: Tail,
    *,
    components: pd.Index | None = None,
    is_sequential: bool = False,
) -> Test:
    """Label `outcome` for the responses of `fit`."""
    label, component_count = partial(label_numbers, fit), outcome.observed.shape[1]
    tail = tail.resolve(component_count)
    if components is None:
        components = pd.RangeIndex(component_count, name="component")
    if (replicates := outcome.replicates) is not None:
        replicates = replicates[:, 0] if component_count == 1 else replicates.mT
        replicates = replicates if fit.is_batch else replicates[0, : outcome.draws[0]]
    # A two-sided p-value of a number is twice a proportion.
    scale = tail.count if component_count == 1 else 1
    variance = outcome.p_value * (scale - outcome.p_value) / outcome.draws.clip(1)
    return Test(
        label(outcome.statistic),
        label(outcome.p_value),
        None,
        method,
        label(outcome.draws) if is_sequential else simulation.draws,
        label(np.sqrt(variance)),
        replicates,
        label(outcome.failed),
        simulation.seed,
        _simulated=Simulated(outcome, tail, components),
    )
