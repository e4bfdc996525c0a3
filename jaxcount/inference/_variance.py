"""The standard error of any function of the estimates, and joint tests of several."""

from typing import NamedTuple, Protocol

import numpy as np
import scipy

from ..engine import Covariance
from ._sandwich import UNSEEN_SHARE
from ._wald import compute_f_tail

# Of a correlation matrix, a smaller eigenvalue is rounding.
_SINGULAR = 1e-14


class Errors(NamedTuple):
    """For each of (..., m) functions: its standard error, and the degrees of freedom of its t."""

    se: np.ndarray
    df: np.ndarray | None


class JointTest(NamedTuple):
    """Chi-square on `tested` degrees of freedom, or if there is a `df`, F on both."""

    statistic: np.ndarray
    p_value: np.ndarray
    tested: np.ndarray
    df: np.ndarray | None


class Reference(Protocol):
    """How well a covariance is itself known. Gradients are (..., m, k), in the user's terms."""

    def compute_df(self, gradients: np.ndarray) -> np.ndarray:
        """(..., m): the degrees of freedom of each function's t."""

    def joint(self, gradients: np.ndarray) -> tuple[np.ndarray | float, np.ndarray]:
        """(...): a factor on the F statistic of all the functions, and its denominator's df."""


class ByCoefficient(NamedTuple):
    """Each coefficient has degrees of freedom, and a function has the least of those it uses."""

    df: np.ndarray  # (..., k), or (..., 1) if they are the same

    def compute_df(self, gradients: np.ndarray) -> np.ndarray:
        return np.where(gradients != 0, self.df[..., None, :], np.inf).min(axis=-1, initial=np.inf)

    def joint(self, gradients: np.ndarray) -> tuple[float, np.ndarray]:
        return 1.0, self.compute_df(gradients).min(axis=-1)


class Uncertainty(NamedTuple):
    """The covariance of a fit or a batch. Without a `reference`, tests are normal or chi-square."""

    covariance: Covariance
    reference: Reference | None = None
    #: A sandwich cannot see a latent effect's error, since the fit makes that effect's score 0.
    #: Nor is more than a lower bound computed for the levels of crossed factors.
    lacks_latent_errors: bool = False

    def errors(self, gradients: np.ndarray, latent_variances: np.ndarray | float = 0.0) -> Errors:
        """Return the delta method's, from (..., m, k) derivatives in the user's coefficients.

        Those include how any latent effects follow the coefficients. `latent_variances` is what
        the effects would add to each function's variance if the coefficients were known.
        """
        se = self.compute_se(gradients, latent_variances)
        if self.reference is None:
            return Errors(se, None)
        return Errors(se, np.broadcast_to(self.reference.compute_df(gradients), se.shape))

    def compute_se(self, gradients: np.ndarray, latent_variances: np.ndarray | float) -> np.ndarray:
        """Return the standard errors of `errors`, without their degrees of freedom."""
        variances = self.covariance.variances(gradients)
        if self.lacks_latent_errors:
            return np.sqrt(
                np.where(latent_variances <= UNSEEN_SHARE * variances, variances, np.nan)
            )
        return np.sqrt(variances + latent_variances)

    def run_wald_test(self, gradients: np.ndarray, gaps: np.ndarray) -> JointTest:
        """The test that all of (..., m) functions are 0, when their estimates are `gaps`."""
        statistic = self.compute_wald_statistic(gradients, gaps)
        tested = np.broadcast_to(np.count_nonzero(gradients.any(axis=-1), axis=-1), statistic.shape)
        if self.reference is None:
            return JointTest(statistic, scipy.special.chdtrc(tested, statistic), tested, None)
        if np.isnan(
            statistic
        ).all():  # so its degrees of freedom, which can be slow, are not needed
            return JointTest(statistic, statistic, tested, statistic)
        factor, df = self.reference.joint(gradients)
        statistic = factor * statistic / np.maximum(tested, 1)
        df = np.broadcast_to(df, statistic.shape)
        return JointTest(statistic, compute_f_tail(statistic, tested, df), tested, df)

    @np.errstate(all="ignore")
    def compute_wald_statistic(self, gradients: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """gaps' inverse(their covariance) gaps, or NaN if that is singular or cannot be estimated.

        A function whose gradient is zero is left out.
        """
        working, min_covariance = self.covariance.working, self.covariance.floor
        scale = np.sqrt(np.abs(np.diagonal(working, axis1=-2, axis2=-1)))[..., None, :]
        scale = np.where(scale > 0, scale, 1)
        functions = self.covariance.to_working(gradients) * scale
        absent = np.broadcast_to(~gradients.any(axis=-1), gaps.shape)
        order = np.argsort(absent, axis=-1, stable=True)
        absent, gaps = (np.take_along_axis(values, order, -1) for values in (absent, gaps))
        # Orthonormal functions with the same span, since the given ones may be nearly parallel.
        axes, triangle = np.linalg.qr(np.take_along_axis(functions, order[..., None], -2).mT)
        vanishes = np.diagonal(triangle, axis1=-2, axis2=-1) == 0
        filler = np.eye(gaps.shape[-1]) * (absent | vanishes)[..., None]
        gaps = np.linalg.solve((triangle + filler).mT, np.where(absent, 0, gaps)[..., None])
        axes = axes * ~absent[..., None, :] / scale.mT
        covariance = axes.mT @ working @ axes + filler
        floor = _SINGULAR * np.eye(gaps.shape[-2]) + (
            axes.mT @ min_covariance @ axes if min_covariance.size else 0
        )
        usable = np.linalg.eigvalsh(np.nan_to_num(covariance - floor))[..., 0] > 0
        usable &= ~(vanishes & ~absent).any(axis=-1) & ~absent.all(axis=-1)
        covariance = np.where(usable[..., None, None], covariance, np.eye(gaps.shape[-2]))
        return np.where(usable, (gaps * np.linalg.solve(covariance, gaps)).sum((-2, -1)), np.nan)
