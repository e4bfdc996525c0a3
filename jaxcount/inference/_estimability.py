"""Which functions of the coefficients the data determine.

The data leave a direction of the coefficients open if no row's likelihood changes along it: an
aliased column gives one, and so do the rows that remain after separation. A function is estimable
if it is constant along those directions, or runs to one limit on every way to the supremum.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from ..engine import Fitted, Regression
from ..families import LINKS
from ..model import (
    FAR,
    ZERO_DERIVATIVE_ATOL,
    ZERO_EIGENVALUE_ATOL,
    LargeFactor,
    Model,
    ModelData,
    compute_null_projector,
    compute_orthonormal_basis,
)
from ..objectives import Likelihood
from ..solver import Status
from ._predicted import Predicted

# Relative to the terms that sum to it, a smaller move along an aliased direction is rounding.
_ALIASED_ROUNDING = 1e-9
# The same for a direction of separation, which comes from an eigenvector and is less exact.
_OPEN_ROUNDING = 1e-7
# With a large factor the solver stops on the way to a limit, where derivatives are below this.
_NEAR_LIMIT = 1e-7


class _Opening(NamedTuple):
    """The directions that separation leaves open in one part of one fit."""

    basis: np.ndarray  # (p, p): makes the design orthonormal
    null: np.ndarray  # (p, d): the open directions, orthonormal in that basis
    sides: np.ndarray  # (n,): +-1 where the likelihood drives a fitted row to a limit, else 0
    driven: np.ndarray  # (m, d): the moves of those rows, each with the sign of its limit
    #: (levels, p): a large factor's effects follow the coefficients and hold these rows still.
    centres: np.ndarray
    #: (levels,): those with rows at both limits and none between. The threshold of each lies
    #: between its innermost low and high rows, which are the (2, levels, p) `anchors`.
    is_split: np.ndarray
    anchors: np.ndarray
    heading: np.ndarray  # (d,): how far the estimates have gone along the directions

    def centre_rows(
        self, matrix: np.ndarray, factor: LargeFactor, predictor: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return rows less their level's centre, and `predictor` at a limit in split levels."""
        centres = factor.apply(self.centres.T).T
        if not self.is_split.any():
            return matrix - centres, predictor
        is_split, anchors = (
            self.is_split[factor.codes],
            self.anchors[1 * (predictor > 0), factor.codes],
        )
        centres = np.where(is_split[:, None], anchors, centres)
        return matrix - centres, np.where(is_split, np.copysign(FAR, predictor), predictor)

    def moves(self, functions: np.ndarray) -> np.ndarray:
        """How each of (m, p) linear functions moves along the directions, with rounding as 0."""
        working = functions @ self.basis
        moves, size = working @ self.null, np.linalg.norm(working, axis=1, keepdims=True)
        return np.where(np.abs(moves) > _OPEN_ROUNDING * size, moves, 0)


