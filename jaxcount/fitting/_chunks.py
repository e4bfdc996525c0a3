"""Dividing a batch of responses into chunks that fit in memory."""

from ..design import Dataset
from ..runtime import get_chunk_size, share


def split_into_chunks(data: Dataset) -> list[range]:
    matrices = (design.matrix for design in data.designs.values())
    own_products = sum(matrix.shape[2] ** 2 for matrix in matrices if matrix.ndim == 3)
    return share(len(data.response), get_chunk_size(len(data.index), own_products))
