"""A batch of objectives to maximise, in the coordinates that the solver works in."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from ..model import (
    NO_LATENT_EFFECTS,
    Array,
    Constant,
    Dense,
    Design,
    DispersionLevel,
    LargeFactor,
    LatentEffects,
    Mask,
    Matrices,
    Model,
    ModelData,
    Params,
    PerLevel,
    PerRow,
    ProbabilityLevel,
    assign,
    compute_orthonormal_basis,
    compute_slices,
    set_shared_ndims,
)
from ..numerics import namespace
from ..objectives import (
    Firth,
    HistogramLikelihood,
    Likelihood,
    Marginal,
    ModeStarts,
    Objective,
    Penalised,
    Penalty,
    Restricted,
    SurvivalCounts,
)
from ._large_factor import list_initial_levels, mark_level_limits
from ._steps import Region


@jax.tree_util.register_static
class Estimator(Enum):
    """What is maximised: the likelihood, the restricted likelihood or Firth's penalised one."""

    ml = auto()
    reml = auto()
    firth = auto()


@set_shared_ndims(basis=2, smooths=2)
class Problem(NamedTuple):
    """Each design is orthonormal, and a constant part that can vanish has a `Level` link.

    The coordinates are those of each part in turn, and then the parameters of `latent`.
    """

    likelihood: Likelihood
    #: From the coordinates to the user's coefficients. An aliased one has a row of zeros.
    basis: Float[Array, "... k k"]
    fixed: Mask
    latent: LatentEffects = NO_LATENT_EFFECTS
    estimator: Estimator = Estimator.ml
    survival_counts: SurvivalCounts | None = None
    #: Each smooth's penalised coefficients, until their smoothness is chosen and sets `penalty`.
    smooths: Bool[np.ndarray, "smooths k"] | None = None
    penalty: Penalty | None = None
    #: If set, each objective starts from the modes that the last one found.
    mode_starts: ModeStarts | None = None

    @property
    def model(self) -> Model:
        return self.likelihood.model

    @property
    def data(self) -> ModelData:
        return self.likelihood.data

    @property
    def factor(self) -> LargeFactor | None:
        return self.latent.factor

    @property
    def is_mixed(self) -> bool:
        return bool(self.latent.random_terms)

    @property
    def is_plain(self) -> bool:
        """Whether the objective is the likelihood itself."""
        is_penalised = self.penalty or self.smooths is not None
        return not (self.latent.terms or is_penalised) and self.estimator is Estimator.ml

    @property
    def objective(self) -> Objective:
        if self.penalty:
            return Penalised(self._replace(penalty=None).objective, self.penalty)
        if self.estimator is Estimator.firth:
            return Firth(self.likelihood, self._compute_log_jacobian())
        wrap = (lambda likelihood: likelihood) if self.is_plain else self._eliminate_effects
        if self.survival_counts is None:
            return wrap(self.likelihood)
        return HistogramLikelihood.build(self.likelihood, self.survival_counts, wrap)

    @property
    def bounded(self) -> Mask:
        return self.expand_flags([self.model.is_level(i) for i in range(len(self.data.designs))])

    @property
    def unitless(self) -> Mask:
        flags = [link.unitless for link in self.model.links]
        return self.expand_flags(flags, flags)

    @property
    def vanishing(self) -> Mask:
        """The coordinates of the parts that can be 0, and those of the latent terms."""
        parts, vanishing_parts = self.model.family.parts, self.model.family.vanishing_parts
        return self.expand_flags([part in vanishing_parts for part in parts], [True] * len(parts))

    @property
    def of_mean(self) -> Mask:
        return self.of_part("mean")

    def of_part(self, name: str) -> Mask:
        return self.expand_flags([part == name for part in self.model.family.parts])

    def build_region(self, constraint: Matrices | None = None) -> Region:
        return Region(self.fixed, self.bounded, self.unitless, constraint)

    def at_limit(self, direction: Params) -> Problem:
        return self._replace(likelihood=self.likelihood.at_limit(direction))

    def with_data(self, data: ModelData) -> Problem:
        return self._replace(likelihood=Likelihood(self.model, data))

    def with_response(self, response: PerRow) -> Problem:
        """Return the same model and designs for other responses."""
        data = self.data._replace(response=response)
        links = [
            DispersionLevel(compute_doubling_alpha(self.model, data))
            if isinstance(link, DispersionLevel)
            else link
            for link in self.model.links
        ]
        model = Model(self.model.family, tuple(links))
        return self._replace(likelihood=Likelihood(model, data), survival_counts=None)

    @property
    def has_level(self) -> np.ndarray:
        """Whether each level of any large factor has a row."""
        return self.factor.transpose(self.data.weights) > 0 if self.factor else np.zeros(0, bool)

    def add_levels(self, levels: PerLevel) -> Problem:
        """Return this problem with the large factor's `levels` added to the mean's offset."""
        assert self.factor
        mean, *others = self.data.offsets
        offsets = self.factor.add_effects(mean, levels), *others
        return self.with_data(self.data._replace(offsets=offsets))

    def estimate_levels(self, params: Params) -> PerLevel:
        """Return the large factor's effects that are best for `params`."""
        assert self.factor
        effects = self._build_marginal(self.likelihood).find_effects(params)
        levels = effects.take(self.latent.layout.indices[-1][0], axis=1)
        return mark_level_limits(self._add_effects(effects).likelihood, self.factor, levels, params)

    def fix_at_modes(self, params: Params) -> Problem:
        """Return this problem with the modes of its latent effects added to the offsets."""
        return self._add_effects(self._build_marginal(self.likelihood).find_effects(params))

    def _add_effects(self, effects: Array) -> Problem:
        offsets = list(self.data.offsets)
        for part, shift in self.latent.design.apply(effects.T).items():
            offsets[part] = offsets[part] + shift.T
        return self.with_data(self.data._replace(offsets=tuple(offsets)))

    def share_modes(self) -> Problem:
        starts = list_initial_levels(self.likelihood, self.factor) if self.factor else []
        return self._replace(mode_starts=ModeStarts.build(self.data, self.latent, starts))

    def _build_marginal(self, likelihood: Likelihood) -> Marginal:
        if self.mode_starts is None:
            return self.share_modes()._build_marginal(likelihood)
        integrates = self.is_mixed and self.estimator is Estimator.ml
        return Marginal.build(likelihood, self.latent, self.mode_starts, integrates)

    def _eliminate_effects(self, likelihood: Likelihood) -> Objective:
        marginal = self._build_marginal(likelihood)
        if self.estimator is Estimator.reml:
            return Restricted.build(marginal, self._compute_log_jacobian())
        return marginal

    def _compute_log_jacobian(self) -> PerRow:
        """Return that of the mean's coefficients in its coordinates. The basis is triangular."""
        xp, column_count = namespace(self.basis), self.data.designs[0].column_count
        scales = xp.abs(xp.diagonal(self.basis, axis1=-2, axis2=-1)[..., :column_count])
        return xp.log(xp.where(scales > 0, scales, 1)).sum(axis=-1, keepdims=True)

    def expand_flags(self, by_part: Sequence[bool], of_terms: Sequence[bool] = ()) -> Mask:
        """From a flag for each part's coefficients, and one for each part's latent terms."""
        flags = [
            x for x, design in zip(by_part, self.data.designs) for _ in range(design.column_count)
        ]
        terms = self.latent.terms
        flags += [bool(of_terms) and of_terms[t.part] for t in terms for _ in t.free_entries]
        return np.array(flags, bool)