class Estimability:
    """The one check behind predictions, intervals, effects and tests, for a fit or a batch."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self._kept: dict[int, _Opening] = {}
        estimates = fitted.estimates
        failed = np.asarray(estimates.status == Status.failed)[..., None]
        #: (..., k): the coefficients that are infinite, or that separation leaves undetermined.
        self.endless = ~np.isfinite(estimates.params) & ~estimates.aliased & ~failed

    def describe(self) -> dict[str, Any]:
        """Return all that a single fit needs from its rows to check new ones, for `restore`."""
        openings = {}
        for part, columns in enumerate(self.fitted.regression.slices):
            for _, opening in self._iterate_openings(part, np.array(self.endless[columns].any())):
                # Only the distinct directions matter, which also hides the rows that gave them.
                norms = np.linalg.norm(opening.driven, axis=1, keepdims=True)
                directions = (opening.driven / np.where(norms > 0, norms, 1)).round(12)
                distinct = {
                    "sides": np.unique(opening.sides),
                    "driven": np.unique(directions, axis=0),
                }
                openings[part] = opening._replace(**distinct)._asdict()
        return {"aliasing": self._aliasing, "openings": openings}

    @classmethod
    def restore(cls, fitted: Fitted, aliasing: list, openings: dict[int, Any]) -> Estimability:
        estimability = cls(fitted)
        estimability._aliasing = aliasing
        estimability._kept = {part: _Opening(**fields) for part, fields in openings.items()}
        return estimability

    def distribution(
        self,
        rows: Regression,
        *,
        by_gradient: bool = False,
        level_weights: np.ndarray | None = None,
    ) -> Predicted:
        """The distribution of each row, which is NaN in whatever the data do not determine.

        With `by_gradient`, aliasing is left to `rests_on_aliased`, since a function of rows that
        are not estimable may be. Only rows at a limit, which have no gradient, are checked for it.
        Rows that average over the levels of a large factor have `level_weights`.
        """
        predictors, undetermined = self.fitted.predictors(rows), []
        for part, (matrix, columns) in enumerate(zip(rows.matrices, rows.slices)):
            unknown = np.zeros(predictors[part].shape, bool)
            has_levels = part == 0 and self.fitted.regression.factor is not None
            if columns.stop - columns.start == 1 and not has_levels:
                # One coefficient either has a limit or has none, which needs no search.
                is_undefined = np.isnan(self.fitted.estimates.params[..., columns])
                unknown |= self.endless[..., columns] & is_undefined & (matrix[..., 0] != 0)
            else:
                for batch_index, opening in self._iterate_openings(
                    part, self.endless[..., columns].any(axis=-1)
                ):
                    design = matrix[batch_index] if matrix.ndim == 3 else matrix
                    predictor, is_open = predictors[part][batch_index], np.False_
                    if has_levels and rows.factor:
                        design, predictor = opening.centre_rows(design, rows.factor, predictor)
                    elif has_levels and level_weights is not None:
                        design = design - level_weights @ opening.centres
                        is_open = level_weights @ opening.is_split > 0
                    settled, is_undetermined = self._resolve_predictor(
                        part, opening, rows, design, predictor
                    )
                    predictors[part][batch_index], unknown[batch_index] = (
                        settled,
                        is_undetermined | is_open,
                    )
            if part == 0 and rows.factor:
                effects = rows.factor.apply(self.fitted.estimates.levels)
                unknown = (unknown & ~np.isinf(effects)) | np.isnan(effects)
            checked = np.abs(predictors[part]) == FAR if by_gradient else True
            unknown |= checked & self._rests_on_aliased(part, matrix, matrix)
            undetermined.append(unknown)
        return Predicted(rows.model, predictors, rows.trials, undetermined)

    def linear(
        self, part: int, functions: np.ndarray, level_weights: np.ndarray | None = None
    ) -> np.ndarray:
        """(..., m): linear functions of a part's coefficients. Infinite at a limit, or else NaN."""
        fitted, ones = self.fitted.regression, np.ones(len(functions))
        matrices = [np.zeros((len(functions), matrix.shape[-1])) for matrix in fitted.matrices]
        matrices[part] = functions
        # Unlike a predictor, such a function has no edge that it may not cross.
        links = tuple(LINKS["logit"] for _ in matrices)
        model, offsets = Model(fitted.model.family, links), (0 * ones,) * len(links)
        rows = Regression(model, tuple(matrices), offsets, ones, ones)
        predicted = self.distribution(rows, level_weights=level_weights)
        values = np.where(predicted.undetermined[part], np.nan, predicted.predictors[part])
        return np.where(np.abs(values) == FAR, np.copysign(np.inf, values), values)

    def rests_on_aliased(self, gradients: np.ndarray, terms: np.ndarray) -> np.ndarray:
        """Whether each of (..., m, k) gradients, a sum of `terms` that large, is not estimable."""
        is_aliased = np.zeros(gradients.shape[:-1], bool)
        for part, columns in enumerate(self.fitted.regression.slices):
            is_aliased |= self._rests_on_aliased(part, gradients[..., columns], terms[..., columns])
        return is_aliased

    def span_estimable(self, columns: Sequence[int], within: Sequence[int] = ()) -> np.ndarray:
        """Return (..., len(columns), k) rows that span the estimable functions of these columns.

        Functions may also involve the columns `within`, but those of them alone are left out. The
        rows that are not needed are 0.
        """
        aliased = self.fitted.estimates.aliased
        identity = np.eye(aliased.shape[-1])
        if not aliased.any():
            return np.broadcast_to(
                identity[list(columns)], (*aliased.shape[:-1], len(columns), len(identity))
            )
        regression, scales = self.fitted.regression, np.ones(aliased.shape)
        open_directions = np.zeros((*aliased.shape, len(identity)))
        for aliasing, matrix, part_slice in zip(
            self._aliasing, regression.matrices, regression.slices
        ):
            if aliasing is not None:
                scales[..., part_slice] = np.maximum(np.linalg.norm(matrix, axis=-2), 1e-100)
                null = aliasing[1] * scales[..., part_slice, None]
                null /= np.maximum(np.linalg.norm(null, axis=-2, keepdims=True), 1e-300)
                open_directions[..., part_slice, part_slice] = null @ null.mT

        def project_on_estimable(indices: Sequence[int]) -> np.ndarray:
            is_used = identity[list(indices)].sum(axis=0)
            gram = open_directions * np.outer(is_used, is_used) + np.diag(1 - is_used)
            return compute_null_projector(gram.reshape(-1, *identity.shape)).reshape(gram.shape)

        values, axes = np.linalg.eigh(
            project_on_estimable([*columns, *within]) - project_on_estimable(within)
        )
        rows = (axes.mT * (values > 0.5)[..., None])[..., len(identity) - len(columns) :, :]
        return np.where(np.abs(rows) > _ALIASED_ROUNDING, rows, 0) * scales[..., None, :]

    def is_finite(self, functions: np.ndarray) -> np.ndarray:
        """Whether all of (m, k) linear functions are finite, as their coefficients may not be."""
        finite = np.ones(self.endless.shape[:-1], bool)
        for part, columns in enumerate(self.fitted.regression.slices):
            part_functions, is_infinite = functions[:, columns], self.endless[..., columns]
            involved = 1.0 * is_infinite @ (part_functions != 0).T
            cancels = np.array(~involved.any(axis=-1))
            for batch_index, opening in self._iterate_openings(
                part, ~cancels & (involved != 1).all(axis=-1)
            ):
                # A ridge across parts makes coefficients endless without opening this one.
                used = np.eye(part_functions.shape[1])[
                    is_infinite[batch_index] & part_functions.any(axis=0)
                ]
                is_explained = opening.moves(used).any(axis=1).all()
                cancels[batch_index] = is_explained and not opening.moves(part_functions).any()
            finite &= cancels
        return finite

    def _rests_on_aliased(self, part: int, functions: np.ndarray, terms: np.ndarray) -> np.ndarray:
        if (aliasing := self._aliasing[part]) is None:
            return np.zeros((), bool)
        basis, null, sizes = aliasing
        norms = np.linalg.norm(functions @ basis, axis=-1, keepdims=True)
        rounding = _ALIASED_ROUNDING * (np.abs(terms) @ np.abs(null) + norms * sizes)
        return np.asarray((np.abs(functions @ null) > rounding).any(axis=-1))

    @cached_property
    def _aliasing(self) -> list[tuple[np.ndarray, ...] | None]:
        """For each part: a basis, each aliased column's open direction, and that column's size."""
        regression, aliased = self.fitted.regression, self.fitted.estimates.aliased
        ever = np.count_nonzero(np.atleast_2d(aliased), axis=0) > 0
        return [
            _find_aliased_directions(matrix, regression.weights, ever[columns])
            if ever[columns].any()
            else None
            for matrix, columns in zip(regression.matrices, regression.slices)
        ]

    def _iterate_openings(self, part: int, mask: np.ndarray) -> Iterator[tuple[tuple, _Opening]]:
        for batch_index in map(tuple, np.argwhere(mask).tolist()):
            if batch_index:
                yield batch_index, _open(self.fitted.select_fits(*batch_index), part)
                continue
            # Only a single fit keeps its openings, which are each as large as a design.
            if part not in self._kept:
                self._kept[part] = _open(self.fitted, part)
            yield batch_index, self._kept[part]

    def _resolve_predictor(
        self,
        part: int,
        opening: _Opening,
        rows: Regression,
        matrix: np.ndarray,
        predictor: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """One fit's predictor for these rows, and where it is only one of many limits."""
        family, moves = rows.model.family, opening.moves(matrix)
        unknown, sides = np.asarray(moves.any(axis=1)), np.unique(opening.sides[opening.sides != 0])
        is_all_open = opening.null.shape[1] == np.count_nonzero(opening.basis.any(axis=0))
        if family.parts[part] in family.vanishing_parts and is_all_open and len(sides) == 1:
            # A part that has vanished in every row leaves the simpler model, for any other row too.
            return np.where(unknown, sides[0] * FAR, predictor), np.zeros_like(unknown)
        if opening.centres.size:
            is_short = unknown & (np.abs(predictor) != FAR)
            predictor = np.where(is_short, np.sign(moves @ opening.heading) * FAR, predictor)
        if rows is self.fitted.regression:
            unknown &= opening.sides == 0
        is_undecided = unknown & (np.abs(predictor) == FAR)
        heading = np.sign(predictor[is_undecided])[:, None] * moves[is_undecided]
        unknown[is_undecided] = ~_is_in_cone(heading, opening.driven)
        return predictor, unknown


def _find_aliased_directions(
    matrix: np.ndarray, weights: np.ndarray, columns: np.ndarray
) -> tuple[np.ndarray, ...]:
    is_shared = matrix.ndim == 2 and weights.ndim == 1
    basis = compute_orthonormal_basis(matrix if matrix.ndim == 3 else matrix[None], weights)
    basis = basis[0] if is_shared else basis
    fractions = (weights / weights.sum(axis=-1, keepdims=True))[..., None]
    null = np.eye(len(columns))[:, columns] * (basis[..., columns] == 0).all(axis=-2, keepdims=True)
    sizes = np.sqrt((fractions * (matrix @ null) ** 2).sum(axis=-2, keepdims=True))
    design = matrix @ basis
    # The second projection removes what rounding left of the first.
    for _ in range(2):
        null = null - basis @ (design.mT @ (fractions * (matrix @ null)))
    return basis, null, sizes


def _open(fitted: Fitted, part: int) -> _Opening:
    rows, predictors = fitted.regression, fitted.predictors()
    factor = rows.factor if part == 0 else None
    likelihood = Likelihood(
        rows.model, ModelData(fitted.response, (), (), rows.weights, rows.trials)
    )
    if factor:
        derivatives = likelihood.compute_row_derivatives(predictors)
        is_quiet = np.abs(derivatives.first[0]) + np.abs(derivatives.second[0][0]) < _NEAR_LIMIT
        predictors[0] = np.where(is_quiet, np.sign(predictors[0]) * FAR, predictors[0])
    limits = np.sign(predictors[part]) * (np.abs(predictors[part]) == FAR)
    # Away from its limit, so that it shows whether a row cares. Earlier parts keep their limits,
    # since one of two parts that could each explain a row has to.
    for later, link in list(enumerate(rows.model.links))[part:]:
        at_limit = np.abs(predictors[later]) == FAR
        predictors[later] = np.where(at_limit, link.predictor(np.array(0.5)), predictors[later])
    derivatives = likelihood.compute_row_derivatives(predictors)
    cares = (
        np.abs(derivatives.first[part]) + np.abs(derivatives.second[part][part])
        > ZERO_DERIVATIVE_ATOL
    )
    cares &= rows.weights > 0

    matrix, is_holding, sides = rows.matrices[part], cares & (limits == 0), limits * cares
    basis, is_driven = compute_orthonormal_basis(matrix[None], rows.weights)[0], sides != 0
    centres, coordinates = np.zeros((0, len(basis))), np.zeros(len(basis))
    is_split, anchors = np.zeros(0, bool), np.zeros((2, 0, len(basis)))
    if factor:
        coordinates = np.linalg.lstsq(basis, fitted.estimates.finite[rows.slices[0]])[0]
        centres = factor.project(matrix.T, 1.0 * is_holding).T
        is_held, has_low, has_high = (
            factor.transpose(1.0 * mask) > 0 for mask in (is_holding, sides < 0, sides > 0)
        )
        is_split = has_low & has_high & ~is_held & (factor.factor_count == 1)
        anchors, subtracted = np.zeros((2, *centres.shape)), factor.apply(centres.T).T
        if is_split.any():
            order = np.argsort(np.abs(fitted.predictors()[0]))
            order = order[is_driven[order]]
            keys = factor.size * (sides[order] > 0) + factor.codes[order]
            keys, first_indices = np.unique(keys, return_index=True)
            anchors[np.divmod(keys, factor.size)] = matrix[order[first_indices]]
            opposite = anchors[1 * (sides < 0), factor.codes]
            subtracted = np.where(is_split[factor.codes, None], opposite, subtracted)
        matrix = matrix - subtracted
        # Any other level with no row to hold it takes its rows to their limit by itself.
        is_driven &= factor.apply(~(is_held | is_split)) == 0
    design = matrix @ basis
    holding = design[is_holding]
    values, vectors = np.linalg.eigh(
        holding.T @ holding / len(design) + np.diag(~basis.any(axis=0))
    )
    null = vectors[:, values < ZERO_EIGENVALUE_ATOL]
    driven = (sides[:, None] * design)[is_driven] @ null
    return _Opening(basis, null, sides, driven, centres, is_split, anchors, coordinates @ null)


def _is_in_cone(points: np.ndarray, generators: np.ndarray) -> np.ndarray:
    """Whether each point is a non-negative mix of the generators.

    By Farkas' lemma, those are the functions that must grow whenever all the generators do.
    """
    inside, left = np.zeros(len(points), bool), np.arange(len(points) if generators.size else 0)
    points = points / np.linalg.norm(points, axis=1, keepdims=True)
    while left.size:
        mix, distance = scipy.optimize.nnls(generators.T, points[left[0]])
        # Each answer settles many points: those that use the same generators, or that lie beyond
        # the same separating plane.
        if distance < _OPEN_ROUNDING:
            used = generators[mix > 0]
            mixes = np.maximum(points[left] @ np.linalg.pinv(used), 0)
            settled = np.linalg.norm(mixes @ used - points[left], axis=1) < _OPEN_ROUNDING
        else:
            plane = (points[left[0]] - mix @ generators) / distance
            settled = points[left] @ plane > _OPEN_ROUNDING
        settled[0] = True
        inside[left[settled]] = distance < _OPEN_ROUNDING
        left = left[~settled]
    return inside
