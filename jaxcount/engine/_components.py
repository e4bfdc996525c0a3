"""The user's parameters of random effects: log sd for each, and atanh of each correlation."""

import numpy as np

from ..model import LatentEffects, LatentTerm, split_by_term

COMPLEX_STEP = 1e-100
#: Stands in for an infinite parameter: exp takes minus this to 0, and tanh takes it to 1.
INFINITE_COMPONENT = 1e3


@np.errstate(all="ignore")
def from_factor(latent: LatentEffects, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters at the coordinates `params`, and their Jacobian, which is 0 at
    infinity.
    """
    entries, axes = params[:, -latent.parameter_count :], np.eye(latent.parameter_count)[:, None]
    perturbed = entries + COMPLEX_STEP * 1j * axes
    values, perturbed_values = (_convert_entries(latent, array) for array in (params, perturbed))
    jacobian = np.moveaxis(perturbed_values.imag / COMPLEX_STEP, 0, -1)
    return values, np.where(np.isfinite(values)[..., None], jacobian, 0)


def _convert_entries(latent: LatentEffects, params: np.ndarray) -> np.ndarray:
    results = []
    for term, basis, entries in zip(
        latent.random_terms, latent.bases, split_by_term(latent.random_terms, params)
    ):
        root, (a, b) = _transform(basis, term.build_root(entries)), term.entries
        first, second = root[..., a, :], root[..., b, :]
        covariance, outer = (first * second).sum(axis=-1), first[..., None] * second[..., None, :]
        # By Lagrange's identity, which is exactly 0 at a correlation of 1 or -1.
        determinant = ((outer - outer.mT) ** 2).sum(axis=(-2, -1)) / 2
        atanh = np.arcsinh(covariance / np.sqrt(determinant))
        results.append(np.where(a == b, np.log(covariance) / 2, atanh))
    return np.concatenate(results, axis=-1)


def covariances(terms: tuple[LatentTerm, ...], params: np.ndarray) -> list[np.ndarray]:
    """Return each term's (..., q, q) covariance, from `params` that end in these parameters."""
    results = []
    for term, entries in zip(terms, split_by_term(terms, params)):
        sd, lower = np.exp(entries[..., : term.column_count]), term.fill_lower(np.tanh(entries))
        below, identity = np.tril(lower, -1), np.eye(lower.shape[-1])
        results.append(sd[..., None] * (below + below.mT + identity) * sd[..., None, :])
    return results


def compute_covariance_jacobians(
    terms: tuple[LatentTerm, ...], params: np.ndarray
) -> list[np.ndarray]:
    """Return the derivatives of `covariances`, with a first axis over all these parameters."""
    column_count = sum(array.entries.shape[1] for array in terms)
    steps = np.eye(column_count).reshape(column_count, *[1] * (params.ndim - 1), column_count)
    perturbed = params[..., -column_count:] + COMPLEX_STEP * 1j * steps
    return [array.imag / COMPLEX_STEP for array in covariances(terms, perturbed)]


def to_factor(latent: LatentEffects, params: np.ndarray) -> np.ndarray:
    """Return the coordinates of these parameters."""
    terms, entries = latent.random_terms, []
    for term, basis, covariance in zip(terms, latent.bases, covariances(terms, params)):
        inverse = np.linalg.inv(basis)
        entries.append(term.factorise(_transform(inverse, _transform(inverse, covariance).mT)))
    return np.concatenate(entries, axis=-1)


def _transform(basis: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return `basis @ matrix`, where a basis of one effect also applies to its lag."""
    return basis * matrix if basis.shape[-1] == 1 else basis @ matrix