def build_problem(
    model: Model,
    data: ModelData,
    latent: LatentEffects = NO_LATENT_EFFECTS,
    estimator: Estimator = Estimator.ml,
) -> Problem:
    """Return the problem of fitting each of the (batch, rows) responses of `data`."""
    family, links = model.family, list(model.links)
    offsets = tuple(map(_collapse_if_constant, data.offsets))
    data = data._replace(offsets=offsets, trials=_collapse_if_constant(data.trials))
    designs: list[Design] = []
    bases = []
    for index, (part, design) in enumerate(zip(family.parts, data.designs)):
        if isinstance(design, Dense) and not _is_constant(design):
            # Any fixed basis gives the same estimates, so it has no derivative.
            bases.append(compute_orthonormal_basis(*_detach(design.columns.mT, data.weights)))
            designs.append(Dense(bases[-1].mT @ design.columns))
            continue
        bases.append(np.eye(design.column_count))
        designs.append(Constant(design.column_count))
        varies = namespace(offsets[index]) is not np or bool(offsets[index].any())
        varies = varies or any(term.part == index for term in latent.terms)
        if design.column_count and part in family.vanishing_parts and not varies:
            is_probability = family.get_range(part)[1] == 1
            scale = np.ones(1) if is_probability else compute_doubling_alpha(model, data)
            links[index] = ProbabilityLevel() if is_probability else DispersionLevel(scale)
    bases.append(np.eye(latent.parameter_count))
    slices = compute_slices([block.shape[-1] for block in bases])
    batch_shape = max((block.shape[:-2] for block in bases), key=len)
    basis = np.zeros((*batch_shape, slices[-1].stop, slices[-1].stop))
    for columns, block in zip(slices, bases):
        basis = assign(basis, np.s_[..., columns, columns], block)
    if estimator is Estimator.reml and not (designs[0].column_count or latent.factor):
        estimator = Estimator.ml  # since REML has nothing to integrate out
    likelihood = Likelihood(Model(family, tuple(links)), data._replace(designs=tuple(designs)))
    return Problem(likelihood, basis, (basis == 0).all(axis=-2), latent, estimator)


def _detach(*arrays: Array) -> tuple[Array, ...]:
    return arrays if namespace(*arrays) is np else jax.lax.stop_gradient(arrays)


def _is_constant(design: Dense) -> bool:
    if design.column_count != 1 or namespace(design.columns) is not np:
        return design.column_count == 0
    return bool((design.columns == 1).all())


def _collapse_if_constant(values: PerRow) -> PerRow:
    """Return one value in place of identical ones, so that it is not processed for each row."""
    is_constant = namespace(values) is np and (values == values[..., :1]).all()
    return values[..., :1] if is_constant else values


def compute_doubling_alpha(model: Model, data: ModelData) -> PerRow:
    """Return the alpha that doubles the variance of a typical row."""
    typical, trials = _detach(data.average(data.response), data.average(data.trials))
    trials = trials.clip(1)
    mean = model.family.rough_mean(typical, typical, trials)
    baseline, slope = model.family.unit_variance(mean, trials)
    return baseline / slope
