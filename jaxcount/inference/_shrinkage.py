"""Empirical Bayes for the NB2 dispersions of many responses.

Each response's Cox-Reid likelihood of log alpha is tabulated on one grid. The prior, whose centre
is a smooth function of the log mean, maximises the marginal likelihood of them all. A posterior
then becomes one alpha and degrees of freedom, in the way that is exact for Gaussian responses with
a conjugate prior: a test at the mean of the precision is a t test, on the df of its gamma law.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ..objectives import Likelihood
from ..solver import Problem, StepStrategy, compute_start_values, maximise

#: The values of log alpha at which likelihoods are evaluated, from 1e-5 to 400.
_NODES = np.arange(-11.5, 6.1, 1.25)
_PILOT_NODE = 7
#: The alpha of the fits from which the others are reached, by one Newton step a node.
PILOT_ALPHA = float(np.exp(_NODES[_PILOT_NODE]))
# Added to the information, so that a direction that is aliased, or has all but run to infinity at
# the pilot's tolerance, adjusts every node alike. A single count has a hundred times as much.
_RIDGE, _PILOT_TOLERANCE, _PILOT_ITERATIONS = 1e-2, 1e-4, 100
# Limits to the spacing of the grid on which posteriors are summed.
_FINEST, _COARSEST = 0.02, 0.2
# The prior is fitted to at most so many groups of responses with like means, each so large.
_GROUPS, _GROUP_SIZE = 50, 200
_TREND_COLUMNS = 8
# Bounds on the prior's log spread, where the grid still resolves it, and on its skew.
_LOG_SPREADS, _SKEWS = (np.log(0.15), np.log(3.0)), (-1.0, 2.0)
# A few responses cannot determine the prior, so its log spread and skew, and each step and bend of
# its trend, have normal priors of their own.
_USUAL_SHAPE, _SHAPE_SD, _STEP_SD, _BEND_SD = np.array([np.log(0.7), 0.5]), 0.5, 2.0, 0.5
# In log-likelihood for each response, so a hundredth or less in all.
_PRIOR_TOLERANCE = 1e-6
# The s of `_match_gamma`, in mean variances: p is then near 0.05. Chosen by simulation.
_MATCHED_AT = 3.0
_RESPONSES_A_BLOCK = 1000


class Shrunk(NamedTuple):
    """For each response, its alpha and the degrees of freedom of tests that hold it fixed."""

    alpha: np.ndarray
    df: np.ndarray


def compute_adjusted_likelihoods(problem: Problem) -> np.ndarray:
    """(B, nodes): Cox-Reid log-likelihoods, from a problem that holds alpha at `PILOT_ALPHA`."""
    model, data = likelihood = problem.likelihood
    pilot = maximise(
        likelihood,
        compute_start_values(likelihood),
        problem.build_region(),
        StepStrategy.backtracking,
        iterations=_PILOT_ITERATIONS,
        tolerance=_PILOT_TOLERANCE,
    )
    ridge = _RIDGE * np.eye(pilot.params.shape[1])
    values = np.empty((len(pilot.params), len(_NODES)))
    for nodes in (range(_PILOT_NODE, len(_NODES)), range(_PILOT_NODE - 1, -1, -1)):
        params = pilot.params
        for node in nodes:
            there = data._replace(offsets=(data.offsets[0], _NODES[node, None]))
            value, score, information = Likelihood(model, there).evaluate(params)
            step = np.linalg.solve(information + ridge, score[..., None])[..., 0]
            length = 1 / np.maximum(np.linalg.norm(step, axis=1), 1)
            gain = length * (1 - length / 2) * np.vecdot(step, score)
            values[:, node] = value + gain - np.linalg.slogdet(information + ridge)[1] / 2
            params = params + length[:, None] * step
    return np.where(np.isfinite(values).all(axis=1, keepdims=True), values, 0)


def shrink(likelihoods: np.ndarray, means: np.ndarray, observations: float) -> Shrunk:
    """From `compute_adjusted_likelihoods` and each response's mean count. Some must be positive."""
    spacing = np.clip(np.sqrt(2 / observations), _FINEST, _COARSEST)
    grid = np.arange(_NODES[0], _NODES[-1], spacing)
    interpolate = scipy.interpolate.CubicSpline(_NODES, np.eye(len(_NODES)))(grid).T
    nonzero_indices = np.flatnonzero(means > 0)
    # Responses often have the same mean. Their likelihoods break the tie, and not their order.
    tie_breakers = (likelihoods[nonzero_indices, -1] - likelihoods[nonzero_indices, 0]).round(5)
    nonzero_indices = nonzero_indices[
        np.lexsort([tie_breakers, np.log(means[nonzero_indices]).round(9)])
    ]
    groups = min(_GROUPS, len(nonzero_indices))
    size = min(len(nonzero_indices) // groups, _GROUP_SIZE)
    grouped = nonzero_indices[
        np.linspace(0, len(nonzero_indices) - 1, groups * size).astype(int)
    ].reshape(groups, size)
    means = np.maximum(means, means[nonzero_indices[0]])
    prior = _Prior.fit(
        grid, likelihoods[grouped] @ interpolate, np.log(means[grouped]).mean(axis=1)
    )

    def of_block(first: int) -> tuple[np.ndarray, np.ndarray]:
        block = slice(first, first + _RESPONSES_A_BLOCK)
        log_prior = _compute_log_density(prior.scores(grid, np.log(means[block])), prior.skew)
        posterior = scipy.special.softmax(likelihoods[block] @ interpolate + log_prior, axis=1)
        # On the log scale a count's variance is about alpha + 1 / mean.
        noise = 1 / means[block]
        precision, df = _match_gamma(posterior, np.exp(grid) + noise[:, None])
        alpha, min_alpha = 1 / precision - noise, np.exp(grid[0])
        return np.maximum(alpha, min_alpha), df

    blocks = map(of_block, range(0, len(means), _RESPONSES_A_BLOCK))
    return Shrunk(*map(np.concatenate, zip(*blocks)))


def _match_gamma(posterior: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and df of the gamma law of the precision that gives the posterior's small p-values.

    A test on 2 df has p = E exp(-s precision), which under a gamma law is (1 - u)^(df / 2), with
    u = s / (s + rate). Its value and slope are matched at one s. Matching moments instead would
    lose power, since they depend on the least plausible variances, and small p-values do not.
    """
    s = _MATCHED_AT * np.vecdot(posterior, variances)
    tilted = posterior * np.exp(-s[:, None] / variances)
    p_value = tilted.sum(axis=1)
    slope = np.vecdot(tilted, 1 / variances) / p_value
    table = scipy.special.expit(np.linspace(-12, 12, 1000))
    u = np.interp(-np.log(p_value) / (s * slope), -np.log1p(-table) / table, table)
    return slope / (1 - u), 2 * s * slope / u


def _compute_log_density(z: np.ndarray, skew: float) -> np.ndarray:
    """Prentice's log-gamma law: normal as the skew vanishes, that of the logarithm of an inverse
    chi-square if it is positive, and of a chi-square if it is negative."""
    return -(np.expm1(-skew * z) + skew * z) / skew**2


class _Prior(NamedTuple):
    """log alpha = trend(log mean) + spread * z. The trend is a spline, level beyond its knots."""

    knots: np.ndarray
    trend: np.ndarray
    spread: float
    skew: float

    def columns(self, log_means: np.ndarray) -> np.ndarray:
        within = np.clip(log_means, self.knots[3], self.knots[-4])
        return scipy.interpolate.BSpline.design_matrix(within, self.knots, 3).toarray()

    def scores(self, grid: np.ndarray, log_means: np.ndarray) -> np.ndarray:
        return (grid - (self.columns(log_means) @ self.trend)[:, None]) / self.spread

    @classmethod
    def fit(cls, grid: np.ndarray, log_likelihoods: np.ndarray, log_means: np.ndarray) -> _Prior:
        """To (groups, responses, grid) log-likelihoods, with the groups' log means in order."""
        likelihoods = scipy.special.softmax(log_likelihoods, axis=2)
        groups, size, _ = likelihoods.shape
        low, high = log_means[0] - 0.5, log_means[-1] + 0.5
        knots = low + (high - low) * np.arange(-3, _TREND_COLUMNS + 1) / (_TREND_COLUMNS - 3)
        steps, bends = (np.diff(np.eye(_TREND_COLUMNS), order, axis=0) for order in (1, 2))
        roughness = steps.T @ steps / _STEP_SD**2 + bends.T @ bends / _BEND_SD**2

        def unpack(free: np.ndarray) -> _Prior:
            return cls(knots, free[:-2], np.exp(free[-2]), free[-1])

        def loss(free: np.ndarray) -> tuple[float, np.ndarray]:
            _, trend, spread, skew = unpack(free)
            z = (grid - (columns @ trend)[:, None]) / spread
            log_density = _compute_log_density(z, skew)
            density = scipy.special.softmax(log_density, axis=1)
            # The floor keeps a response that no such prior explains from deciding the fit.
            marginal = np.matvec(likelihoods, density) + 1e-12
            posterior = density * np.vecmat(1 / marginal, likelihoods)
            surplus = posterior - density * posterior.sum(axis=1, keepdims=True)
            pull = surplus * -np.expm1(-skew * z) / skew
            unusual = (free[-2:] - _USUAL_SHAPE) / _SHAPE_SD
            value = np.log(marginal).sum() - (trend @ roughness @ trend + unusual @ unusual) / 2
            gradient = [
                *(pull.sum(axis=1) @ columns / spread - roughness @ trend),
                np.vdot(pull, z) - unusual[0] / _SHAPE_SD,
                -(np.vdot(pull, z) + 2 * np.vdot(surplus, log_density)) / skew
                - unusual[1] / _SHAPE_SD,
            ]
            return -value / (groups * size), -np.array(gradient) / (groups * size)

        typical = np.median(grid[log_likelihoods.sum(axis=1).argmax(axis=1)])
        start = np.array([*[typical] * _TREND_COLUMNS, *_USUAL_SHAPE])
        columns = unpack(start).columns(log_means)
        bounds = [*[(grid[0], grid[-1])] * _TREND_COLUMNS, _LOG_SPREADS, _SKEWS]
        return unpack(
            scipy.optimize.minimize(loss, start, jac=True, bounds=bounds, tol=_PRIOR_TOLERANCE).x
        )
