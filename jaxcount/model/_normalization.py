"""Report a user's family whose probabilities do not sum to 1, which traced code cannot do."""

from collections.abc import Sequence

import jax
import numpy as np

from ..runtime import compute_fingerprint, rowwise
from ._model import Model


def check_normalization(
    model: Model, predictors: Sequence[np.ndarray], trials: np.ndarray, results: object
) -> None:
    """Raise if NaN in `results`, computed at `predictors`, comes from such a family."""
    has_nan = any(np.isnan(leaf).any() for leaf in jax.tree.leaves(results))
    if not has_nan or not compute_fingerprint(model.family, hash_user_code=False).has_user_code:
        return
    means = rowwise(_compute_mean, model, predictors, trials)
    if (np.isnan(means) & ~np.isnan(sum(predictors, trials))).any():
        raise ValueError(
            f"The probabilities of {model.family.name} do not sum to 1 over the counts up to 10 "
            "million. Include every constant in log_prob, or define moments, tails and sample."
        )


def _compute_mean(model: Model, predictors: Sequence[jax.Array], trials: jax.Array) -> jax.Array:
    return model.distribution(predictors, trials).mean()
