"""The bootstrap, goodness of fit, and comparisons of models."""

from ._bootstrap import Bootstrap, bootstrap
from ._catalog import STATISTICS, Catalog
from ._classical import compare, dispersion_test
from ._gof import gof, run_checks
from ._lrtest import lrtest
from ._nesting import check_same_rows, find_nesting
from ._refit_summaries import summarize_refits
from ._residual_statistics import LINEAR_PREDICTOR
from ._simulation import Simulation
from ._test import Test, get_simulated
from ._tests import Tests
from ._wald import wald

__all__ = [
    "LINEAR_PREDICTOR",
    "STATISTICS",
    "Bootstrap",
    "Catalog",
    "Simulation",
    "Test",
    "Tests",
    "bootstrap",
    "check_same_rows",
    "compare",
    "dispersion_test",
    "find_nesting",
    "get_simulated",
    "gof",
    "lrtest",
    "run_checks",
    "summarize_refits",
    "wald",
]
