"""What counts as zero, wherever separation or aliasing is judged."""

import numpy as np

#: An eigenvalue of the Gram matrix of some of an orthonormal design's rows.
ZERO_EIGENVALUE_ATOL = 1e-13
#: In orthonormal coordinates, how much slower than a direction a row moves.
ZERO_MOVE_RTOL = 1e-8
#: The derivatives of a row's log-probability, when it does not depend on a predictor.
ZERO_DERIVATIVE_ATOL = 1e-25


def compute_null_projector(gram: np.ndarray) -> np.ndarray:
    """Return the projector onto the directions that the rows of each such `gram` leave free."""
    values, vectors = np.linalg.eigh(gram)
    return (vectors * (values < ZERO_EIGENVALUE_ATOL)[:, None]) @ vectors.mT


def is_diverging(decrement: np.ndarray, last_decrement: np.ndarray) -> np.ndarray:
    """Toward an infinite estimate, each Newton step cuts the decrement to about 1/e."""
    return (decrement > 0.33 * last_decrement) & (decrement < 0.41 * last_decrement)
