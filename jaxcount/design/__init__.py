"""Frames, formulas and arrays to checked NumPy arrays."""

from ._absorbed import AbsorbedFactor
from ._alignment import check_response_labels
from ._build import from_arrays, from_formulas
from ._crossed import AbsorbedFactors
from ._dataset import Dataset, Origin
from ._design import Design
from ._encoder import Encoder
from ._expressions import Expression
from ._factors import encode_series_option
from ._formula import Formula, parse_response, revise_formula, split_sides
from ._frames import as_column, as_frame, get_column, is_table, match_column
from ._functions import FUNCTION_NAMES
from ._groups import Groups, RandomDesign, SerialGroups
from ._limits import check_design_size, check_levels, check_size, is_design_allowed
from ._numbers import as_numbers
from ._random import RandomEncoder
from ._random_formula import parse_parts
from ._replicates import ReplicateCache, from_replicates
from ._rows import describe_rows, reject_rows
from ._single_precision import LinearRelations
from ._smooths import Smooth
from ._sparse import SparseResponses

__all__ = [
    "FUNCTION_NAMES",
    "AbsorbedFactor",
    "AbsorbedFactors",
    "Dataset",
    "Design",
    "Encoder",
    "Expression",
    "Formula",
    "Groups",
    "LinearRelations",
    "Origin",
    "RandomDesign",
    "RandomEncoder",
    "ReplicateCache",
    "SerialGroups",
    "Smooth",
    "SparseResponses",
    "as_column",
    "as_frame",
    "as_numbers",
    "check_design_size",
    "check_levels",
    "check_response_labels",
    "check_size",
    "describe_rows",
    "encode_series_option",
    "from_arrays",
    "from_formulas",
    "from_replicates",
    "get_column",
    "is_design_allowed",
    "is_table",
    "match_column",
    "parse_parts",
    "parse_response",
    "reject_rows",
    "revise_formula",
    "split_sides",
]
