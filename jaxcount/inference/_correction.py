"""What estimating a dispersion from few rows costs the errors and tests of a likelihood.

In a Gaussian model the answer is exact: the variance is too small by (n - p) / n, and the
references are t and F. Other families borrow that answer, as far as their dispersion matters.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from ..engine import Covariance, Estimates, Fitted, Regression
from ..families import Gamma, Hurdle, InverseGaussian
from ..model import FAR, Dense, Model, build_partial_derivative, select_batch
from ..runtime import map_blocks, rowwise
from ._predicted import NOTHING, Predicted
from ._variance import ByCoefficient, Errors, Uncertainty
from ._wald import compute_critical_value, compute_f_tail
from ._weighting import Weighting, sum_weighted

# A textbook test at 5% is left alone if its size in a Gaussian model would be at most this.
_NOMINAL, _TOLERATED = 0.05, 0.058
# As the dispersion's share of the variance falls to 0, 1 / df falls as this power of it, to this
# floor. Chosen by simulation: more fading is too liberal at 3 against 3, and less wastes power on
# nearly Poisson counts.
_FADING, _FLOOR = 0.25, 0.3
# Fewer residual degrees of freedom than one row's would give intervals of no use.
_LEAST_SPARE = 1.0
# A row of this variance is worth half a Gaussian's in estimating the dispersion.
_SPARSE = 0.5
_MIN_PEARSON_DF, _MIN_SKEWED_DF = 100, 4
# A share of the information: far above rounding, and far below any that matters.
_RIDGE = 1e-9
# Each estimator's Gaussian variance is RSS / (n + this * p).
_ROWS_A_COLUMN = {"ml": 0, "reml": -1, "firth": 1}


@np.errstate(all="ignore")
def is_too_liberal(rows: np.ndarray, columns: np.ndarray, tested: np.ndarray | int) -> np.ndarray:
    """Whether the textbook test of so many coefficients of a Gaussian model would be."""
    shape = np.broadcast(rows, columns, tested).shape
    if 0 not in shape and all(np.ptp(count) == 0 for count in (rows, columns, tested)):
        # The fits of a batch are usually alike, and these functions are slow.
        rows, columns, tested = (np.min(count) for count in (rows, columns, tested))
    residual_df, tested = rows - columns, np.maximum(tested, 1)
    critical = scipy.special.chdtri(tested, _NOMINAL) / tested * residual_df / rows
    return np.full(shape, ~(scipy.special.fdtrc(tested, residual_df, critical) <= _TOLERATED))


class Correction(NamedTuple):
    """For each fit, a factor on its variances and the degrees of freedom of its t and F.

    A fit that needs none has a scale of 1, and infinite `df` and `rows`.
    """

    scale: np.ndarray
    df: np.ndarray
    #: (k,): the coefficients that it applies to.
    reach: np.ndarray
    #: The n of the likelihood ratio n log(RSS0 / RSS1), infinite if the dispersion is not refitted.
    rows: np.ndarray
    #: How far a likelihood ratio can grow before a dispersion that is 0 leaves its boundary.
    slack: np.ndarray

    @classmethod
    def from_df(cls, df: np.ndarray, column_count: int) -> Correction:
        """For a dispersion that is held at an estimate with these degrees of freedom."""
        ones = np.ones(df.shape)
        return cls(ones, df, np.ones(column_count, bool), np.inf * ones, 0 * ones)

    def errors(self, se: np.ndarray) -> Errors:
        """Those of the coefficients, from the uncorrected ones."""
        factor = np.where(self.reach, np.sqrt(self.scale)[..., None], 1)
        return Errors(se * factor, np.where(self.reach, self.df[..., None], np.inf))

    def uncertainty(self, covariance: Covariance) -> Uncertainty:
        slopes, df = self.errors(covariance.slopes)
        assert df is not None
        return Uncertainty(covariance._replace(slopes=slopes), ByCoefficient(df))

    @np.errstate(all="ignore")
    def f_test(self, ratio: np.ndarray, tested: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The F statistic and p-value of a likelihood ratio, with this as the larger model's."""
        beyond = np.maximum(ratio - self.slack, 0)
        gain = ratio - beyond + beyond * scipy.special.exprel(beyond / self.rows)
        statistic = gain / self.scale / np.maximum(tested, 1)
        return statistic, compute_f_tail(statistic, tested, self.df)

    @np.errstate(all="ignore")
    def compute_critical_ratio(self, level: float) -> np.ndarray:
        """The likelihood ratio at which `f_test` of one coefficient has p = 1 - level."""
        gain = self.scale * compute_critical_value(level, self.df) ** 2
        beyond = np.maximum(gain - self.slack, 0)
        shrunk = gain - beyond + self.rows * np.log1p(beyond / self.rows)
        return np.where(np.isinf(self.rows), gain, shrunk)


