"""Likelihood-ratio tests, with the reference distribution that the pair of models calls for."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import scipy

from .._choices import check_kind
from .._entry_point import entry_point
from ..engine import Refitter, Regression, Responses
from ..families import Gamma
from ..fitting import Fit, Fits, Results, Simulator, expand_observations, label_numbers
from ..inference import Correction, deviance
from ._comparable import match_integration, prepare_for_ratio
from ._joint import ResidualResampler, build_joint_test, check_joint_options
from ._nesting import check_same_rows, find_nesting
from ._outcomes import Tail
from ._random_nesting import build_tested_functions
from ._sample import Sample
from ._simulated import Measures, SimulatedTests, check_flag
from ._simulation import DEFAULT_SEED, Simulation
from ._test import Test, build_simulated_test

_DEFAULT_DRAWS, _DEFAULT_SMOOTH_DRAWS = 9999, 999
_RATIO_ATOL = 1e-7


@entry_point
def lrtest(
    small: Fit | Fits,
    large: Fit | Fits,
    *,
    draws: int | None = None,
    joint: bool = False,
    calibrate: bool | None = None,
    stop_after: int | None = None,
    seed: int | None = None,
    progress: bool = True,
    executor: Any = None,
) -> Test:
    """Test a model against a larger one, by twice the difference of their log-likelihoods.

    The reference is chi-square. If `large` has a small-sample correction, the ratio becomes an F
    statistic, which in a Gaussian model is that of least squares.

    Where `small` sets one constant part of `large` to 0, as the Poisson does alpha, or the variance
    of one random effect, it is the 50:50 mixture with one degree of freedom fewer. On any other
    boundary no such formula holds, and 9,999 replicates are simulated. With a smooth, 999 are.

    Args:
        small: The fit under the null hypothesis, or a batch.
        large: The fit, or batch, of a model that contains it, to the same rows.
        draws: Take the reference from a parametric bootstrap of `small`, with so many replicates.
            The models then need not be nested.
        joint: For batches, test the sum of the responses' ratios by resampling rows of their
            residuals (the PIT-trap), which keeps the responses' correlation. `p_value` is then one
            number, and `table()` has each response's step-down `adjusted_p_value`.
        calibrate: Correct that bootstrap by a fast double one, as in `gof`. It too simulates. The
            ratio is nearly pivotal, so by default the single bootstrap is used.
        stop_after: As in `gof`. It too simulates, and `draws` is the most that a response gets.
        seed: As in `bootstrap`, and so are `progress` and `executor`.

    Returns:
        A `Test`, whose `method` names the reference.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> round(jc.lrtest(fit.update("~ 1"), fit).statistic, 2)
        11.42
    """
    check_kind("lrtest", small, Fit, Fits)
    check_kind("To match its first model, lrtest", large, Fit if isinstance(small, Fit) else Fits)
    for fit in (small, large):
        fit._results.spec.require_model_based("a likelihood-ratio test")
        if isinstance(fit, Fit) and fit.status == "failed":
            raise ValueError("One of the fits failed, so it has no likelihood to compare.")
    check_flag("calibrate", calibrate)
    if joint:
        check_joint_options(small._results, large._results, bool(calibrate or stop_after))
    options = draws, joint, bool(calibrate), stop_after, seed, progress, executor
    return _test(small._results, large._results, *options)


def _test(
    small: Results,
    large: Results,
    draws: int | None,
    joint: bool,
    calibrate: bool,
    stop_after: int | None,
    seed: int | None,
    progress: bool,
    executor: Any,
) -> Test:
    check_same_rows(small, large)
    if draws is None and (joint or calibrate or stop_after is not None):
        draws = _DEFAULT_DRAWS
    if not large.factor or small.spec.model.links[0] != large.spec.model.links[0]:
        small, large = small.with_any_dummies(), large.with_any_dummies()
    small, large = match_integration([small, large])
    small = prepare_for_ratio(small, large, simulated=draws is not None)
    nested, df = find_nesting(small, large), large.rank - small.rank
    if nested is None and find_nesting(large, small):
        raise ValueError("The second model is nested in the first. Give the smaller one first.")
    if nested is None and draws is None:
        raise ValueError(
            "The models are not nested: the second cannot fit all that the first can, given their "
            "families, links, designs and offsets. Use compare(), or give draws= to simulate."
        )
    has_smooths = small.data.smooths or large.data.smooths
    if nested and not np.any(len(large.labels) > len(small.labels) if has_smooths else df > 0):
        raise ValueError("The two models are the same, so there is nothing to test.")

    labelled = partial(label_numbers, small)
    if has_smooths and draws is None:
        draws, seed = _DEFAULT_SMOOTH_DRAWS, DEFAULT_SEED if seed is None else seed
    if nested is None or draws is not None or len(nested.vanished) > 1 or not nested.constant:
        if draws is None:
            draws, seed = _DEFAULT_DRAWS, DEFAULT_SEED if seed is None else seed
        simulation = Simulation.build(draws, seed, progress, executor)
        tail, use_reml = Tail("greater"), np.zeros(small.estimates.status.size, bool)
        prepare = partial(_prepare, nested is not None, simulation.seed if joint else None)
        keep_replicates = joint or not small.is_batch
        tests = SimulatedTests(prepare, [tail], stop_after, calibrate, use_reml, keep_replicates)
        [outcome] = tests.run(simulation, (small, large))
        name = "Likelihood ratio" if nested else "Likelihood ratio (not nested)"
        labelled_df = labelled(df) if nested else None
        if joint:
            method = f"{name} of all responses, by resampling residuals (PIT-trap)"
            return build_joint_test(small.index, outcome, labelled_df, method, simulation)
        method = f"{name}, by {tests.describe()}"
        test = build_simulated_test(
            small, outcome, method, simulation, tail, is_sequential=stop_after is not None
        )
        return replace(test, df=labelled_df)

    statistic = _compute_statistic(small.estimates.loglik, large.estimates.loglik)
    # REML chooses each model's smoothness and dispersion, so the larger may have less likelihood.
    statistic = np.maximum(statistic, 0) if large.data.smooths else statistic
    if not nested.vanished and (correction := _choose_correction(small, large)):
        if _have_constant_gamma_dispersions(small, large):
            # The ratio at the larger model's dispersion gives `anova`'s F test of the deviances.
            rise = small.measure_fits(deviance) - large.measure_fits(deviance)
            statistic = np.maximum(rise, 0) / np.exp(large.estimates.params[..., -1])
            correction = correction._replace(rows=np.inf * correction.rows)
        statistic, p_value = correction.f_test(statistic, df)
        p_value = np.where(statistic <= 0, 1.0, p_value)
        dfs = labelled(df), labelled(correction.df)
        method = f"Likelihood ratio as an F test, with {large.correction_description}"
        return Test(labelled(statistic), labelled(p_value), dfs, method)
    p_value, reference = _compute_chi_square_tail(statistic, df), "chi-square"
    if nested.vanished:
        p_value = (p_value + _compute_chi_square_tail(statistic, df - 1)) / 2
        reference = "the 50:50 chi-square mixture for a boundary"
    method = f"Likelihood ratio, against {reference}"
    return Test(labelled(statistic), labelled(p_value), labelled(df), method)


def _have_constant_gamma_dispersions(small: Results, large: Results) -> bool:
    return large.spec.estimator == "ml" and all(
        isinstance(fit.family, Gamma) and fit.variance_bounds and not fit.data.random
        for fit in (small, large)
    )


def _choose_correction(small: Results, large: Results) -> Correction | None:
    if large.strata is None:
        applies = large.correction and _tests_within(large.correction, small, large)
        return large.correction if applies else None
    correction = large.strata.of_span(build_tested_functions(small.fitted, large.fitted))
    return correction if correction.reach.any() else None


def _tests_within(correction: Correction, small: Results, large: Results) -> bool:
    """Whether the models differ in more than their zero parts, which need no correction."""
    is_estimated = ~small.estimates.aliased[..., small.labels.get_level_values("part") != "zero"]
    reached = (correction.reach & ~large.estimates.aliased).sum(-1) + large.estimates.level_rank
    return bool((is_estimated.sum(-1) + small.estimates.level_rank < reached).any())


def _compute_statistic(small: np.ndarray, large: np.ndarray) -> np.ndarray:
    twice = 2 * (large - small)
    return np.where(np.abs(twice) < _RATIO_ATOL + 1e-14 * np.abs(small), 0, twice)


def _compute_chi_square_tail(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    """P(chi-square >= statistic), where no degrees of freedom means always 0."""
    tail = np.where(df > 0, scipy.special.chdtrc(np.maximum(df, 1), statistic), 0 * statistic)
    return np.where(statistic <= 0, 1.0, tail)


def _prepare(
    is_nested: bool, joint_seed: int | None, simulator: Simulator, small: Results, large: Results
) -> Measures:
    # Resampled residuals carry the data's own misfit into the replicates.
    is_parametric = joint_seed is None
    null = Refitter.build(simulator.fitted, well_specified=is_parametric)
    other = Refitter.build(expand_observations(large), well_specified=is_nested and is_parametric)
    if is_nested and small.spec.model == large.spec.model:
        # The replicates lie around the smaller model, however far from it the data do.
        other = other._replace(predictors=null.predictors, is_inside=null.is_inside)
    observed = _compute_statistic(small.estimates.loglik, large.estimates.loglik)
    measure = partial(_measure_ratios, (null, other), simulator.fitted.regression)
    source = None
    if joint_seed is not None:
        source = ResidualResampler.build(simulator.fitted, simulator.keys, joint_seed)
    return Measures([observed.reshape(-1, 1)], measure, source)


def _measure_ratios(
    refitters: tuple[Refitter, Refitter],
    regression: Regression,
    parent_indices: np.ndarray,
    responses: Responses,
    total_fit_count: int,
) -> tuple[list[np.ndarray], Sample]:
    refits = [
        refitter.take(parent_indices).refit(responses, total_fit_count) for refitter in refitters
    ]
    logliks = (np.where(solution.failed, np.nan, solution.loglik) for _, solution in refits)
    return [_compute_statistic(*logliks)[:, None]], Sample(refits[0], regression, parent_indices)
