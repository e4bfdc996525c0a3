"""Count regression on JAX: exact standard errors, and thousands of bootstrap refits at once."""

from . import _source, datasets, families  # noqa: F401 (the source is hashed before it is imported)
from .fitting import (
    ConvergenceWarning,
    Distribution,
    Fit,
    Fits,
    Maximum,
    SeparationWarning,
    fit,
    fit_arrays,
    fit_many,
    loglik,
    sample,
    solve,
)
from .resampling import (
    Bootstrap,
    Test,
    Tests,
    bootstrap,
    compare,
    dispersion_test,
    gof,
    lrtest,
    wald,
)
from .solver import Status

# The upper layers are imported on first use, which spares a short script their time.
lazy from . import plot as plot
lazy from .checks import Checks, check_fit
lazy from .reporting import Means, anova, effects, means, tabulate
lazy from .storage import LoadedFit, load_fit, save_fit
lazy from .studies import Batch, Method, SampleSize, Scenario, Study, power, sample_size, study

__version__ = "0.3.0"
__all__ = [
    "Batch",
    "Bootstrap",
    "Checks",
    "ConvergenceWarning",
    "Distribution",
    "Fit",
    "Fits",
    "LoadedFit",
    "Maximum",
    "Means",
    "Method",
    "SampleSize",
    "Scenario",
    "SeparationWarning",
    "Status",
    "Study",
    "Test",
    "Tests",
    "anova",
    "bootstrap",
    "check_fit",
    "compare",
    "datasets",
    "dispersion_test",
    "effects",
    "families",
    "fit",
    "fit_arrays",
    "fit_many",
    "gof",
    "load_fit",
    "loglik",
    "lrtest",
    "means",
    "power",
    "sample",
    "sample_size",
    "save_fit",
    "solve",
    "study",
    "tabulate",
    "wald",
]
