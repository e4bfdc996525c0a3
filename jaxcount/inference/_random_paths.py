"""The paths of one standard deviation or correlation of random effects."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np

from ..engine import from_factor
from ..model import (
    LatentTerm,
    Matrices,
    Params,
    SerialTerm,
    compute_orthonormal_basis,
    compute_semidefinite_root,
    select_batch,
    split_by_term,
)
from ..solver import Problem, Solution, compute_entry_scales
from ._paths import Paths

# A profile that has not fallen at this many times a large sd never will.
_MAX_SD_RATIO = 100.0
# Where a parameter has no standard error: in large sds, or as a correlation.
_DEFAULT_STEP = 0.25
# Where an AR(1) term's path starts if its estimates are on a boundary, at which the score is 0.
_MAX_START_CORRELATION = 0.95


def build_random_paths(problem: Problem, maximum: Solution, mask: np.ndarray, index: int) -> Paths:
    """Return those of parameter `index`, in each fit."""
    terms = problem.latent.random_terms
    term_indices = split_by_term(terms, np.arange(maximum.params.shape[1]))
    position = next(i for i, indices in enumerate(term_indices) if index in indices)
    cls = _SerialPaths if isinstance(terms[position], SerialTerm) else _CholeskyPaths
    return cls(problem, maximum, mask, index, position, term_indices[position])


class _ComponentPaths(Paths):
    """A distance is in the sd or correlation itself.

    The term at `position`, whose coordinates are `entries`, is replaced by an equivalent one in
    which a fixed value of the parameter is a linear constraint.
    """

    def __init__(
        self,
        problem: Problem,
        maximum: Solution,
        mask: np.ndarray,
        index: int,
        position: int,
        entries: np.ndarray,
    ) -> None:
        latent, column_count, terms = (
            problem.latent,
            maximum.params.shape[1],
            list(problem.latent.terms),
        )
        values, jacobian = from_factor(latent, maximum.params)
        # The correlation of an effect whose sd is 0 is NaN, and has no path.
        mask = (
            mask
            & (np.arange(column_count) == index)
            & ~np.isnan(values[:, index - column_count, None])
        )
        super().__init__(problem.at_limit(maximum.direction * problem.of_mean), maximum, mask)
        self.entries, self.effects = entries, terms[position].free_entries[index - entries[0]]
        self.is_sd = self.effects[0] == self.effects[1]
        self.origins, self.tangents = self.maximum.params, np.zeros_like(self.maximum.params)
        terms[position], unit = self.replace_term(terms[position], latent.bases[position])
        self.problem = self.problem._replace(latent=replace(latent, terms=tuple(terms)))

        value, gradient = (
            values[self.parent_indices, index - column_count],
            jacobian[self.parent_indices, index - column_count],
        )
        covariance = self.maximum.covariance[
            :, -latent.parameter_count :, -latent.parameter_count :
        ]
        se = np.sqrt(np.vecdot(np.matvec(covariance, gradient), gradient))
        self.is_bounded = (self.signs < 0) | (not self.is_sd)
        if self.is_sd:
            self.estimates = np.exp(value)
            large = compute_entry_scales(problem)[self.parent_indices, index - column_count] * unit
            large, se = np.maximum(large, self.estimates), se * self.estimates
            self.max_distances = np.where(self.is_bounded, self.estimates, _MAX_SD_RATIO * large)
        else:
            self.estimates, large = np.tanh(value), 1.0
            self.max_distances, se = 1 - self.signs * self.estimates, se * (1 - self.estimates**2)
        self.scales = np.where((se > 0) & (se < large), se, _DEFAULT_STEP * large)

    @abstractmethod
    def replace_term(self, term: LatentTerm, basis: np.ndarray) -> tuple[LatentTerm, np.ndarray]:
        """Return the equivalent term, and the user's sd at a coordinate of 1."""

    def convert_distances(self, paths: np.ndarray, distances: np.ndarray) -> np.ndarray:
        return (np.log if self.is_sd else np.arctanh)(self._move(paths, distances))

    def _move(self, paths: np.ndarray, distances: np.ndarray) -> np.ndarray:
        signs = self.signs[paths]
        is_at_bound = self.is_bounded[paths] & (distances >= self.max_distances[paths])
        return np.where(
            is_at_bound, signs * (not self.is_sd), self.estimates[paths] + signs * distances
        )


