"""The digest of this package's source, taken before any other module of it is imported."""

import hashlib
import os
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent
#: For `warnings.warn`, so that a warning names the line of the user's that caused it.
PACKAGE_PREFIXES = (f"{_PACKAGE_DIRECTORY}{os.sep}",)


def hash_source() -> str:
    """Hash the source files as they are on disk now."""
    paths = sorted(_PACKAGE_DIRECTORY.rglob("*.py"))
    return hashlib.sha256(b"".join(map(Path.read_bytes, paths))).hexdigest()


IMPORTED_SOURCE_DIGEST = hash_source()
