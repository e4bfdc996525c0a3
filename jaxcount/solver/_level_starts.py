"""Starts for the local maxima of a part with a design: at one level, or at one extreme."""

from collections.abc import Iterator

import numpy as np

from ..model import BatchMask, Dense, Params, select_batch
from ..objectives import Likelihood
from ._local_maxima import MAX_PERTURBED_COLUMNS, MIN_ROWS_PER_COLUMN, SLOPE, Steepness
from ._problem import Problem
from ._solution import Solution, Status
from ._start import project

#: The batch indices that have a start, and those starts.
Starts = tuple[np.ndarray, np.ndarray]

# On a log scale: how far one level is lowered, and where a part has practically vanished.
_LEVEL_REDUCTION, _VANISHED_PREDICTOR = 9.0, -20.0
_MIN_REMAINING_FRACTION = 0.1


def _list_variance_designs(problem: Problem) -> Iterator[tuple[int, slice, Dense]]:
    family, data = problem.model.family, problem.data
    for part, (name, coordinates_slice, design) in enumerate(
        zip(family.parts, data.slices, data.designs)
    ):
        has_log_scale = problem.model.links[part].unitless
        adds_variance = name in ("dispersion", *family.vanishing_parts)
        if adds_variance and isinstance(design, Dense) and has_log_scale:
            yield part, coordinates_slice, design


def generate_level_starts(
    problem: Problem, start: Params, disagree: BatchMask | bool = False
) -> Iterator[Starts]:
    """In a small sample, or if they `disagree`, yield each level with almost no alpha or zeros.

    Any level may have a maximum where its rows decide the mean. A row with no duplicate gets no
    start: its maximum would be degenerate, and fit that row alone.
    """
    weights = problem.data.weights
    for _, coordinates_slice, design in _list_variance_designs(problem):
        # A variance that cannot vanish has no maximum at a level whose rows the mean can
        # interpolate.
        can_vanish = problem.vanishing[coordinates_slice].all()
        min_count = 1 if can_vanish else problem.data.designs[0].column_count
        is_small = weights.sum(axis=-1) < MIN_ROWS_PER_COLUMN * design.column_count
        is_needed = (is_small & can_vanish) | disagree
        remaining = columns = design.columns * (weights > 0)[..., None, :]
        for _ in range(min(design.column_count, MAX_PERTURBED_COLUMNS) if is_needed.any() else 0):
            # Rounded, so that levels of equal size are taken in one order on every path.
            extreme = np.square(remaining).sum(axis=-2).round(6).argmax(axis=-1)[..., None, None]
            row, new = (
                np.take_along_axis(values, extreme, axis=-1) for values in (columns, remaining)
            )
            has_duplicate = (weights * np.isclose(columns, row).all(axis=-2)).sum(
                axis=-1
            ) > min_count
            indices = np.flatnonzero(np.broadcast_to(is_needed & has_duplicate, len(start)))
            lowered = start.copy()
            lowered[:, coordinates_slice] -= (
                _LEVEL_REDUCTION * row[..., 0] / np.square(row).sum(axis=-2)
            )
            yield indices, lowered[indices]
            remaining = remaining - new * (new.mT @ remaining) / (new.mT @ new + 1e-300)


def generate_second_level_starts(problem: Problem, best: Solution) -> Iterator[Starts]:
    """Yield the same from a maximum whose levels are far apart. A small alpha may rival 0."""
    are_far_apart = Steepness.of(problem).exceeds(best.params, SLOPE) & (
        best.status == Status.converged
    )
    if (indices := np.flatnonzero(are_far_apart)).size:
        for subset, start in generate_level_starts(
            select_batch(problem, indices), best.params[indices], True
        ):
            yield indices[subset], start


def generate_escape_starts(problem: Problem, best: Solution) -> Iterator[Starts]:
    """Yield starts that improve on a maximum at which a part has vanished in nearly every row.

    Such a point has no slope on the log scale, so Newton's method cannot leave it. Yet the
    likelihood may rise if the part returns at one extreme of a covariate.
    """
    indices = np.flatnonzero(best.status == Status.boundary)
    for part, coordinates_slice, design in _list_variance_designs(problem):
        if (
            not indices.size
            or design.column_count < 2
            or not problem.vanishing[coordinates_slice].all()
        ):
            continue
        limit = select_batch(problem.likelihood, indices).at_limit(best.direction[indices])
        predictors = limit.data.predictors(best.params[indices])
        remaining = limit.data.average(1.0 * (predictors[part] > _VANISHED_PREDICTOR))[:, 0]
        if not (sparse := np.flatnonzero(remaining < _MIN_REMAINING_FRACTION)).size:
            continue
        likelihood = select_batch(problem.likelihood, indices[sparse])
        for coordinates in _generate_scoring_steps(
            likelihood, [values[sparse] for values in predictors], part
        ):
            params, rises = best.params[indices[sparse]], np.isfinite(coordinates).all(axis=1)
            params[:, coordinates_slice] = coordinates
            yield indices[sparse][rises], params[rises]


def _generate_scoring_steps(
    likelihood: Likelihood, predictors: list[np.ndarray], part: int
) -> Iterator[Params]:
    """Yield the part's coordinates after a scoring step from 0 at each slope, or else NaN."""
    data, columns = likelihood.data, likelihood.data.designs[part].columns
    predictors[part] = data.offsets[part] + _VANISHED_PREDICTOR
    values = likelihood.compute_row_derivatives(predictors, 1.0 * (data.weights > 0))
    score = values.first[part] * np.exp(-_VANISHED_PREDICTOR)
    for axis, varies in zip(np.eye(columns.shape[-2]), np.ptp(columns, axis=-1).T > 1e-6):
        for slopes in (SLOPE * axis, -SLOPE * axis) if varies.any() else ():
            weighted = score * np.exp(slopes @ columns)
            step = data.average(weighted) / data.average(weighted * weighted)
            yield slopes + project(data, part, np.log(step * varies[..., None]))
