"""A model and its arrays: families with links, designs and latent terms."""

from ._arrowhead import (
    Arrowhead,
    BlockDiagonal,
    Packed,
    Vectors,
    concatenate,
    contract,
    dot,
    inner,
    merge_axes,
)
from ._basis import compute_orthonormal_basis, compute_semidefinite_root, spans
from ._batch import (
    Array,
    BatchIndices,
    BatchMask,
    BatchScalars,
    Mask,
    Matrices,
    Params,
    PerRow,
    assign,
    choose,
    make_batch_contiguous,
    map_batch_blocks,
    run_for_loop,
    run_while_active,
    select_batch,
    set_shared_ndims,
)
from ._chain import Chain
from ._crossed import CrossedFactors
from ._data import FAR, ModelData, compute_slices
from ._designs import ONES, Coefficients, Constant, Dense, Design, Gram, index_lower_triangle
from ._inverse import IDLE_CURVATURE, Inverse
from ._large_factor import LargeFactor, PerLevel, sum_by_code
from ._latent import NO_LATENT_EFFECTS, LatentEffects
from ._latent_design import ByRow, add_all
from ._layout import Layout
from ._levels import DispersionLevel, EvaluatedLevel, Level, ProbabilityLevel
from ._model import Model, RowDerivatives, build_partial_derivative, differentiate
from ._normalization import check_normalization
from ._serial import SerialTerm
from ._terms import LatentTerm, find_confounded, split_by_term
from ._tolerances import (
    ZERO_DERIVATIVE_ATOL,
    ZERO_EIGENVALUE_ATOL,
    ZERO_MOVE_RTOL,
    compute_null_projector,
    is_diverging,
)

__all__ = [
    "FAR",
    "IDLE_CURVATURE",
    "NO_LATENT_EFFECTS",
    "ONES",
    "ZERO_DERIVATIVE_ATOL",
    "ZERO_EIGENVALUE_ATOL",
    "ZERO_MOVE_RTOL",
    "Array",
    "Arrowhead",
    "BatchIndices",
    "BatchMask",
    "BatchScalars",
    "BlockDiagonal",
    "ByRow",
    "Chain",
    "Coefficients",
    "Constant",
    "CrossedFactors",
    "Dense",
    "Design",
    "DispersionLevel",
    "EvaluatedLevel",
    "Gram",
    "Inverse",
    "LargeFactor",
    "LatentEffects",
    "LatentTerm",
    "Layout",
    "Level",
    "Mask",
    "Matrices",
    "Model",
    "ModelData",
    "Packed",
    "Params",
    "PerLevel",
    "PerRow",
    "ProbabilityLevel",
    "RowDerivatives",
    "SerialTerm",
    "Vectors",
    "add_all",
    "assign",
    "build_partial_derivative",
    "check_normalization",
    "choose",
    "compute_null_projector",
    "compute_orthonormal_basis",
    "compute_semidefinite_root",
    "compute_slices",
    "concatenate",
    "contract",
    "differentiate",
    "dot",
    "find_confounded",
    "index_lower_triangle",
    "inner",
    "is_diverging",
    "make_batch_contiguous",
    "map_batch_blocks",
    "merge_axes",
    "run_for_loop",
    "run_while_active",
    "select_batch",
    "set_shared_ndims",
    "spans",
    "split_by_term",
    "sum_by_code",
]
