"""Several large factors as one operator, whose normal equations are solved iteratively."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial

import jax
import numpy as np
import scipy
from jaxtyping import Int

from ._arrowhead import Arrowhead, Packed, Vectors
from ._batch import Array, PerRow, set_shared_ndims
from ._data import FAR, compute_slices
from ._large_factor import LargeFactor, PerLevel
from ._latent_design import Indexed
from ._terms import LatentTerm

_MAX_ITERATIONS = 10_000
# Of the residual's norm: for a projection, on which aliasing is judged, for the levels'
# derivatives in the coefficients, and for a Newton step, which the next one corrects.
_PROJECTION_RTOL, _DERIVATIVE_RTOL, _STEP_RTOL = 1e-13, 1e-7, 1e-3
# A smaller score, in standard errors, is rounding error.
_SCORE_ATOL = 1e-7


@set_shared_ndims(codes=2)
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CrossedFactors(LargeFactor):
    """A row has a level of each factor, and `codes` count through all their levels in turn."""

    codes: Int[np.ndarray, "... factors rows"]
    sizes: tuple[int, ...] = field(kw_only=True, metadata={"static": True})

    @property
    def factor_count(self) -> int:
        return len(self.sizes)

    @property
    def indicators(self) -> scipy.sparse.sparray:
        """The (rows, levels) design of one fit."""
        return self._design.matrices[0]

    def build_term(self) -> LatentTerm:
        return CrossedTerm(self.codes, self.size, np.ones((1, 1)), sizes=self.sizes)

    def gather(self, rows: np.ndarray) -> CrossedFactors:
        codes = np.take_along_axis(np.array(self.codes, ndmin=3), rows[:, None], axis=-1)
        return CrossedFactors(codes, self.size, sizes=self.sizes)

    def apply(self, effects: PerLevel) -> PerRow:
        return self._multiply(self._design.apply, effects)

    def transpose(self, values: PerRow) -> PerLevel:
        shape = *values.shape[:-1], self.codes.shape[-1]
        return self._multiply(self._design.transpose, np.broadcast_to(values, shape))

    def project(self, values: PerRow, weights: PerRow) -> PerLevel:
        weighted = values * weights
        atol = _PROJECTION_RTOL * np.sqrt(np.vecdot(weighted, values))
        return self.solve(weights, self.transpose(weighted), 0, atol)

    def lies_within(self, groups: Int[np.ndarray, "... rows"], weights: PerRow) -> np.ndarray:
        factors = (LargeFactor(codes, self.size) for codes in np.unstack(self.codes, axis=-2))
        return np.all([factor.lies_within(groups, weights) for factor in factors], axis=0)

    def add_effects(self, predictor: PerRow, effects: PerLevel) -> PerRow:
        shift = self.apply(np.nan_to_num(effects, posinf=FAR, neginf=-FAR))
        return np.where(np.abs(shift) >= FAR, np.sign(shift) * FAR, predictor + shift)

    def find_estimated(self, weights: PerRow) -> np.ndarray:
        """Which levels count as redundant is arbitrary, and only their number has a meaning."""
        is_estimated = super().find_estimated(weights)
        codes = np.broadcast_to(self.codes, (*is_estimated.shape[:-1], *self.codes.shape[-2:]))
        is_present = np.broadcast_to(weights > 0, (*is_estimated.shape[:-1], codes.shape[-1]))
        for index in np.ndindex(is_estimated.shape[:-1]):
            rows = codes[index][:, is_present[index]]
            for factor, factor_slice in list(enumerate(compute_slices(self.sizes)))[1:]:
                levels = factor_slice.start + np.flatnonzero(is_estimated[index][factor_slice])
                partitions = [_label_components(x, rows[factor])[levels] for x in rows[:factor]]
                is_estimated[index][levels[: _count_independent_sets(partitions)]] = False
        return is_estimated

    @np.errstate(all="ignore")
    def solve(
        self, weights: PerRow, right: PerLevel, rtol: float, atol: np.ndarray | float
    ) -> PerLevel:
        """Return a solution of Z' diag(`weights`) Z x = `right`, by conjugate gradients.

        The residual's norm is that of the Jacobi preconditioner. A level with no weight gets 0. If
        a direction has no positive curvature, the iteration stops with an ascent direction.
        """
        diagonal = np.abs(self.transpose(weights))
        preconditioner = np.where(diagonal > 0, 1 / diagonal, 0)
        residual, direction = right + 0 * diagonal, preconditioner * right
        solution, norm = np.zeros_like(residual), np.vecdot(residual, direction)
        target = np.maximum(rtol**2 * norm, np.square(atol))
        for iteration in range(_MAX_ITERATIONS):
            if not (is_active := norm > target).any():
                break
            product = self.transpose(weights * self.apply(direction))
            is_convex = (curvature := np.vecdot(direction, product)) > 0
            length = np.where(is_convex, norm / curvature, iteration == 0) * is_active
            solution += length[..., None] * direction
            residual = residual - length[..., None] * product
            previous, norm = norm, np.vecdot(residual, preconditioner * residual)
            norm = norm * (is_convex & is_active)
            direction = (
                preconditioner * residual + np.nan_to_num(norm / previous)[..., None] * direction
            )
        return np.where((norm <= target)[..., None], solution, np.nan)

    @cached_property
    def _design(self) -> Indexed:
        indices = np.moveaxis(np.array(self.codes, ndmin=3), -1, 0)
        return Indexed(indices, np.ones(1), self.size)

    def _multiply(self, product: Callable[[Array], Array], values: np.ndarray) -> np.ndarray:
        """Return `product`, which takes the batch last, of `values` with any leading axes."""
        shape = np.broadcast_shapes(values.shape[:-1], self.codes.shape[:-2])
        flat = np.broadcast_to(values, (*shape, values.shape[-1])).reshape(-1, values.shape[-1])
        result = product(flat.T)
        return result.T.reshape(*shape, len(result))


def _label_components(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the connected component of each node, in the graph with these edges."""
    shape = (1 + max(left.max(), right.max()),) * 2
    graph = scipy.sparse.coo_array((np.ones(len(left), bool), (left, right)), shape)
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1]


