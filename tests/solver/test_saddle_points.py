from typing import NamedTuple

import numpy as np
import pytest

from jaxcount.objectives import Evaluation
from jaxcount.solver._newton import StepStrategy, maximise
from jaxcount.solver._steps import Region


class DoubleWell(NamedTuple):
    """-(a^2 - 1)^2 - b^2 has a saddle point at the origin, and maxima at a = 1 and a = -1."""

    def evaluate(self, params):
        a, b = params.T
        score = np.column_stack([-4 * a * (a * a - 1), -2 * b])
        information = np.column_stack([12 * a * a - 4, 2 + 0 * b])[:, :, None] * np.eye(2)
        return Evaluation(-((a * a - 1) ** 2) - b * b, score, information)


@pytest.mark.parametrize("strategy", [StepStrategy.backtracking, StepStrategy.cautious])
def test_newton_leaves_a_saddle_point(strategy):
    start, no_flags = np.array([[0.0, 0.5], [-1e-12, 0.0]]), np.zeros(2, bool)
    region = Region(fixed=no_flags, bounded=no_flags, unitless=~no_flags)
    result = maximise(DoubleWell(), start, region, strategy, iterations=20)
    assert np.abs(result.params) == pytest.approx(np.array([[1, 0], [1, 0]]), abs=1e-8)