class _CholeskyPaths(_ComponentPaths):
    """With an effect ordered first, its sd is one entry of the covariance's Cholesky factor. With
    two ordered first, their correlation fixes the ratio of two entries."""

    def replace_term(self, term: LatentTerm, basis: np.ndarray) -> tuple[LatentTerm, np.ndarray]:
        leading = list(dict.fromkeys(self.effects[::-1]))
        block = next(block for block in term.blocks if block.stop > leading[0])
        order, self.first = np.arange(term.column_count), block.start
        order[block] = [*leading, *(i for i in order[block] if i not in leading)]
        # A lower triangular basis keeps the factor lower triangular in the user's effects.
        columns, new_basis = (term.columns @ np.linalg.inv(basis))[..., order], np.zeros_like(basis)
        for block in term.blocks:
            reversed_basis = compute_orthonormal_basis(
                columns[..., block][..., ::-1], self.problem.data.weights
            )
            new_basis[..., block, block] = reversed_basis[..., ::-1, ::-1]
        root = term.fill_lower(self.origins[:, self.entries])
        root = (select_batch(basis, self.parent_indices, 2) @ root)[:, order]
        self.term, self.covariance = replace(term, columns=columns @ new_basis), root @ root.mT
        self.basis = np.broadcast_to(select_batch(new_basis, self.parent_indices, 2), root.shape)
        return self.term, self.basis[:, self.first, self.first]

    def constrain(
        self, paths: np.ndarray, distances: np.ndarray, guesses: Params
    ) -> tuple[Params, Matrices]:
        """The other entries start at their estimates, since `guesses` may be in another basis."""
        values, basis, first = self._move(paths, distances), self.basis[paths], self.first
        (rows, columns), covariance = self.term.entries, self.covariance[paths]
        if self.is_sd:
            covariance[values == 0, first] = covariance[values == 0, :, first] = 0
            root = compute_semidefinite_root(covariance)
            root[:, first, first] = values
            # At 0 the rest of the column would only repeat the later columns.
            is_fixed = (columns == first) & ((rows == first) | (values[:, None] == 0))
            projectors = is_fixed[:, None] * np.eye(len(rows))
        else:
            root, pair = compute_semidefinite_root(covariance), slice(first, first + 2)
            direction = np.column_stack([values, np.sqrt(1 - values**2)])
            root[:, first + 1, pair] = (
                np.sqrt(covariance[:, first + 1, first + 1, None]) * direction
            )
            weights = np.zeros((len(paths), self.term.column_count))
            weights[:, pair] = direction[:, ::-1] * [1, -1]
            normals = basis[:, first + 1].take(rows, axis=1) * weights.take(columns, axis=1)
            normals /= np.linalg.norm(normals, axis=1, keepdims=True)
            projectors = normals[:, :, None] * normals[:, None]
        starts, constraints = self.origins[paths], np.zeros_like(self.maximum.covariance[paths])
        starts[:, self.entries] = np.linalg.solve(basis, root)[:, rows, columns]
        constraints[:, *np.ix_(self.entries, self.entries)] = projectors
        return starts, constraints


class _SerialPaths(_ComponentPaths):
    """In polar coordinates the sd is the radius, and the correlation is cos(2 angle)."""

    def replace_term(self, term: LatentTerm, basis: np.ndarray) -> tuple[LatentTerm, np.ndarray]:
        assert isinstance(term, SerialTerm)
        return replace(term, is_polar=True), np.ones(())

    def constrain(
        self, paths: np.ndarray, distances: np.ndarray, guesses: Params
    ) -> tuple[Params, Matrices]:
        starts, values = self.origins[paths], self._move(paths, distances)
        a, b = starts[:, self.entries].T
        sd, rho = np.hypot(a, b), np.nan_to_num((a * a - b * b) / (a * a + b * b), nan=1)
        if self.is_sd:
            sd, rho = values, rho.clip(-_MAX_START_CORRELATION, _MAX_START_CORRELATION)
        starts[:, self.entries] = np.column_stack(
            [sd, np.arccos(rho if self.is_sd else values) / 2]
        )
        constraints = np.zeros_like(self.maximum.covariance[paths])
        constraints[:, self.entries[0], self.entries[0]] = self.is_sd
        constraints[:, self.entries[1], self.entries[1]] = (sd == 0) | (not self.is_sd)
        return starts, constraints
