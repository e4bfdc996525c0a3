"""What the solver returns."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ..model import (
    Array,
    BatchIndices,
    BatchMask,
    BatchScalars,
    Matrices,
    Params,
    choose,
    select_batch,
)
from ..numerics import namespace
from ._newton import OptimizeResult
from ._problem import Problem

# On a log scale, a fit with a larger variance may be diverging.
_MAX_REGULAR_VARIANCE = 1e3
# The gain in log-likelihood that another maximum needs, that a failed run needs to put a maximum in
# doubt, and that a maximum needs to replace a failed run.
_MIN_GAIN, _MIN_GAIN_IF_FAILED, _MIN_GAIN_OVER_FAILED = 1e-7, 1e-4, -1e-6


class Status(IntEnum):
    """How a fit ended. Where two apply, the later one is reported."""

    converged = 0
    boundary = 1
    separated = 2
    failed = 3


class Solution(NamedTuple):
    """Maxima in working coordinates. The supremum is the limit of params + t * direction."""

    params: Params
    direction: Params  # zero at a finite maximum
    covariance: Matrices  # zero along whatever was not estimated
    loglik: BatchScalars
    status: Int[Array, " batch"]
    #: For the user's coefficients: 0 if finite, else +-inf, or NaN if the sign is open.
    unbounded: Params
    #: The effects of any large factor at the maximum. Infinite at a limit.
    levels: Float[Array, "batch _"]
    #: For the user's coefficients: 1 minus the effective degrees of freedom that a penalty leaves.
    shrinkage: Params

    @classmethod
    def from_result(cls, problem: Problem, result: OptimizeResult) -> Solution:
        """Return the fits that need no further check, with the others as failed."""
        xp = namespace(result.params)
        variance = xp.diagonal(result.inverse, axis1=1, axis2=2)
        at_bound = problem.bounded & (result.params <= 0) & ~problem.fixed
        # A level that the last step put on its bound has yet to be checked there.
        needs_check = (at_bound & (variance > 0)) | (
            problem.unitless & ~(variance < _MAX_REGULAR_VARIANCE)
        )
        is_regular = xp.isfinite(result.decrement) & ~needs_check.any(axis=1)
        status = xp.where(at_bound.any(axis=1), int(Status.boundary), int(Status.converged))
        status = xp.where(is_regular, status, int(Status.failed)).astype(np.int8)
        zeros = xp.zeros_like(result.params)
        fields = result.params, zeros, result.inverse, result.value, status, zeros
        return cls(*fields, zeros[:, :0], zeros)

    @property
    def failed(self) -> BatchMask:
        return self.status == int(Status.failed)

    @property
    def variances(self) -> Params:
        return namespace(self.covariance).diagonal(self.covariance, axis1=1, axis2=2)

    def select(self, indices: BatchIndices) -> Solution:
        return select_batch(self, indices, 0)

    def replace(self, indices: BatchIndices, others: Solution) -> Solution:
        """On the host, return a copy with `others` at `indices`."""
        fields = [field.copy(order="K") for field in self]
        for field, values in zip(fields, others):
            field[indices] = values
        return Solution(*fields)

    def raise_status(self, status: Status | Array, mask: BatchMask) -> Solution:
        """Return this solution with at least `status` where `mask` is true."""
        xp = namespace(self.status, mask)
        raised = xp.where(mask, xp.maximum(self.status, xp.asarray(status)), self.status)
        return self._replace(status=raised.astype(np.int8))

    @np.errstate(invalid="ignore")
    def select_higher(self, other: Solution) -> Solution:
        """Return the better of two solutions for each batch element."""
        gain = other.loglik - self.loglik
        improves = (gain > _MIN_GAIN) | (self.failed & (gain > _MIN_GAIN_OVER_FAILED))
        return choose((improves & ~other.failed) | (gain > _MIN_GAIN_IF_FAILED), other, self)
