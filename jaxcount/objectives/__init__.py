"""What Newton's method maximises: the likelihood, and the objectives that wrap it."""

from ._approximate import LooseModes, SinglePrecision, convert_to_float32
from ._firth import Firth
from ._histogram import HistogramLikelihood, SurvivalCounts
from ._joint import LIMIT_DERIVATIVE_ATOL, Joint
from ._laplace import Expansion
from ._likelihood import Evaluation, Likelihood, Objective, sum_over_rows
from ._marginal import Marginal, ModeStarts, eliminate_levels
from ._modes import find_mode
from ._penalised import Penalised, Penalty
from ._quadrature import count_nodes
from ._restricted import Restricted
from ._row_loop import build_row_loops

__all__ = [
    "LIMIT_DERIVATIVE_ATOL",
    "Evaluation",
    "Expansion",
    "Firth",
    "HistogramLikelihood",
    "Joint",
    "Likelihood",
    "LooseModes",
    "Marginal",
    "ModeStarts",
    "Objective",
    "Penalised",
    "Penalty",
    "Restricted",
    "SinglePrecision",
    "SurvivalCounts",
    "build_row_loops",
    "convert_to_float32",
    "count_nodes",
    "eliminate_levels",
    "find_mode",
    "sum_over_rows",
]