class _Totals(NamedTuple):
    """Sums over the rows that bear on the mean: not a hurdle's zeros, nor rows at a limit."""

    observed: np.ndarray
    rank: np.ndarray  # of the mean's design
    # From here on each row counts by its worth in estimating the dispersion.
    rows: np.ndarray
    columns: np.ndarray  # the mean spends its coefficients on the few rows that are worth most
    share: np.ndarray  # the dispersion's share of the variance
    pearson: np.ndarray


def _compute_row_terms(
    model: Model, y: Array, predictors: list[Array], trials: Array, counts: Array, precision: Array
) -> list[Array]:
    """A Poisson's squared Pearson residual has the variance 2 + 1 / mu, against a Gaussian's 2."""
    family, row = model.distribution(predictors, trials)
    mean, variance = family.moments(row)
    slope = build_partial_derivative(
        lambda *arguments: model.distribution(arguments, trials).mean(), 0
    )(*predictors)
    fraction = worth = jnp.ones_like(y)
    if "dispersion" in family.vanishing_parts:
        baseline, by_alpha = family.unit_variance(row.mu, trials)
        excess = jnp.where(row.alpha > NOTHING, by_alpha * row.alpha, 0)
        fraction, worth = excess / (baseline + excess), 1 / (1 + _SPARSE / (baseline + excess))
    informs = (counts > 0) & (trials > 0) & (jnp.abs(predictors[0]) != FAR)
    informs &= (y > 0) | (not isinstance(family, Hurdle))
    weight = jnp.where(variance > NOTHING, precision / variance, 0)
    information = weight * slope**2
    terms = (
        1,
        worth,
        worth * fraction,
        worth * weight * (y - mean) ** 2,
        information,
        worth * information,
    )
    return [jnp.where(informs, counts * term, 0) for term in terms]


def _sum_row_terms(fitted: Fitted, weighting: Weighting) -> _Totals:
    regression, estimates, of_mean = (
        fitted.regression,
        fitted.estimates,
        fitted.regression.slices[0],
    )
    arrays = fitted.predictors(), regression.trials, weighting.counts, weighting.beside_distribution
    terms = rowwise(_compute_row_terms, regression.model, np.atleast_2d(fitted.response), *arrays)
    observed, rows, fraction, pearson = (values @ np.ones(values.shape[1]) for values in terms[:4])
    matrix, factor = (
        regression.matrices[0] @ estimates.basis[..., of_mean, of_mean],
        regression.factor,
    )
    design = Dense((factor.within(matrix, terms[4]) if factor else matrix).mT)
    rank = np.atleast_1d(np.count_nonzero(~estimates.aliased[..., of_mean], axis=-1))
    is_infinite = np.atleast_2d(~np.isfinite(estimates.params) & ~estimates.aliased)[:, of_mean]
    if (short := np.flatnonzero(is_infinite.any(axis=1))).size:
        left = select_batch(design, short).columns * (terms[0][short, None] > 0)
        rank[short] = np.linalg.matrix_rank(left, 1e-8)
    # The leverages' mean worth, as a trace. The ridge stands in for what is aliased.
    gram, weighted = (np.nan_to_num(design.gram(values, design)) for values in terms[4:])
    ridge = (_RIDGE * np.trace(gram, axis1=1, axis2=2) + 1e-300)[:, None, None]
    inverse = np.linalg.inv(gram + ridge * np.eye(design.column_count))
    # Along a limit the ridge's inverse would magnify rounding error a billion times.
    inverse[short] = np.linalg.pinv(gram[short], _RIDGE, hermitian=True)
    worth = np.einsum("bij,bij->b", inverse, weighted) / np.einsum("bij,bij->b", inverse, gram)
    rank = rank - estimates.shrinkage[..., of_mean].sum(axis=-1)
    columns = rank * np.nan_to_num(worth)
    if factor:
        is_estimated = factor.find_estimated(terms[0])
        rank = rank + is_estimated.sum(axis=1)
        by_level = factor.transpose(terms[5]) / factor.transpose(terms[4])
        columns += np.nansum(by_level * is_estimated, axis=1)
    return _Totals(observed, rank, rows, columns, fraction / rows, pearson)


