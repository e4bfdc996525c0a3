"""The latent effects given the responses: their modes, and the normal approximation there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import jax
import numpy as np

from ..model import LargeFactor, LatentEffects, LatentTerm, ModelData
from ..objectives import Expansion, Joint, Likelihood, find_mode
from ..runtime import map_blocks
from ..solver import Problem, Solution
from ._components import from_factor, to_factor
from ._estimates import Fitted

# Most proposals are accepted, so the chain soon forgets its start.
_METROPOLIS_STEP_COUNT = 20


def fix_at_modes(problem: Problem, solution: Solution) -> ModelData:
    """Return the problem's data at their limits, with all latent effects in the offsets."""
    problem = problem.at_limit(solution.direction)
    if problem.factor:
        problem = problem.add_levels(solution.levels)._replace(latent=problem.latent.without_factor)
    return problem.fix_at_modes(solution.params).data if problem.is_mixed else problem.data


def map_posterior_blocks[Result](
    fitted: Fitted, function: Callable[[Posterior, slice], Result]
) -> Result:
    """Return `function(posterior, indices)` for blocks of the batch, concatenated."""
    if fitted.response.ndim == 1:
        return function(Posterior(fitted), slice(None))
    size, (batch_size, row_count) = fitted.regression.latent.pattern.size, fitted.response.shape
    return map_blocks(
        lambda block: function(Posterior(fitted.select_fits(block)), block),
        batch_size,
        max(row_count, size),
    )


