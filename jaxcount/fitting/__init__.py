"""Fitting one response or many, and the results."""

from ._distribution import Distribution
from ._entry import fit, fit_arrays, fit_dataset, fit_many
from ._fit import Fit
from ._fits import Fits
from ._fitted_model import FittedModel
from ._grouped import as_components, reject_random_effects, with_dummies_if_needed
from ._jax import Maximum, loglik, sample, solve
from ._labels import build_ordered_index, convert_to_natural_scales, label_numbers, label_table
from ._options import FitOptions, split_options
from ._results import Results, refit
from ._simulator import Simulator, choose_seed, expand_observations
from ._smooths import run_term_test, span_terms
from ._specification import Specification, build_latent_terms
from ._summary import Summary, explain_missing_sandwich, format_p_value
from ._views import View, averaged, convert_to_variances
from ._warnings import ConvergenceWarning, SeparationWarning, report_failures

__all__ = [
    "ConvergenceWarning",
    "Distribution",
    "Fit",
    "FitOptions",
    "Fits",
    "FittedModel",
    "Maximum",
    "Results",
    "SeparationWarning",
    "Simulator",
    "Specification",
    "Summary",
    "View",
    "as_components",
    "averaged",
    "build_latent_terms",
    "build_ordered_index",
    "choose_seed",
    "convert_to_natural_scales",
    "convert_to_variances",
    "expand_observations",
    "explain_missing_sandwich",
    "fit",
    "fit_arrays",
    "fit_dataset",
    "fit_many",
    "format_p_value",
    "label_numbers",
    "label_table",
    "loglik",
    "refit",
    "reject_random_effects",
    "report_failures",
    "run_term_test",
    "sample",
    "solve",
    "span_terms",
    "split_options",
    "with_dummies_if_needed",
]