def apply_pearson_dispersion(
    scale: np.ndarray, pearson: np.ndarray, residual_df: np.ndarray
) -> np.ndarray:
    """Return the factor on variances that turns ML's dispersion into Pearson's, if there is one.

    From a few skewed rows Pearson's is usually far too small, so there `scale` is its minimum.
    """
    ratio = pearson / residual_df
    return np.where((residual_df < _MIN_PEARSON_DF) | np.isnan(ratio), np.fmax(scale, ratio), ratio)


def _compute_skew_factor(
    fitted: Fitted, counts: np.ndarray, scale: np.ndarray
) -> np.ndarray | float:
    """Return how many skewed rows estimate a dispersion as well as one Gaussian row.

    That is half the squared skewness, and so 2 alpha for a gamma. In simulations it holds the level
    for gamma, lognormal and inverse Gaussian responses.
    """
    model = fitted.regression.model
    if isinstance(model.family, InverseGaussian):
        mean, variance = Predicted(model, fitted.predictors(), fitted.regression.trials).moments()
        squared_skewness = sum_weighted(9 * variance / mean**2, counts) / counts.sum(axis=-1)
        return np.fmax(scale * squared_skewness / 2, 1)
    if not isinstance(model.family, Gamma) or model.get_link("dispersion").name != "log":
        return 1.0
    log_alpha = fitted.estimates.params[..., fitted.regression.get_slice("dispersion")]
    return np.fmax(2 * scale * np.exp(log_alpha[..., 0]), 1) if log_alpha.shape[-1] == 1 else 1.0


def depends_on_rows(regression: Regression, estimates: Estimates) -> bool:
    """Whether the correction needs the responses. In a continuous family all rows count alike."""
    family = regression.model.family
    return bool(family.discrete or family.vanishing_parts or estimates.direction.any())


@np.errstate(all="ignore")
def correct_for_dispersion(
    fitted: Fitted, weighting: Weighting, applies: np.ndarray, estimator: str
) -> Correction:
    """The correction of each fit to which one `applies`."""
    if not depends_on_rows(fitted.regression, fitted.estimates):
        rank = fitted.estimates.count_df(fitted.regression.slices[0]) + fitted.estimates.level_rank
        rows, ones = weighting.counts.sum(axis=-1) + 0.0 * rank, np.ones(np.shape(rank))
        totals = _Totals(rows, np.asarray(rank), rows, np.asarray(rank), ones, 0 * ones)
    elif fitted.estimates.params.ndim == 1:
        totals = _Totals(*(values[0] for values in _sum_row_terms(fitted, weighting)))
    else:
        totals = map_blocks(
            lambda block: _sum_row_terms(fitted.select_fits(block), weighting.select_fits(block)),
            *fitted.response.shape,
        )
    observed, rank, rows, columns, fraction, pearson = totals
    residual_df = np.where(observed > rank, np.maximum(rows - columns, _LEAST_SPARE), np.nan)
    rows = rows + _ROWS_A_COLUMN[estimator] * columns
    # At alpha = 0 the likelihood no longer says how small the residuals are.
    slack = np.where(fraction == 0, np.maximum(rows - pearson, 0), 0)
    scale = np.maximum((rows - slack) / residual_df, 1)
    scale = apply_pearson_dispersion(scale, fitted.estimates.pearson, residual_df)
    # The residuals are divided among the dispersion's coefficients, as in Welch's test at worst.
    df = residual_df / np.maximum(
        fitted.estimates.count_df(fitted.regression.get_slice("dispersion")), 1
    )
    df = df / (_FLOOR + (1 - _FLOOR) * (1 - (1 - fraction) / scale) ** _FADING)
    df = np.maximum(
        df / _compute_skew_factor(fitted, weighting.counts, scale), np.minimum(df, _MIN_SKEWED_DF)
    )
    reach = np.zeros(fitted.estimates.params.shape[-1], bool)
    for part, part_slice in zip(fitted.regression.model.family.parts, fitted.regression.slices):
        reach[part_slice] = part != "zero"
    ratio_rows = observed + _ROWS_A_COLUMN[estimator] * rank
    df, rows = (np.where(applies, values, np.inf) for values in (df, ratio_rows))
    return Correction(np.where(applies, scale, 1), df, reach, rows, slack)
