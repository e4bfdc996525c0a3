"""Keys that name a thing by its content, alike in every process and on every machine."""

import hashlib
import json
from collections.abc import Mapping
from numbers import Real
from typing import Any

import jax
import numpy as np

from ..families import Family


def compute_key(*content: Any) -> str:
    """Sixteen hexadecimal digits. Checkpoints hold them, and seeds are made from them."""
    return hashlib.sha256(json.dumps(_canonicalize(content), sort_keys=True).encode()).hexdigest()[
        :16
    ]


def compute_seed(*content: Any) -> int:
    return int(compute_key(*content), 16)


def _canonicalize(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Real):
        # Twelve digits, so that 1 and 1.0 are one setting, and so are 0.3 and 3 * 0.1.
        return f"{float(value) + 0.0:.12g}"
    if isinstance(value, Mapping):
        return {str(name): _canonicalize(item) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_canonicalize(item) for item in value]
    if isinstance(value, Family):
        return _canonicalize([value.name, *jax.tree.leaves(value)])
    if callable(value):
        return "function"  # what it computes is checked by its fingerprint and by rerunning it
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return array.astype(str).tolist()
    # Single precision hides the last digits, in which machines' exp and log differ.
    with np.errstate(over="ignore"):
        return hashlib.sha256(array.astype("<f4").tobytes()).hexdigest()
