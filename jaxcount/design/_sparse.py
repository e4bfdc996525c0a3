"""A batch of responses that stays sparse, and is made dense a few responses at a time."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import scipy

from ._limits import check_size, check_sparse_size

if TYPE_CHECKING:  # a dataclass would resolve a lazy import, and scipy.sparse is slow to load
    from scipy.sparse import csr_array


@dataclass(frozen=True, eq=False)
class SparseResponses:
    """Stands in for a (B, n) array: `responses[i]` and `responses[i:j]` are dense."""

    matrix: csr_array
    ndim = 2

    @classmethod
    def read(cls, responses: Any) -> Self:
        """A private copy of a SciPy matrix or array, in its own dtype."""
        if responses.dtype.kind not in "biuf":
            raise TypeError(f"Expected real numbers in the responses, not {responses.dtype}.")
        count, rows = responses.shape
        check_sparse_size(count, rows, responses.nnz)
        return cls(scipy.sparse.csr_array(responses.tocsr(copy=True)))

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, batch_indices: Any) -> np.ndarray:
        if isinstance(batch_indices, int | np.integer):
            return self[batch_indices : batch_indices + 1][0]
        subset = self.matrix[batch_indices]
        check_size("the sparse responses, made dense,", subset.shape[0] * subset.shape[1])
        return subset.astype(float).toarray()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self[:]

    def select_rows(self, kept: np.ndarray) -> SparseResponses:
        return self if kept.all() else SparseResponses(self.matrix[:, np.flatnonzero(kept)])

    def find_unusable_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the missing and of the infinite values, as far as the first response that has
        any, which is the one that an error names."""
        masks = []
        for test in (np.isnan, np.isinf):
            stored = np.flatnonzero(test(self.matrix.data))[:1]
            count = np.searchsorted(self.matrix.indptr, stored, "right").max(initial=1)
            masks.append(np.zeros((count, self.shape[1]), bool))
            masks[-1][-1] = test(self[count - 1])
        return masks[0], masks[1]
