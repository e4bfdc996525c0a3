"""Early stopping rules for the runs of a multistart."""

from typing import NamedTuple

from ..model import BatchMask, BatchScalars, Params, set_shared_ndims
from ..numerics import namespace
from ._local_maxima import Steepness
from ._problem import Problem
from ._solution import Solution, Status

#: A run that converged with no more gain than this has reached the same maximum.
SAME_MAXIMUM_ATOL = 5e-8
# So will a run that comes this near it, where the likelihood is nearly quadratic: in standard
# errors, on a log scale, and in log-likelihood.
_MAX_STANDARD_DISTANCE, _MAX_LOG_DISTANCE, _MAX_LOSS = 0.5, 0.15, 0.2


@set_shared_ndims(loglik=0)
class KnownMaximum(NamedTuple):
    """The neighbourhood of a finite maximum, from which a run can only converge to it."""

    params: Params
    radius: Params  # negative for a fit that has no such maximum
    loglik: BatchScalars

    @classmethod
    def of(cls, problem: Problem, maximum: Solution) -> KnownMaximum:
        xp = namespace(maximum.params)
        radius = _MAX_STANDARD_DISTANCE * xp.sqrt(
            xp.abs(xp.diagonal(maximum.covariance, axis1=1, axis2=2))
        )
        radius = xp.where(problem.unitless, xp.minimum(radius, _MAX_LOG_DISTANCE), radius)
        is_finite = (maximum.status <= int(Status.boundary)) & (maximum.unbounded == 0).all(axis=1)
        return cls(maximum.params, xp.where(is_finite[:, None], radius, -1), maximum.loglik)

    def holds(self, params: Params, value: BatchScalars) -> BatchMask:
        is_near = (abs(params - self.params) <= self.radius).all(axis=1)
        return (
            is_near & (value > self.loglik - _MAX_LOSS) & (value < self.loglik + SAME_MAXIMUM_ATOL)
        )


class SearchStop(NamedTuple):
    """A run has returned to the known maximum, exceeded it, or become degenerate."""

    known_maximum: KnownMaximum
    steepness: Steepness

    @classmethod
    def of(cls, problem: Problem, maximum: Solution) -> SearchStop:
        return cls(KnownMaximum.of(problem, maximum), Steepness.of(problem))

    def has_passed(self, params: Params, value: BatchScalars) -> BatchMask:
        return self._is_higher(value) & ~self.steepness.exceeds(params)

    def holds(self, params: Params, value: BatchScalars) -> BatchMask:
        is_steep = self.steepness.exceeds(params)
        return self.known_maximum.holds(params, value) | self._is_higher(value) | is_steep

    def _is_higher(self, value: BatchScalars) -> BatchMask:
        return value > self.known_maximum.loglik + SAME_MAXIMUM_ATOL
