"""The two warnings, each given once for a call."""

import warnings

import numpy as np
import pandas as pd

from .._source import PACKAGE_PREFIXES

_MOST_NAMED = 20


class SeparationWarning(UserWarning):
    """Some estimates of a single fit are infinite, as for a level whose counts are all 0.

    The fit's status is `separated`. Test by `lrtest` or profiles, or fit with `estimator="firth"`.
    """


class ConvergenceWarning(UserWarning):
    """Some fits found no maximum. They are kept, with the status `failed` and NaN for estimates."""


def report_failures(failed: int | np.integer, total: int, noun: str) -> None:
    if failed:
        warnings.warn(
            f"{failed} of {total} {noun} failed to reach a maximum. They are kept, with the status "
            "'failed' and NaN estimates.",
            ConvergenceWarning,
            skip_file_prefixes=PACKAGE_PREFIXES,
        )


def report_separation(terms: pd.MultiIndex) -> None:
    names = ", ".join(f"{term} ({part})" for part, term in terms[:_MOST_NAMED])
    if len(terms) > _MOST_NAMED:
        names += f" and {len(terms) - _MOST_NAMED:,} more"
    warnings.warn(
        f"The data are separated: there is no finite estimate for {names}. The other estimates, "
        "the log-likelihood and the predictions hold. For these terms use lrtest() or "
        "confint(method='profile'), or pool the levels concerned.",
        SeparationWarning,
        skip_file_prefixes=PACKAGE_PREFIXES,
    )
