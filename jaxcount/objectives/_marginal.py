"""The likelihood with its latent effects integrated or maximised out."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from ..model import (
    Array,
    BatchMask,
    LargeFactor,
    LatentEffects,
    Matrices,
    ModelData,
    Params,
    PerLevel,
    RowDerivatives,
    Vectors,
    assign,
    contract,
    dot,
    map_batch_blocks,
    select_batch,
    set_shared_ndims,
)
from ..numerics import namespace
from ._joint import Joint, Partials
from ._laplace import Expansion, expand_with_determinant
from ._likelihood import Evaluation, Likelihood
from ._modes import MODE_TOLERANCE, find_mode
from ._quadrature import count_nodes, integrate_by_quadrature

# How far the last mode is extrapolated: in prior standard deviations, and on a log or logit scale.
_MAX_STANDARD_EXTRAPOLATION, _MAX_EFFECT_EXTRAPOLATION = 1.0, 3.0
# The fixed-point iteration for levels beside random effects gains a digit or two in each round.
_TILT_TOLERANCE, _MAX_TILT_ROUNDS = 1e-12, 50


class ModeCache:
    """Each batch element's last parameters, mode and mode derivatives, which only save time."""

    def __init__(self, *arrays: Array) -> None:
        self.is_traced, self.batch_size = namespace(*arrays) is not np, arrays[0].shape[-1]
        self.arrays: list[Any] = [
            jax.new_ref(array) if self.is_traced else array for array in arrays
        ]

    def read(self, indices: np.ndarray) -> list[Array]:
        return [x[...] if self.is_traced else x.take(indices, axis=-1) for x in self.arrays]

    def write(self, indices: np.ndarray, is_valid: BatchMask, *values: Array) -> None:
        for array, new in zip(self.arrays, values):
            if self.is_traced:
                array[...] = jax.numpy.where(is_valid, new, array[...])
            else:
                array[..., indices[is_valid]] = new if is_valid.all() else new[..., is_valid]


@set_shared_ndims(batch_indices=0)
class ModeStarts(NamedTuple):
    """Where the search for each batch element's mode begins."""

    #: Several (batch, effects) starts, if each level may have several local maxima. Otherwise ().
    alternatives: tuple[Array, ...]
    #: Shared by all selections from one batch, in which these elements have `batch_indices`.
    cache: ModeCache
    batch_indices: np.ndarray

    @classmethod
    def build(
        cls, data: ModelData, latent: LatentEffects, level_starts: list[PerLevel]
    ) -> ModeStarts:
        xp, batch_size = namespace(data.response), data.batch_size
        u = xp.zeros((latent.pattern.effect_count, batch_size))
        starts = [assign(u.copy(), latent.layout.indices[-1][0], x.T).T for x in level_starts]
        params = xp.full((data.slices[-1].stop + latent.parameter_count, batch_size), np.nan)
        return cls(
            tuple(starts) if len(starts) > 1 and latent.pattern.is_diagonal else (),
            ModeCache(params, starts[-1].T if starts else u, xp.zeros((len(params), *u.shape))),
            np.arange(batch_size),
        )

    def read_cache(self) -> list[Array]:
        return self.cache.read(self.batch_indices)


