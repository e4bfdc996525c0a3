"""Special functions and samplers in JAX. Nothing here knows about regression."""

from ._beta import compute_beta_tails, compute_saddlepoint_cdf
from ._elementary import expm1, log, log1p, log1p_over, log_logistic, logistic, reciprocal
from ._log_pmf import (
    log_factorial,
    log_poisson_peak,
    negative_binomial_log_pmf,
    negative_binomial_mean_term,
    poisson_log_pmf,
)
from ._namespace import allocate_aligned, namespace
from ._random import Stream
from ._samplers import (
    MASS_TOLERANCE,
    MAX_TERM_COUNT,
    Recurrence,
    sample_by_inversion,
    sample_log_concave,
    sample_log_gamma,
    sample_poisson,
)
from ._summation import NODE_COUNT, build_sum_nodes, subtract_logs, sum_log_tails
from ._tables import WIDEST_TABLE, AliasTables

__all__ = [
    "MASS_TOLERANCE",
    "MAX_TERM_COUNT",
    "NODE_COUNT",
    "WIDEST_TABLE",
    "AliasTables",
    "Recurrence",
    "Stream",
    "allocate_aligned",
    "build_sum_nodes",
    "compute_beta_tails",
    "compute_saddlepoint_cdf",
    "expm1",
    "log",
    "log1p",
    "log1p_over",
    "log_factorial",
    "log_logistic",
    "log_poisson_peak",
    "logistic",
    "namespace",
    "negative_binomial_log_pmf",
    "negative_binomial_mean_term",
    "poisson_log_pmf",
    "reciprocal",
    "sample_by_inversion",
    "sample_log_concave",
    "sample_log_gamma",
    "sample_poisson",
    "subtract_logs",
    "sum_log_tails",
]
