"""An objective with a quadratic penalty."""

from typing import NamedTuple

import numpy as np

from ..model import BatchScalars, Matrices, Params, set_shared_ndims
from ._likelihood import Evaluation, Objective


@set_shared_ndims(matrix=2)
class Penalty(NamedTuple):
    """The term slope' x - x' matrix x / 2, in the coordinates x."""

    matrix: Matrices
    slope: Params

    def evaluate(self, params: Params) -> Evaluation:
        force = np.matvec(self.matrix, params)
        value: BatchScalars = np.vecdot(params, self.slope - force / 2)
        return Evaluation(value, self.slope - force, self.matrix)


class Penalised(NamedTuple):
    objective: Objective
    penalty: Penalty

    def evaluate(self, params: Params) -> Evaluation:
        return self.objective.evaluate(params).plus(self.penalty.evaluate(params))
