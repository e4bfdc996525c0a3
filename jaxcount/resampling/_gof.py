"""Goodness of fit by the parametric bootstrap."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, overload

import numpy as np

from .._choices import check_choice, check_kind
from .._entry_point import entry_point
from ..engine import Refits, Refitter, Regression, Responses
from ..fitting import Fit, Fits, Results, Simulator
from ._catalog import Catalog
from ._custom import build_custom_check
from ._generator import should_use_reml
from ._observations import Check, Evaluate, Observations
from ._ranks import ALTERNATIVES
from ._sample import Sample
from ._simulated import Measures, SimulatedTests, check_flag
from ._simulation import Simulation
from ._test import Test, build_simulated_test
from ._tests import Tests

type StatisticSpec = str | Callable[..., Any]


@overload
def gof(
    fit: Fit | Fits, draws: int = ..., *, statistic: StatisticSpec = ..., **options: Any
) -> Test: ...
@overload
def gof(
    fit: Fit | Fits,
    draws: int = ...,
    *,
    statistic: list[StatisticSpec] | Mapping[str, StatisticSpec],
    **options: Any,
) -> Tests: ...
@entry_point  # type: ignore[misc]
def gof(
    fit: Fit | Fits,
    draws: int = 9999,
    *,
    statistic: StatisticSpec
    | Sequence[StatisticSpec]
    | Mapping[str, StatisticSpec] = "frequencies",
    alternative: str | None = None,
    by: Any = None,
    top: int | None = None,
    time: Any = None,
    group: Any = None,
    backend: str = "jax",
    refit: bool = True,
    calibrate: bool | None = None,
    stop_after: int | None = None,
    keep_replicates: bool | None = None,
    seed: int | None = None,
    progress: bool = True,
    executor: Any = None,
) -> Test | Tests:
    """Test whether the data could have come from the fitted model.

    Args:
        fit: One fit, or a batch for a p-value for each response.
        draws: The number of replicates, for each response.
        statistic: `"frequencies"`, `"pearson"`, `"deviance"`, the name of any other check of
            `check_fit`, or a function of `(y, distribution)` that returns a number or a vector.
            `distribution` has the methods of `Fit.distribution`, and further parameters named
            `data`, `params` or `random_effects` receive those. A list or a dict of statistics
            shares one set of refits.
        alternative: `"two-sided"`, `"greater"` or `"less"`. By default `"frequencies"`,
            `"uniformity"`, `"maximum"`, a missing grouping and a function that returns a number
            are extreme if large, and other statistics in either direction.
        by: For `"frequencies"`, a column name or array: count within each of its levels.
        top: For `"frequencies"`, give each count a cell, and pool this one with all above it.
            By default the cells are chosen from each response's own quantiles.
        time: As in `check_fit`, and so is `group`.
        backend: `"jax"` compiles a function. `"numpy"` calls it for each replicate.
        refit: Refit the model to each replicate. Without that the test is too lenient.
        calibrate: By default, an NB2 or continuous fit with under 10 observations for each
            parameter is simulated from its REML estimates, which keeps the test's level. `True`
            does so in any family and adds a fast double bootstrap. `False` does neither.
        stop_after: Stop drawing for a response once this many of its replicates are as extreme
            (Besag and Clifford, 1991). The p-value is then this over the number drawn.
        keep_replicates: Keep each replicate's statistic. By default only a single fit does.
        seed: As in `bootstrap`, and so are `progress` and `executor`.

    Returns:
        A `Test`, whose `p_value` is small if the data fit worse than most replicates do. A vector
        has a global envelope test. A list or dict of statistics gives `Tests`.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> jc.gof(fit, 99, statistic="pearson", alternative="greater", seed=1).p_value
        0.01
    """
    check_kind("gof", fit, Fit, Fits)
    simulation = Simulation.build(draws, seed, progress, executor)
    check_choice("backend", backend, ("jax", "numpy"))
    if alternative is not None:
        check_choice("alternative", alternative, ALTERNATIVES)
    is_single = isinstance(statistic, str) or callable(statistic)
    specs = _name_statistics([statistic] if is_single else statistic)
    results = fit._results
    catalog = Catalog(results, by, top, time, group)
    results.spec.require_simulable("gof")
    checks = {
        name: build_custom_check(spec, results, backend)
        if callable(spec)
        else catalog.build_check(spec)
        for name, spec in specs.items()
    }
    catalog.reject_unused_options([spec for spec in specs.values() if isinstance(spec, str)])
    if alternative is not None:
        checks = {
            name: check._replace(tail=check.tail._replace(alternative=alternative))
            for name, check in checks.items()
        }
    options = {"calibrate": calibrate, "stop_after": stop_after, "keep_replicates": keep_replicates}
    tests = run_checks(results, checks, simulation, refit=refit, **options)  # type: ignore[arg-type]
    return tests[next(iter(specs))] if is_single else tests


def _name_statistics(statistics: Any) -> dict[str, StatisticSpec]:
    if not isinstance(statistics, list | tuple | Mapping):
        raise TypeError(
            "statistic must be a name, a function, or a list or dict of them, not "
            f"{type(statistics).__name__}."
        )
    if not statistics:
        raise ValueError("statistic is empty. Give at least one name or function.")
    if isinstance(statistics, Mapping):
        return dict(statistics)
    names = [getattr(spec, "__name__", "custom") if callable(spec) else spec for spec in statistics]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(
            f"statistic has several entries named {repeated[0]!r}. Give a dict, to name each."
        )
    return dict(zip(names, statistics))


def run_checks(
    fit: Results,
    checks: Mapping[str, Check],
    simulation: Simulation,
    *,
    refit: bool = True,
    calibrate: bool | None = None,
    stop_after: int | None = None,
    keep_replicates: bool | None = None,
) -> Tests:
    """Run all `checks` on one set of replicates, with the options of `gof`."""
    check_flag("calibrate", calibrate)
    check_flag("keep_replicates", keep_replicates)
    if calibrate and not refit:
        raise ValueError("calibrate=True draws from each replicate's refit, so needs refit=True.")
    simulated = SimulatedTests(
        partial(_prepare, [check.prepare for check in checks.values()], refit),
        [check.tail for check in checks.values()],
        stop_after,
        bool(calibrate),
        should_use_reml(fit, calibrate) & bool(refit),
        not fit.is_batch if keep_replicates is None else keep_replicates,
        any(check.same_rows for check in checks.values()),
    )
    outcomes = simulated.run(simulation, [fit])
    scheme = f"by {simulated.describe()}, {'with' if refit else 'without'} refits"
    tests = {
        name: build_simulated_test(
            fit,
            outcome,
            f"Goodness of fit ({name}) {scheme}",
            simulation,
            check.tail,
            components=check.components,
            is_sequential=stop_after is not None,
        )
        for (name, check), outcome in zip(checks.items(), outcomes)
    }
    return Tests(fit, tests, f"Goodness of fit {scheme}")


def _prepare(
    preparers: Sequence[Callable[[Observations], Evaluate]],
    refit: bool,
    simulator: Simulator,
    fit: Results,
) -> Measures:
    refitter, regression = Refitter.build(simulator.fitted), simulator.fitted.regression
    original = Sample(refitter.refit_original(), regression, np.arange(len(simulator.keys)))
    observations = Observations(fit, original)
    evaluators = [prepare(observations) for prepare in preparers]
    observed = _evaluate(evaluators, original)
    source = refitter if refit else original.refits
    widths = [values.shape[1] for values in observed]
    return Measures(observed, partial(_measure, source, regression, evaluators, widths))


def _evaluate(evaluators: Sequence[Evaluate], sample: Sample) -> list[np.ndarray]:
    failed = sample.refits.solution.failed[:, None]
    return [
        np.where(failed, np.nan, evaluator(sample).reshape(len(failed), -1))
        for evaluator in evaluators
    ]


def _measure(
    source: Refitter | Refits,
    regression: Regression,
    evaluators: Sequence[Evaluate],
    widths: list[int],
    parent_indices: np.ndarray,
    responses: Responses,
    total_fit_count: int,
) -> tuple[list[np.ndarray], Sample]:
    if isinstance(source, Refitter):
        refits = source.take(parent_indices).refit(responses, total_fit_count)
    else:
        refits = source.take(parent_indices).with_responses(responses)
    sample = Sample(refits, regression, parent_indices)
    if refits.solution.failed.all():
        return [
            np.full((len(parent_indices), component_count), np.nan) for component_count in widths
        ], sample
    statistics = _evaluate(evaluators, sample)
    for values, component_count in zip(statistics, widths):
        if values.shape[1] != component_count:
            raise ValueError(
                f"The statistic must return a vector of one length, but gave {component_count} "
                f"values for the data and {values.shape[1]} for a replicate."
            )
    return statistics, sample
