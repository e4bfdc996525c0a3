"""A latent term: effects that are not coordinates, but are integrated or maximised out.

| Feature | Design | Prior | Treatment |
|---|---|---|---|
| random effects | indexed | normal, independent or AR(1) | integrate |
| large factor | indexed | flat | maximise, or under REML integrate |
| REML | the mean's dense design | flat | integrate |
"""

from dataclasses import dataclass, field, replace

import jax
import numpy as np
from jaxtyping import Float, Int

from ..numerics import namespace
from ._basis import compute_orthonormal_basis, compute_semidefinite_root
from ._batch import Array, PerRow, set_shared_ndims
from ._data import compute_slices
from ._tolerances import ZERO_EIGENVALUE_ATOL, compute_null_projector


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
@set_shared_ndims(columns=2)
class LatentTerm:
    """Each of `group_count` groups has a vector of effects, which multiplies `columns`."""

    codes: Int[Array, "... rows"]
    group_count: int = field(metadata={"static": True})
    columns: Float[Array, "... #rows q"]
    #: The row and column of each free entry of the prior covariance's Cholesky factor, diagonal
    #: first. With none, the prior is flat.
    free_entries: tuple[tuple[int, int], ...] = field(default=(), metadata={"static": True})
    #: The index of the distributional parameter whose predictor the effects enter.
    part: int = field(default=0, metadata={"static": True})

    @property
    def column_count(self) -> int:
        return self.columns.shape[-1]

    @property
    def entries(self) -> Int[np.ndarray, "2 _"]:
        return np.array(self.free_entries, int).reshape(-1, 2).T

    @property
    def is_scalar(self) -> bool:
        """Whether each group has one effect, which is independent of the others'."""
        return self.column_count == 1

    @property
    def is_scale(self) -> list[bool]:
        """For each coordinate, whether it scales a column of the root, and so starts above 0."""
        return [a == b for a, b in self.free_entries]

    @property
    def root_columns(self) -> np.ndarray:
        """The column of the root that each coordinate is in."""
        return self.entries[1]

    @property
    def independent_codes(self) -> Int[np.ndarray, "... groups"]:
        """For each group, its group in `independent_term`."""
        return np.arange(self.group_count)

    @property
    def independent_term(self) -> LatentTerm:
        """The term whose groups are the sets of these that are independent of each other."""
        return self

    @property
    def blocks(self) -> list[slice]:
        """The sets of effects that are correlated with each other."""
        first_indices = self.fill_lower(np.ones(len(self.free_entries))).argmax(axis=1)
        return compute_slices(np.unique_counts(first_indices).counts.tolist())

    def is_within(self, other: LatentTerm) -> bool:
        """Return whether each of these groups lies in one group of `other`."""
        codes = self.codes * other.group_count + other.codes, self.codes
        pair_count, count = (np.count_nonzero(np.diff(np.sort(x)), axis=-1) for x in codes)
        return bool(np.all(pair_count == count))

    def fill_lower(self, values: Float[Array, "... entries"]) -> Float[Array, "... q q"]:
        """Return lower triangular matrices with `values` as their free entries."""
        if len(self.free_entries) == 1:
            return values[..., None]
        indices = np.full((1 + self.entries.max(),) * 2, -1)
        indices[*self.entries] = np.arange(len(self.free_entries))
        return namespace(values).where(indices >= 0, values[..., indices], 0)

    def build_root(self, entries: Float[Array, "... entries"]) -> Float[Array, "... q q"]:
        """Return a root of the covariance at the coordinates `entries`."""
        return self.fill_lower(entries)

    def factorise(self, covariance: np.ndarray) -> Float[np.ndarray, "... entries"]:
        """Return the coordinates that `build_root` takes to a root of `covariance`."""
        return compute_semidefinite_root(covariance)[..., *self.entries]

    def build_factor(self, entries: Array, constant: float) -> Array:
        """Return this term's block of F, or `constant` if that depends on no coordinate."""
        return self.fill_lower(entries)

    def change_basis(self, basis: np.ndarray) -> LatentTerm:
        return replace(self, columns=self.columns @ basis)

    def list_entries(self, indices: Int[Array, "q groups"]) -> list[tuple[Array, Array]]:
        """Return the (rows, batch) index and value of each of a row's entries in the design."""
        xp = namespace(self.codes, self.columns)
        return [
            (indices[j][xp.atleast_2d(self.codes).T], xp.atleast_2d(self.columns[..., j]).T)
            for j in range(self.column_count)
        ]

    def renumber(self, codes: Int[np.ndarray, "batch rows"]) -> LatentTerm:
        """Return this term with other `codes`, whose groups are copies of these, in order."""
        return replace(self, codes=codes, group_count=int(codes.max()) + 1)

    def correlate(
        self, noise: Float[np.ndarray, "q batch groups"], covariance: np.ndarray
    ) -> np.ndarray:
        """Return standard normal `noise`, transformed to draws of the effects."""
        root = np.array(compute_semidefinite_root(covariance), ndmin=3).transpose(2, 1, 0)
        # No matrix product, which would round differently in another batch.
        return (root[..., None] * noise[:, None]).sum(axis=0)

    def compute_basis(self, weights: PerRow) -> Float[np.ndarray, "... q q"]:
        """Return the basis that makes each of the `blocks` of columns orthonormal."""
        batch_shape = np.broadcast_shapes(self.columns.shape[:-2], weights.shape[:-1])
        basis = np.zeros((*batch_shape, self.column_count, self.column_count))
        for block in self.blocks:
            basis[..., block, block] = compute_orthonormal_basis(self.columns[..., block], weights)
        return basis


def split_by_term(terms: tuple[LatentTerm, ...], values: Array) -> list[Array]:
    """Return each term's entries of a parameter vector that ends in them."""
    counts = [len(term.free_entries) for term in terms]
    entries = values[..., values.shape[-1] - sum(counts) :]
    return [entries[..., columns] for columns in compute_slices(counts)]


def find_confounded(terms: tuple[LatentTerm, ...], weights: PerRow) -> np.ndarray:
    """Return whether each term has a variance or covariance that the data cannot identify.

    Each parameter adds a matrix to the covariance of the rows' predictors. They are identified if
    those matrices are linearly independent, which their Gram matrix shows.
    """
    columns = [t.columns @ t.compute_basis(weights) * np.sqrt(weights)[:, None] for t in terms]

    def compute_block(i: int, j: int) -> np.ndarray:
        """Return tr(V V') for each matrix V of term i and V' of term j."""
        left, right = terms[i], terms[j]
        cells = np.unique(left.codes * right.group_count + right.codes, return_inverse=True)[1]
        sums = np.array([[np.bincount(cells, x * z) for z in columns[j].T] for x in columns[i].T])
        products = np.tensordot(sums, sums, (2, 2))
        (a, b), (c, d) = left.entries[:, :, None], right.entries
        return (products[a, c, b, d] + products[a, d, b, c]) * (left.part == right.part)

    indices = range(len(terms))
    gram = np.block([[compute_block(i, j) for j in indices] for i in indices])
    # An entry whose matrix is only rounding error must not be scaled up.
    scale = np.sqrt(np.maximum(np.diag(gram), ZERO_EIGENVALUE_ATOL * np.diag(gram).max()))
    null = compute_null_projector((gram / np.outer(scale, scale) / len(gram) ** 2)[None])[0]
    return np.array([loadings.max() > 1e-6 for loadings in split_by_term(terms, np.diag(null))])