@dataclass(eq=False)
class Modes:
    """The modes of the latent effects and their errors, which need no rows of data."""

    latent: LatentEffects
    #: `latent` without any large factor. It gives the order of `values`.
    random: LatentEffects
    values: np.ndarray
    covariance: np.ndarray  # packed, given the parameters
    jacobian: np.ndarray  # of the effects in the user's parameters

    def shifts(self, terms: tuple[LatentTerm, ...] | None = None) -> dict[int, np.ndarray]:
        """Return what the modes add to each part's predictor, in the fitted rows or in others."""
        random = replace(self.random, terms=self._convert_terms(terms)) if terms else self.random
        return jax.tree.map(np.transpose, random.design.apply(self.values))

    def shift_errors(
        self, terms: tuple[LatentTerm, ...], factor: LargeFactor | None
    ) -> tuple[dict, dict]:
        """Return the covariances of each row's shifts given the parameters, and their gradient."""
        terms = self._convert_terms(terms)
        terms += (replace(self.latent.terms[-1], codes=factor.codes),) if factor else ()
        design = replace(self.latent, terms=terms).design
        gradients = jax.tree.map(lambda *x: np.stack(x).T, *map(design.apply, self.jacobian))
        return jax.tree.map(np.transpose, design.compute_variances(self.covariance)), gradients

    def effects(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each random effect's mode, variance and gradient, by term, group and column."""
        latent = self.latent
        bases = [np.array(basis, ndmin=3) for basis in latent.bases]
        to_users = latent.arrange_blocks(bases, np.ones((1, 1, 1)))
        indices = np.concatenate([x.T.ravel() for x in latent.layout.indices[: len(bases)]])
        variances = to_users.transform(self.covariance)[latent.pattern.diagonal]
        modes = to_users @ self._add_levels(self.values)
        return modes[indices].T, variances[indices].T, (to_users @ self.jacobian).T[:, indices]

    def _convert_terms(self, terms: tuple[LatentTerm, ...]) -> tuple[LatentTerm, ...]:
        """A row in a group that the fit did not see has no effect from it."""
        return tuple(
            replace(
                t, codes=t.codes.clip(0), columns=t.columns * (t.codes >= 0)[..., None]
            ).change_basis(basis)
            for t, basis in zip(terms, self.random.bases)
        )

    def _add_levels(self, vectors: np.ndarray) -> np.ndarray:
        """Return `vectors` of `random` as those of `latent`, with 0 for each level."""
        result = np.zeros((self.latent.pattern.effect_count, vectors.shape[1]))
        for source, target in zip(self.random.layout.indices, self.latent.layout.indices):
            result[target] = vectors[source]
        return result


class Posterior(Modes):
    """Results have a batch axis, even for one fit. Those of a failed fit are NaN.

    The fit is in the offsets, so the designs only serve to differentiate in the user's
    coefficients, and the levels of a large factor have the mode 0.
    """

    def __init__(self, fitted: Fitted) -> None:
        rows, self.finite = fitted.regression, np.atleast_2d(fitted.estimates.finite)
        self.latent, self.random = rows.latent, rows.latent.without_factor
        response, predictors = np.atleast_2d(fitted.response), tuple(fitted.predictors())
        data = ModelData(response, rows.designs, predictors, rows.weights, rows.trials)
        params = np.zeros(self.finite.shape)
        params[:, -self.random.parameter_count :] = to_factor(self.random, self.finite)
        self.joint = Joint.build(Likelihood(rows.model, data), self.random, params)
        with np.errstate(all="ignore"):
            self.u = find_mode(
                self.joint, np.zeros((self.random.pattern.effect_count, len(params)))
            )
        self.values = self.joint.factor @ self.u

    @np.errstate(all="ignore")
    def draw_shifts(self, rng: np.random.Generator) -> dict[int, np.ndarray]:
        """Return the same for a draw of the effects.

        Where groups share no effect, Metropolis steps correct the normal approximation in each.
        """
        pattern, joint = self.random.pattern, self.joint
        inverse = joint.invert_curvature(joint.sum_gram(joint.compute_partials(self.u, 0, 1, 2)))
        shape = pattern.block_width, pattern.block_count, -1
        u, log_weight = self.u, np.array(-np.inf)
        for _ in range(_METROPOLIS_STEP_COUNT):
            noise = rng.standard_normal(self.u.shape[::-1]).T
            trial = self.u + inverse.correlate(noise)
            if pattern.corner_width:
                u = trial
                break
            proposed = self.random.membership.transpose(joint.compute_partials(trial, 0)[()])
            proposed += (noise**2 - trial * joint.multiply_precision(trial)).reshape(shape).sum(
                axis=0
            ) / 2
            is_accepted = proposed - log_weight > -rng.standard_exponential(proposed.shape)
            u = np.where(is_accepted, trial.reshape(shape), u.reshape(shape)).reshape(u.shape)
            log_weight = np.where(is_accepted, proposed, log_weight)
        return jax.tree.map(np.transpose, self.random.design.apply(joint.factor @ u))

    def level_errors(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each level's independent variance, its gradient in the parameters, and its
        loadings on standard normal errors that the levels share."""
        inverse, indices = self._expansion.inverse, self.latent.layout.indices[-1][0]
        pattern, blocks = self.latent.pattern, inverse.of_blocks.select_entries()
        zeros = (np.zeros_like(x) for x in pattern.unpack(self._expansion.gram)[1:])
        variances = pattern.pack(blocks, *zeros)[pattern.diagonal]
        arrays = variances, self.jacobian, inverse.compute_corner_loadings()
        return cast(Any, tuple(array.T.take(indices, axis=1) for array in arrays))

    @cached_property
    @np.errstate(all="ignore")
    def _expansion(self) -> Expansion:
        u, joint = self._add_levels(self.u), replace(self.joint, latent=self.latent)
        return Expansion(joint, u, joint.compute_partials(u, 2))

    @cached_property
    def covariance(self) -> np.ndarray:
        return self._expansion.joint.factor.transform(self._expansion.inverse.select_entries())

    @cached_property
    def jacobian(self) -> np.ndarray:
        expansion, count = self._expansion, self.latent.parameter_count
        jacobian = expansion.differentiate_effects(expansion.u, expansion.u_dot)
        inverse = np.linalg.pinv(from_factor(self.latent, self.joint.params)[1])
        jacobian[-count:] = np.einsum("mjk,jem->kem", inverse, jacobian[-count:])
        return jacobian
