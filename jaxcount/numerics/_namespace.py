"""Where NumPy on the host meets JAX."""

from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from numpy.typing import DTypeLike

_ALIGNMENT = 64


def namespace(*arrays: object) -> ModuleType:
    """`jax.numpy` if any of the arrays is being traced, and otherwise `numpy`."""
    for array in arrays:
        if isinstance(array, Tracer):
            return jnp
    return np


def allocate_aligned(size: int, dtype: DTypeLike) -> np.ndarray:
    """XLA's CPU client reads an aligned array in place, and would copy any other."""
    length = size * np.dtype(dtype).itemsize
    raw = np.empty(length + _ALIGNMENT, np.uint8)
    return raw[-raw.ctypes.data % _ALIGNMENT :][:length].view(dtype)