@set_shared_ndims(node_counts=0)
class Marginal(NamedTuple):
    """An objective whose coordinates are the likelihood's, and then the entries of F.

    The levels of a large factor are maximised out, and so are random effects unless `integrates`.
    """

    likelihood: Likelihood
    latent: LatentEffects
    integrates: bool
    starts: ModeStarts
    node_counts: np.ndarray
    mode_tolerance: float = MODE_TOLERANCE

    @classmethod
    def build(
        cls, likelihood: Likelihood, latent: LatentEffects, starts: ModeStarts, integrates: bool
    ) -> Marginal:
        (model, data), max_nodes = likelihood, latent.nodes if integrates else 1
        node_counts = count_nodes(model.family, data, latent.terms, max_nodes)
        return cls(likelihood, latent, integrates, starts, node_counts)

    @np.errstate(all="ignore")
    def evaluate(self, params: Params) -> Evaluation:
        if not self.latent.terms:
            return self.likelihood.evaluate(params)
        if np.ptp(self.node_counts):
            groups = [np.flatnonzero(self.node_counts == n) for n in np.unique(self.node_counts)]
            evaluations = [select_batch(self, x).evaluate(params[x]) for x in groups]
            order = np.argsort(np.concatenate(groups))
            return Evaluation(*(np.concatenate(fields)[order] for fields in zip(*evaluations)))
        prepared = self._replace(likelihood=self.likelihood.prepare_batch(len(params)))
        return prepared._map_blocks(Marginal._evaluate_block, params)

    @np.errstate(all="ignore")
    def find_effects(self, params: Params) -> Array:
        """Return (batch, effects) F u at the mode."""

        def find_in_block(block: Marginal, params: Params) -> Array:
            joint, u = block._find_mode(params)
            if block.integrates and block.latent.factor:
                u = _maximise_levels(expand_with_determinant(joint, u), block.mode_tolerance)[0].u
            return (joint.factor @ u).T

        return self._map_blocks(find_in_block, params)

    def get_last_mode(self) -> Vectors:
        return self.starts.read_cache()[1]

    def _map_blocks[Result](
        self, function: Callable[[Marginal, Params], Result], params: Params
    ) -> Result:
        count = max(self.likelihood.data.row_count, self.latent.pattern.size)
        return map_batch_blocks(function, self, params, batch_size=len(params), element_count=count)

    def _evaluate_block(self, params: Params) -> Evaluation:
        joint, u = self._find_mode(params)
        if not self.integrates:
            expansion = Expansion(joint, u, joint.compute_partials(u, 2))
            evaluation = expansion.evaluate_joint()
        elif (node_count := int(self.node_counts[0])) > 1:
            expansion = expand_with_determinant(joint, u)
            evaluation = integrate_by_quadrature(expansion, node_count)
        else:
            expansion = expand_with_determinant(joint, u)
            expansion, tilt = _maximise_levels(expansion, self.mode_tolerance)
            evaluation = expansion.evaluate_joint(tilt).plus(expansion.evaluate_determinant())
        is_valid = namespace(params).isfinite(evaluation.value + evaluation.score.sum(axis=1))
        step = expansion.step.clip(-_MAX_STANDARD_EXTRAPOLATION, _MAX_STANDARD_EXTRAPOLATION)
        self.starts.cache.write(
            self.starts.batch_indices, is_valid, params.T, expansion.u + step, expansion.u_dot
        )
        return evaluation

    def _find_mode(self, params: Params) -> tuple[Joint, Vectors]:
        joint = Joint.build(self.likelihood, self.latent, params)
        if not (starts := self.starts.alternatives):
            return joint, find_mode(joint, self._extrapolate_mode(joint), self.mode_tolerance)
        modes, levels = [find_mode(joint, start.T) for start in starts], self.latent.membership
        values = [levels.transpose(joint.compute_partials(u, 2)[()]) for u in modes]
        return joint, np.choose(np.argmax(values, axis=0), modes)

    def _extrapolate_mode(self, joint: Joint) -> Vectors:
        xp, latent = namespace(joint.params), self.latent
        last_params, last_u, u_dot = self.starts.read_cache()
        change = contract("km,kem->em", xp.nan_to_num(joint.params.T - last_params), u_dot)
        max_change = _MAX_EFFECT_EXTRAPOLATION if joint.is_unitless else np.inf
        limits = np.where(latent.is_level, max_change, _MAX_STANDARD_EXTRAPOLATION)
        u = last_u + change.clip(-limits, limits)
        # A start that moves a random effect that far is worse than its prior mean.
        moves = joint.factor @ u - latent.build_factor(last_params.T) @ last_u
        is_too_far = (
            joint.measure_effects(moves * ~latent.is_flat).max(axis=0) > _MAX_EFFECT_EXTRAPOLATION
        )
        return xp.where(is_too_far & ~latent.is_level, 0, u)


def _maximise_levels(expansion: Expansion, tolerance: float) -> tuple[Expansion, Vectors | float]:
    """Return the expansion at which any large factor's levels maximise the marginal likelihood,
    and the determinant's gradient in them, which tilts their joint density."""
    if not (joint := expansion.joint).latent.factor:
        return expansion, 0.0
    for _ in range(_MAX_TILT_ROUNDS):
        tilt = expansion.compute_level_tilt()
        residual = expansion.gradient + tilt
        decrement = dot(residual, expansion.inverse @ residual)
        if not (decrement > max(_TILT_TOLERANCE, tolerance**2)).any():
            break
        expansion = expand_with_determinant(joint, find_mode(joint, expansion.u, tolerance, tilt))
    return expansion, np.where(decrement <= tolerance, tilt, np.nan)


class Elimination(NamedTuple):
    """The information on the coefficients after a large factor's levels are maximised out."""

    information: Matrices
    variances: PerLevel  # of the levels, if the coefficients were known
    jacobian: Float[np.ndarray, "batch k levels"]


@np.errstate(all="ignore")
def eliminate_levels(
    likelihood: Likelihood, factor: LargeFactor, derivatives: RowDerivatives
) -> Elimination:
    """From each row's weighted `derivatives` at the maximum."""
    partials = Partials.collect(jax.tree.map(np.transpose, derivatives))
    data, batch_size = likelihood.data, len(derivatives.first[0])
    latent = LatentEffects.build((), factor, data.weights)
    joint = Joint(likelihood.model, (), data.designs, latent, np.zeros((batch_size, 0)))
    expansion = Expansion(joint, np.zeros((factor.size, batch_size)), partials)
    variances, jacobian = expansion.inverse.select_entries().T, np.moveaxis(expansion.u_dot, 2, 0)
    return Elimination(expansion.evaluate_joint().information, variances, jacobian)
