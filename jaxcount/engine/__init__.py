"""Draws, refits and the user's coefficients. Nothing here knows about data frames."""

from ._components import (
    compute_covariance_jacobians,
    covariances,
    from_factor,
)
from ._draws import Block, Responses, Sampler, Seed, derive_seed_keys
from ._estimates import Covariance, Estimates, Fitted, coefficients, estimates
from ._mixed_draws import MixedSampler
from ._posterior import Modes, Posterior, fix_at_modes, map_posterior_blocks
from ._regression import Regression
from ._replicates import Refits, Refitter
from ._statistic import FittedRows, Statistic, measure_resident

__all__ = [
    "Block",
    "Covariance",
    "Estimates",
    "Fitted",
    "FittedRows",
    "MixedSampler",
    "Modes",
    "Posterior",
    "Refits",
    "Refitter",
    "Regression",
    "Responses",
    "Sampler",
    "Seed",
    "Statistic",
    "coefficients",
    "compute_covariance_jacobians",
    "covariances",
    "derive_seed_keys",
    "estimates",
    "fix_at_modes",
    "from_factor",
    "map_posterior_blocks",
    "measure_resident",
]
