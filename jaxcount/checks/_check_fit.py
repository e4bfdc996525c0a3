"""The entry point that runs every applicable check, and its result."""

import textwrap
from typing import Any

import numpy as np
lazy from matplotlib.figure import Figure

from .._choices import check_kind
from .._entry_point import entry_point
from ..fitting import Fit, Fits, format_p_value
from ..resampling import Catalog, Simulation, Tests, get_simulated, run_checks
from ._advice import Finding, describe_direction, sort_by_cause, write_advice
lazy from .. import plot

_SIZE, _TEXT_WIDTH = 0.05, 88
_MAX_ADVICE_COUNT = 3


class Checks(Tests):
    """The result of `check_fit`. Printed, it says which checks fail and what to try.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> jc.check_fit(fit, 99, seed=1).table().loc["dispersion", "direction"]
        'too much variance'
    """

    def __init__(self, tests: Tests, options: dict[str, Any]) -> None:
        super().__init__(tests._fit, {name: tests[name] for name in tests}, tests.method)
        # Only column names can be quoted in advice.
        self._columns = {key: name for key, name in options.items() if isinstance(name, str)}

    def plot_checks(self, level: float = 0.95) -> Figure:
        """A panel for each check of one fit, with envelopes that hold simultaneously.

        Args:
            level: The chance that a true model stays within all the envelopes.

        Returns:
            The `Figure`.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> figure = jc.check_fit(fit, 99, seed=1).plot_checks()
        """
        return plot.envelopes(self, level=level).figure  # type: ignore[return-value]

    def _list_findings(self, name: str) -> list[Finding]:
        """Return what the check `name` found in each response."""
        simulated = get_simulated(self[name])
        is_missing_grouping = name == "random_effects" and not self._fit.data.random
        check = "grouping" if is_missing_grouping else name
        outcome = simulated.outcome
        columns = outcome.is_high, simulated.list_extreme_variables(), outcome.adjusted_p_value
        return [Finding(check, *fields) for fields in zip(*(column.tolist() for column in columns))]

    def _describe_direction(self, name: str) -> np.ndarray:
        return np.array([describe_direction(finding) for finding in self._list_findings(name)])

    def _list_conclusions(self) -> list[str]:
        is_failed = self._stack_field("adjusted_p_value") <= _SIZE
        if self._fit.is_batch:
            counts = ", ".join(f"{name} {n:,}" for name, n in zip(self, is_failed.sum(0)) if n)
            summary = (
                f"{is_failed.any(axis=1).sum():,} of {len(is_failed):,} responses fail at the "
                f"{_SIZE:.0%} level. True models would give about {_SIZE * len(is_failed):,.0f}."
            )
            return [summary] + [f"Failures by check: {counts}."] * bool(counts)
        overall = f"Overall p = {format_p_value(self.p_value)}"
        if not is_failed.any():
            return [f"{overall}: {self._explain_no_failure()}"]
        findings = [self._list_findings(name)[0] for name, bad in zip(self, is_failed[0]) if bad]
        names = ", ".join(name for name, bad in zip(self, is_failed[0]) if bad)
        lines = [f"{overall}: the model does not fit. Failed checks: {names}."]
        for finding in sort_by_cause(findings, self._fit)[:_MAX_ADVICE_COUNT]:
            lines.append(f"- {write_advice(finding, self._fit, self._columns)}")
        if len(findings) > 1:
            lines.append("One fault can fail several checks. Fix the first, and check again.")
        return [
            textwrap.fill(line, _TEXT_WIDTH, subsequent_indent="  " * line.startswith("-"))
            for line in lines
        ]

    def _explain_no_failure(self) -> str:
        draws, failed = self._stack_field("draws").max(), self._stack_field("failed").max()
        if (1 + failed) / (1 + draws) <= _SIZE / 2:
            return "no check finds a misfit."
        if failed:
            return f"inconclusive, since {failed:,} of {draws:,} refits failed. Simplify the model."
        return f"inconclusive, since {draws} draws are too few. Give draws=999."


@entry_point
def check_fit(
    fit: Fit | Fits,
    draws: int = 999,
    *,
    by: Any = None,
    top: int | None = None,
    time: Any = None,
    group: Any = None,
    calibrate: bool | None = None,
    keep_replicates: bool | None = None,
    seed: int | None = None,
    progress: bool = True,
    executor: Any = None,
) -> Checks:
    """Check a fit for every common kind of misfit, from one set of refitted replicates.

    The checks are `"frequencies"`, `"uniformity"`, `"zeros"`, `"maximum"`, `"dispersion"`,
    `"mean"`, `"dispersion_trend"`, `"autocorrelation"`, `"random_effects"` and `"grouping"`, where
    they apply.

    Args:
        fit: One fit, or a batch for a verdict on each response.
        draws: The number of replicates, for each response.
        by: As in `gof`, for the check of frequencies, and so is `top`.
        time: A column name or array: check the correlation of residuals at successive times.
        group: A column name or array: check whether the model misses this grouping, and follow
            `time` within each of its levels.
        calibrate: As in `gof`, and so are `keep_replicates`, `seed`, `progress` and `executor`.

    Returns:
        `Checks`, with one overall `p_value`, a `table()` of the checks, and `plot_checks()`.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> jc.check_fit(fit, 99, seed=1).p_value
        0.01
    """
    check_kind("check_fit", fit, Fit, Fits)
    simulation, results = Simulation.build(draws, seed, progress, executor), fit._results
    results.spec.require_simulable("check_fit")
    catalog = Catalog(results, by, top, time, group)
    checks = {name: catalog.build_check(name) for name in catalog.list_applicable()}
    tests = run_checks(
        results, checks, simulation, calibrate=calibrate, keep_replicates=keep_replicates
    )
    return Checks(tests, {"time": time, "group": group})
