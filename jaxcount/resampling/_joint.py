"""One likelihood-ratio test for all responses of a batch, which keeps their correlation."""

from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from ..engine import Block, Fitted, Responses, derive_seed_keys
from ..families import RowDistribution
from ..fitting import Results
from ..inference import Predicted
from ..numerics import Stream
from ._outcomes import Outcome
from ._ranks import mark_extreme
from ._simulation import Simulation
from ._test import Test

# A residual of exactly 0 or 1 would give a response outside the support.
_MIN_TAIL_PROBABILITY = 1e-12


class ResidualResampler(NamedTuple):
    """The PIT-trap (Warton, Thibaut and Wang, 2017), for a parent batch of responses.

    A replicate resamples the rows of the probability integral transforms, alike for all responses,
    and maps them back through each row's fitted distribution.
    """

    distribution: Predicted
    #: (fits, rows): P(Y < y) and P(Y = y) at the observed responses.
    below: np.ndarray
    mass: np.ndarray
    #: Each response's random stream, and the one that they share.
    keys: np.ndarray
    shared_key: np.ndarray

    @classmethod
    def build(cls, fitted: Fitted, keys: np.ndarray, seed: int) -> Self:
        model, y = fitted.regression.model, np.atleast_2d(fitted.response)
        predictors = [np.broadcast_to(predictor, y.shape) for predictor in fitted.predictors()]
        distribution = Predicted(model, predictors, fitted.regression.trials)
        up_to = distribution.cdf(y)
        below = distribution.cdf(y - 1) if model.family.discrete else up_to
        return cls(distribution, below, up_to - below, keys, derive_seed_keys([seed]))

    @property
    def row_count(self) -> int:
        return self.below.shape[1]

    def draw(self, block: Block, total_fit_count: int = 0) -> Responses:
        parents, rows = block.parent_indices, np.arange(self.row_count)
        shared = block.streams(self.shared_key.repeat(len(self.keys)))
        indices = parents[:, None], (_draw_uniform(shared.fork(rows)) * self.row_count).astype(int)
        jitter = _draw_uniform(block.streams(self.keys).fork(rows))
        levels = self.below[indices] + jitter * self.mass[indices]
        levels = levels.clip(_MIN_TAIL_PROBABILITY, 1 - _MIN_TAIL_PROBABILITY)
        return np.array(self.distribution.select_fits(parents).apply(RowDistribution.ppf, levels))


def _draw_uniform(stream: Stream) -> np.ndarray:
    return (np.asarray(stream.bits()) >> 11) * 2.0**-53


def check_joint_options(small: Results, large: Results, is_adaptive: bool) -> None:
    """`is_adaptive` is whether `stop_after` or `calibrate` was given."""
    if not small.is_batch:
        raise ValueError("joint=True tests many responses together. Give two results of fit_many.")
    if is_adaptive:
        raise ValueError("joint=True cannot be combined with stop_after= or calibrate=True.")
    if small.data.random or large.data.random:
        raise ValueError(
            "joint=True resamples independent rows, so it takes no random effects. Fit the groups "
            "as a fixed factor."
        )
    if small.data.weights.ndim == 2:
        raise ValueError(
            "joint=True resamples the same rows for all responses, but their weights or missing "
            "values differ. Keep the rows that all responses have."
        )


@dataclass(frozen=True, repr=False, eq=False)
class JointTest(Test):
    """A test of the sum of the responses' statistics, whose table has a row for each response."""

    responses: pd.DataFrame = field(kw_only=True)

    def table(self) -> pd.DataFrame:
        return self.responses.copy()

    def _describe(self) -> str:
        return f"{self.method}\nSum {self.statistic:.5g}, p = {self.p_value:.5g}"


def build_joint_test(
    index: pd.Index, outcome: Outcome, df: pd.Series | None, method: str, simulation: Simulation
) -> JointTest:
    """Sum the ratios of the responses that have one, and adjust their p-values."""
    is_tested = ~np.isnan(outcome.statistic)
    if outcome.replicates is None or not is_tested.any():
        raise ValueError("The fits of every response failed, so there is nothing to test.")
    observed, replicates = outcome.statistic[is_tested], outcome.replicates[is_tested, 0]
    sums, adjusted = replicates.sum(axis=0), np.full(len(index), np.nan)
    p_value = _compute_p_values(observed.sum(keepdims=True), sums[None]).item()
    adjusted[is_tested] = _adjust_step_down(observed, replicates)
    columns = {"statistic": outcome.statistic} | ({} if df is None else {"df": df.to_numpy()})
    columns |= {"p_value": outcome.p_value, "adjusted_p_value": adjusted}
    return JointTest(
        observed.sum().item(),
        p_value,
        None if df is None else df[is_tested].sum().item(),
        method,
        simulation.draws,
        (p_value * (1 - p_value) / simulation.draws) ** 0.5,
        sums,
        int(np.isnan(sums).sum()),
        simulation.seed,
        responses=pd.DataFrame(columns, index),
    )


def _compute_p_values(observed: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    [is_extreme] = mark_extreme(observed, replicates, "greater", unit=1)
    return (1 + is_extreme.sum(axis=1)) / (1 + replicates.shape[1])


def _adjust_step_down(observed: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    """Compare each statistic with the largest replicate among those ranked no higher.

    This is Westfall and Young's (1993) max-T procedure.
    """
    order, adjusted = np.argsort(observed), np.empty(len(observed))
    p_values = _compute_p_values(observed[order], np.maximum.accumulate(replicates[order]))
    adjusted[order[::-1]] = np.maximum.accumulate(p_values[::-1])
    return adjusted
