"""Covariances, intervals, predictions and residuals: functions of a model and an estimate."""

from ._correction import (
    Correction,
    apply_pearson_dispersion,
    correct_for_dispersion,
    depends_on_rows,
    is_too_liberal,
)
from ._covariance import COVARIANCES, estimate, has_pearson_dispersion
from ._estimability import Estimability
from ._influence import cooks_distance, leverage
from ._intervals import (
    ShiftErrors,
    compute_delta_interval,
    compute_link_bounds,
    compute_simulated_interval,
    compute_value_and_slope,
    order_limits,
)
from ._level_errors import LevelErrors
from ._leverages import Satterthwaite, approximate_df, needs_cr2
from ._predicted import Predicted, snap_to_limits
from ._profile import compute_profile_curves, compute_profile_targets, find_profile_bounds
from ._residuals import (
    build_fitted_distribution,
    compute_pearson_statistic,
    compute_quantile_residuals,
    deviance,
    null_deviance,
    residuals,
)
from ._sandwich import Dependence, build_timeline
from ._shrinkage import PILOT_ALPHA, compute_adjusted_likelihoods, shrink
from ._strata import Strata, correct_for_groups
from ._variance import ByCoefficient, Errors, JointTest, Reference, Uncertainty
from ._variance_bounds import VarianceBounds, VarianceReference
from ._wald import (
    Columns,
    compute_critical_value,
    compute_wald_table,
    exponentiate_table,
    get_df_column,
)
from ._weighting import WEIGHT_KINDS, Weighting, sum_weighted

__all__ = [
    "COVARIANCES",
    "PILOT_ALPHA",
    "WEIGHT_KINDS",
    "ByCoefficient",
    "Columns",
    "Correction",
    "Dependence",
    "Errors",
    "Estimability",
    "JointTest",
    "LevelErrors",
    "Predicted",
    "Reference",
    "Satterthwaite",
    "ShiftErrors",
    "Strata",
    "Uncertainty",
    "VarianceBounds",
    "VarianceReference",
    "Weighting",
    "apply_pearson_dispersion",
    "approximate_df",
    "build_fitted_distribution",
    "build_timeline",
    "compute_adjusted_likelihoods",
    "compute_critical_value",
    "compute_delta_interval",
    "compute_link_bounds",
    "compute_pearson_statistic",
    "compute_profile_curves",
    "compute_profile_targets",
    "compute_quantile_residuals",
    "compute_simulated_interval",
    "compute_value_and_slope",
    "compute_wald_table",
    "cooks_distance",
    "correct_for_dispersion",
    "correct_for_groups",
    "depends_on_rows",
    "deviance",
    "estimate",
    "exponentiate_table",
    "find_profile_bounds",
    "get_df_column",
    "has_pearson_dispersion",
    "is_too_liberal",
    "leverage",
    "needs_cr2",
    "null_deviance",
    "order_limits",
    "residuals",
    "shrink",
    "snap_to_limits",
    "sum_weighted",
]
