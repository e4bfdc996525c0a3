"""Every check of a fit from one set of refits, with advice and a figure."""

from ._check_fit import Checks, check_fit

__all__ = ["Checks", "check_fit"]
