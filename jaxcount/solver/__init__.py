"""From a batch of objectives to their highest maxima, on the host or in one executable."""

from . import _pure as pure
from ._collapse import add_survival_counts, find_distinct_rows
from ._lbfgs import solve_by_lbfgs
from ._line_search import solve_with_line_search
from ._local_maxima import Steepness, is_concave_in_mean
from ._mixed import compute_entry_scales
from ._newton import StepStrategy, maximise
from ._problem import Estimator, Problem, build_problem
from ._resident import Padding, Resident
from ._solution import Solution, Status
from ._solve import fix_smoothness, solve, solve_constrained
from ._start import compute_start_values, project, project_predictors
from ._traced import amortises_tracing, choose_padding

__all__ = [
    "Estimator",
    "Padding",
    "Problem",
    "Resident",
    "Solution",
    "Status",
    "Steepness",
    "StepStrategy",
    "add_survival_counts",
    "amortises_tracing",
    "build_problem",
    "choose_padding",
    "compute_entry_scales",
    "compute_start_values",
    "find_distinct_rows",
    "fix_smoothness",
    "is_concave_in_mean",
    "maximise",
    "project",
    "project_predictors",
    "pure",
    "solve",
    "solve_by_lbfgs",
    "solve_constrained",
    "solve_with_line_search",
]
