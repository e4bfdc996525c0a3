"""The restricted likelihood (REML), in which the mean's coefficients have a flat prior."""

from typing import NamedTuple

import numpy as np

from ..model import Constant, Dense, LatentEffects, Params, PerRow, map_batch_blocks
from ..numerics import namespace
from ._joint import Joint
from ._laplace import expand_with_determinant
from ._likelihood import Evaluation, Likelihood
from ._marginal import Marginal, ModeCache
from ._modes import find_mode


class Restricted(NamedTuple):
    """The joint density at its mode in the latent effects, minus log det(D) / 2 at its mode in
    the mean's coefficients too.

    So those remain coordinates, with a covariance and a profile, and maximise the joint density.
    """

    #: The joint density at that first mode, with nothing integrated out.
    profile: Marginal
    #: Its effects, and then the differences between the coefficients' mode and the coordinates.
    latent: LatentEffects
    #: That of the user's coefficients of the mean, in the coordinates.
    log_jacobian: PerRow
    #: The coefficients' last mode.
    cache: ModeCache

    @classmethod
    def build(cls, profile: Marginal, log_jacobian: PerRow) -> Restricted:
        data = profile.likelihood.data
        if not isinstance(design := data.designs[0], Dense):
            design = Dense(np.ones((design.column_count, data.row_count)))
        # `profile` may be a selection from the batch that its indices refer to.
        shape = design.column_count, profile.starts.cache.batch_size
        cache = ModeCache(namespace(data.response).full(shape, np.nan))
        return cls(profile, profile.latent.append_dense(design), log_jacobian, cache)

    @np.errstate(all="ignore")
    def evaluate(self, params: Params) -> Evaluation:
        count = max(self.profile.likelihood.data.row_count, self.latent.pattern.size)
        return map_batch_blocks(
            Restricted._evaluate_block, self, params, batch_size=len(params), element_count=count
        )

    def _evaluate_block(self, params: Params) -> Evaluation:
        evaluation, (model, data) = self.profile.evaluate(params), self.profile.likelihood
        xp, column_count = namespace(params), data.designs[0].column_count
        designs = Constant(0), *data.designs[1:]
        offsets = data.predictors(params)[0], *data.offsets[1:]
        likelihood = Likelihood(model, data._replace(designs=designs, offsets=offsets))
        joint = Joint.build(likelihood, self.latent, params[:, column_count:])
        coefficients, indices = params[:, :column_count].T, self.profile.starts.batch_indices
        # Under separation the mode is at a limit, which takes a hundred steps to reach again. With
        # several modes, the one to use is that nearest to the coordinates.
        is_concave = model.links[0].name in model.family.concave_links
        shift = xp.nan_to_num(self.cache.read(indices)[0] - coefficients) * is_concave
        start = xp.concatenate([self.profile.get_last_mode(), shift])
        u = find_mode(joint, start, self.profile.mode_tolerance)
        self.cache.write(
            indices, xp.isfinite(u).all(axis=0), coefficients + u[len(u) - column_count :]
        )
        value, score, information = expand_with_determinant(joint, u).evaluate_determinant()
        padding = (0, 0), (column_count, 0), (column_count, 0)
        value += self.log_jacobian[..., 0]
        return evaluation.plus(
            Evaluation(value, xp.pad(score, padding[:2]), xp.pad(information, padding))
        )
