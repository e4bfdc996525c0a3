"""Which models can have penalised smooths, and the degrees of freedom and test of each."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..design import Dataset, Smooth
from ..inference import Columns
from ._labels import build_ordered_index, label_table
from ._results import Results
from ._specification import Specification

# A test's rank is rounded up from a larger fraction, as Wood (2013) advises.
_MAX_DROPPED_DF = 0.05


def reject_smooths(data: Dataset, option: str) -> None:
    if data.smooths:
        raise ValueError(
            f"{data.smooths[0].name} is fitted by REML with Bayesian errors, and does not go with "
            f"{option}. Leave that out, or use an unpenalised spline such as ns(x, 4)."
        )


def check_smooths(spec: Specification, data: Dataset) -> None:
    """Refuse the options that take no account of a penalty."""
    conflicts = {
        f"estimator={spec.estimator!r}": spec.estimator != "ml",
        "robust or expected-information errors": spec.cov != "hessian",
        "a quasi family's precision weights": spec.family.quasi and spec.weight_kind == "precision",
    }
    for option in filter(conflicts.get, conflicts):
        reject_smooths(data, option)


def tabulate_smooths(results: Results) -> pd.DataFrame:
    if not (smooths := results.data.smooths):
        raise ValueError("The model has no penalised smooth, such as s(x).")
    rows = [
        {"edf": _get_edf(results, smooth).sum(axis=-1)}
        | run_term_test(results, _build_contrasts(results, smooth), [*smooth.indices])
        for smooth in smooths
    ]
    columns = {name: np.stack([row[name] for row in rows], axis=-1) for name in rows[0]}
    index = build_ordered_index(
        [(smooth.part, smooth.name) for smooth in smooths], ["part", "term"]
    )
    return label_table(results, columns, index)


def span_terms(results: Results, columns: list[int], within: Sequence[int] = ()) -> np.ndarray:
    """Return the gradients that test whole terms, as `Estimability.span_estimable` does."""
    smooths = [smooth for smooth in results.data.smooths if {*smooth.indices} <= {*columns}]
    others = [j for j in columns if not any(j in smooth.indices for smooth in smooths)]
    gradients = [results.estimability.span_estimable(others, within)]
    return np.concatenate(gradients + [_build_contrasts(results, x) for x in smooths], axis=-2)


def run_term_test(results: Results, gradients: np.ndarray, columns: list[int]) -> Columns:
    """Return the Wald test that these functions are 0, or NaN if any of `columns` is infinite."""
    estimates = results.estimates
    values = np.matvec(gradients, np.nan_to_num(estimates.finite))
    test = results.uncertainty.run_wald_test(gradients, values)
    is_finite = (np.isfinite(estimates.params) | estimates.aliased)[..., columns].all(axis=-1)
    fields = {"statistic": test.statistic, "df": test.tested, "df_resid": test.df}
    fields["p_value"] = test.p_value
    masked = {name: np.where(is_finite, x, np.nan) for name, x in fields.items() if x is not None}
    return masked | {"df": test.tested}


def _get_edf(results: Results, smooth: Smooth) -> np.ndarray:
    estimates = results.estimates
    return (~estimates.aliased - estimates.shrinkage)[..., smooth.indices]


def _build_contrasts(results: Results, smooth: Smooth) -> np.ndarray:
    """Return the principal components of the curve at the fitted rows, as gradients.

    The penalty leaves the others with almost no variance, so they are rows of zeros (Wood, 2013).
    """
    regression, indices = results.regression, np.array(smooth.indices)
    part = results.family.parts.index(smooth.part)
    columns = regression.matrices[part][..., indices - regression.slices[part].start]
    root = np.linalg.qr(columns * np.sqrt(regression.weights)[..., None], mode="r")
    root = np.eye(len(indices), root.shape[-2]) @ root  # square, even with fewer rows than columns
    selection = np.eye(len(results.labels))[indices]
    covariance = np.nan_to_num(results.covariance.of_functions(selection))
    axes = np.linalg.eigh(root @ covariance @ root.mT)[1][..., ::-1]
    # With F as the matrix whose trace is the edf, the rank is the trace of 2 F - F F.
    variances, edf = np.diagonal(covariance, axis1=-2, axis2=-1), _get_edf(results, smooth)
    is_estimated = ~results.estimates.aliased[..., indices]
    precisions = (is_estimated - edf) / np.where(variances > 0, variances, np.inf)
    rank = is_estimated.sum(axis=-1) - np.vecdot(precisions, np.matvec(covariance**2, precisions))
    count = np.maximum(np.ceil(rank - _MAX_DROPPED_DF), 1)
    is_kept = np.arange(axes.shape[-1]) < count[..., None]
    return is_kept[..., None] * axes.mT @ root @ selection
