"""Cheap objectives that are good enough to approach a maximum. Their value is 0."""

from typing import NamedTuple

import jax
import numpy as np

from ..model import LatentEffects, Params
from ._likelihood import Evaluation, Objective
from ._marginal import Marginal

# For each effect: from this decrement, one step leaves the mode well within its sd.
_LOOSE_MODE_TOLERANCE = 0.01


def convert_to_float32[Tree](tree: Tree) -> Tree:
    return jax.tree.map(lambda x: x.astype(np.float32) if x.dtype.kind == "f" else x, tree)


class SinglePrecision(NamedTuple):
    """Evaluates an objective whose arrays are float32, which is twice as fast."""

    objective: Objective

    def evaluate(self, params: Params) -> Evaluation:
        evaluation = self.objective.evaluate(params.astype(np.float32))
        return Evaluation(*(field.astype(params.dtype) for field in evaluation))


class LooseModes(NamedTuple):
    """An objective whose `Marginal` takes few steps toward its modes, and caches them as usual."""

    objective: Objective
    sd_indices: np.ndarray

    @classmethod
    def build(cls, objective: Objective, latent: LatentEffects) -> LooseModes:
        def loosen(node: object) -> object:
            tolerance = _LOOSE_MODE_TOLERANCE * latent.pattern.effect_count
            return node._replace(mode_tolerance=tolerance) if type(node) is Marginal else node

        loose = jax.tree.map(loosen, objective, is_leaf=lambda node: type(node) is Marginal)
        return cls(loose, np.flatnonzero(latent.is_scale) - latent.parameter_count)

    def evaluate(self, params: Params) -> Evaluation:
        (value, score, information), sds = self.objective.evaluate(params), self.sd_indices
        # Above its maximum an sd has an inflection, from which Newton's step would be too long.
        correction = 2 * np.fmax(-score.take(sds, axis=1) / params.take(sds, axis=1), 0)
        information[:, sds, sds] += correction
        return Evaluation(0 * value, score, information)
