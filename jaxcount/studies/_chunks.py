"""Outcomes to the bytes of a checkpoint's chunk, and back."""

import json
from io import BytesIO
from typing import Any
from zipfile import ZipFile

import numpy as np

from ..inference import VarianceReference
from ._manifest import Analysis
from ._migration import migrate_chunk
from ._outcomes import FIELDS, Outcomes

_STORED_FIELDS = (*FIELDS, "level", *VarianceReference._fields)


def pack(outcomes: Outcomes) -> bytes:
    targets = outcomes.targets
    contents = {
        "targets": [[*label, list(fields)] for label, fields in targets.items()],
        "errors": list(outcomes.errors.items()),
    }
    arrays: dict[str, Any] = {"status": outcomes.status, "contents": json.dumps(contents).encode()}
    for name in _STORED_FIELDS:
        if columns := [fields[name] for fields in targets.values() if name in fields]:
            arrays[name] = np.column_stack(columns)
    archive = BytesIO()
    np.savez(archive, allow_pickle=False, **arrays)
    return archive.getvalue()


def unpack(content: bytes, first: int, analysis: Analysis) -> Outcomes | None:
    """`None` if the bytes are damaged."""
    try:
        arrays = _read_arrays(content)
    except Exception:  # a damaged archive can raise nearly anything
        return None
    if "contents" not in arrays:
        return migrate_chunk(arrays, first, analysis)
    contents = json.loads(arrays["contents"].item())
    columns = {name: iter(arrays[name].T) for name in _STORED_FIELDS if name in arrays}
    targets = {
        (part, term): {name: next(columns[name]) for name in names}
        for part, term, names in contents["targets"]
    }
    return Outcomes(first, arrays["status"], targets, dict(contents["errors"]))


def _read_arrays(content: bytes) -> dict[str, np.ndarray]:
    with ZipFile(BytesIO(content)) as archive:
        # Reading an entry whole checks its CRC. Nothing guards the list of entries
        # but its length, which stands 12 bytes from the end.
        entries = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
    if "status" not in entries or len(entries) != int.from_bytes(content[-12:-10], "little"):
        raise ValueError("Some arrays are missing.")
    return {name: np.load(BytesIO(values), allow_pickle=False) for name, values in entries.items()}
