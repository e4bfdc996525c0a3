"""Saved fits: files that hold what predictions need, without the data. See docs/saving.md."""

from ._file import load_fit, save_fit
from ._loaded import LoadedFit

__all__ = ["LoadedFit", "load_fit", "save_fit"]