def _count_independent_sets(partitions: list[np.ndarray]) -> int:
    """Return the rank of the indicators of the sets in the two finest `partitions` of some levels.

    An earlier factor explains the sum of the levels that it connects, so that many are redundant.
    Three factors or more can have other redundancies, which go uncounted.
    """
    finest = sorted((np.unique_inverse(x).inverse_indices for x in partitions), key=np.max)[-2:]
    first, last = finest[0], finest[-1] + finest[0].max() + 1
    return int(last.max() - _label_components(first, last).max())


@set_shared_ndims(codes=2, columns=2)
@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, kw_only=True)
class CrossedTerm(LatentTerm):
    """The levels of `CrossedFactors`, under a flat prior."""

    sizes: tuple[int, ...] = field(metadata={"static": True})

    @cached_property
    def factors(self) -> CrossedFactors:
        return CrossedFactors(self.codes, self.group_count, sizes=self.sizes)


@jax.tree_util.register_static
@dataclass(frozen=True)
class MatrixFree(Arrowhead):
    """Z' W Z as one block that is never formed. It is stored as its diagonal, and then W."""

    row_count: int

    @property
    def size(self) -> int:
        return self.effect_count + self.row_count

    @property
    def diagonal(self) -> slice:
        return slice(self.effect_count)

    def locate_row(self, row: int) -> int:
        return row and self.size

    def transpose(self, matrix: Packed) -> Packed:
        return matrix


class CrossedDesign:
    """What `LatentDesign` is to an arrowhead pattern, for the mean's crossed factors alone."""

    parts, part_pairs = (0,), ((0, 0),)

    def __init__(self, factors: CrossedFactors) -> None:
        self.factors = factors

    def apply(self, effects: Vectors) -> dict[int, Array]:
        return {0: self.factors.apply(effects.T).T}

    def transpose(self, values: dict[int, Array]) -> Vectors:
        return self.factors.transpose(values[0].T).T

    def compute_gram(self, weights: dict[tuple[int, int], Array]) -> Packed:
        return np.concatenate([self.transpose({0: weights[0, 0]}), weights[0, 0]])


class IterativeInverse:
    """A generalised inverse of a `MatrixFree` matrix."""

    def __init__(self, factors: CrossedFactors, matrix: Packed) -> None:
        self.factors, (self.diagonal, weights) = factors, np.split(matrix, [factors.size])
        self.weights = np.ascontiguousarray(weights.T)

    def __matmul__(self, vectors: Vectors) -> Vectors:
        """Solve for one step, or for a stack of derivatives."""
        solve = partial(self.factors.solve, self.weights, atol=_SCORE_ATOL)
        if vectors.ndim == 2:
            return solve(vectors.T, _STEP_RTOL).T
        factors, right = self.factors, np.moveaxis(vectors, -1, 0)
        solutions, products = np.zeros((2, *right.shape))
        for j, column in enumerate(np.unstack(right, axis=1)):
            solutions[:, j] = solve(column, _DERIVATIVE_RTOL)
            products[:, j] = factors.transpose(self.weights * factors.apply(solutions[:, j]))
        # The best solutions within the span of these leave the information only a squared error.
        inverse = np.linalg.pinv(np.nan_to_num(solutions @ products.mT), hermitian=True, rtol=1e-10)
        return np.moveaxis(
            solutions + (right - products) @ solutions.mT @ inverse @ solutions, 0, -1
        )

    def select_entries(self) -> Vectors:
        """Return each level's variance if all the others were known, which is a lower bound."""
        return 1 / self.diagonal
