"""Laplace's approximation H + (log det(P) - log det(D)) / 2, with its exact score and information.

H is the joint density at its mode u, D is minus its Hessian there, and P is the prior's precision.
The mode moves with the parameters, and the suffix `_dot` marks a total derivative in each of them.
The mode's second derivatives enter through one linear function, so one adjoint solve replaces them.
"""

from functools import cached_property, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from ..model import (
    IDLE_CURVATURE,
    Array,
    ByRow,
    Inverse,
    Packed,
    Vectors,
    add_all,
    assign,
    concatenate,
    dot,
    inner,
)
from ..numerics import namespace
from ._joint import Joint, Partials
from ._likelihood import Evaluation, assemble_hessian

# A ridge this large fixes an effect, which takes it out of the determinant.
_FIXING_RIDGE = 2.0**100


def _scale_rows(values: ByRow, column: ByRow | None) -> ByRow:
    return values if column is None else values * column


def _symmetrise(half: Array) -> Array:
    return half + half.swapaxes(0, 1)


def to_evaluation(value: Array, score: Array, hessian: Array) -> Evaluation:
    """From arrays that have the batch last."""
    return Evaluation(value, score.T, -hessian.T)


class Adjoint(NamedTuple):
    """How f = c' u - tr(S D) / 2 depends on the mode, for constant c and S."""

    half: Packed  # S F'
    variances: dict[tuple[int, int], ByRow]  # the diagonal of Z F S F' Z' / 2
    multipliers: Vectors  # D^-1 df/du
    #: The gradient in F u of f + multipliers' dH/du, without the prior's term.
    scores: Vectors


class Expansion:
    """The joint density around its mode `u`, and the derivatives of that mode."""

    def __init__(self, joint: Joint, u: Vectors, partials: Partials) -> None:
        self.joint, self.u, self.partials, factor = joint, u, partials, joint.factor
        self.design, self.pattern = joint.latent.design, joint.latent.pattern
        self.factor_dot, self.columns = joint.latent.factor_jacobian, list(joint.list_columns())
        self.gram, self.scores = joint.sum_gram(partials), joint.sum_scores(partials)
        self.inverse = joint.invert_curvature(self.gram)
        self.gradient = joint.compute_gradient(self.scores, u)
        self.step = self.inverse @ self.gradient

        #: The partial derivatives of `scores` and of `gradient` in each parameter, with u fixed.
        moves = self.factor_dot @ u
        of_entries = -self.pattern.multiply(self.gram, moves) if len(moves) else moves
        self.score_jacobian = concatenate([self.sum_by_column(partials), of_entries], 0)
        self.gradient_jacobian = self.add_to_entries(
            factor.T @ self.score_jacobian, self.factor_dot.T @ self.scores
        )
        for index, matrix, _ in joint.list_prior_terms(1):
            self.gradient_jacobian[index] -= self.pattern.multiply(matrix, u)
        self.u_dot = self.inverse @ self.gradient_jacobian

    def evaluate_joint(self, tilt: Vectors | float = 0.0) -> Evaluation:
        """Return H at the mode of H + `tilt`' u. Terms in the gradient offset the mode's error."""
        u, partials, xp = self.u, self.partials, namespace(self.u)
        value = partials[()].sum(axis=0) - dot(self.joint.multiply_precision(u), u) / 2
        residual = self.gradient + tilt
        value += dot(residual, self.inverse @ residual) / 2
        moves, designs = self.factor_dot @ u, self.joint.designs
        scores = [design.transpose(partials[part,].T).T for part, design in enumerate(designs)]
        score = xp.concatenate([*scores, dot(moves, self.scores)]) + dot(self.u_dot, self.gradient)
        hessian = inner(self.gradient_jacobian, self.u_dot) + self._sum_hessian(partials)
        if len(moves):
            crossed, start = inner(moves, self.score_jacobian), len(self.columns)
            hessian = self.add_to_entries(hessian, crossed)
            transposed = hessian[:start, start:] + crossed[:, :start].swapaxes(0, 1)
            hessian = assign(hessian, np.s_[:start, start:], transposed)
        for order, total in ((1, score), (2, hessian)):
            for index, matrix, _ in self.joint.list_prior_terms(order):
                total[index] -= dot(self.pattern.multiply(matrix, u), u) / 2
        return to_evaluation(value, score, hessian)

    def evaluate_determinant(self) -> Evaluation:
        """Return (log det(P) - log det(D)) / 2, over the effects that are integrated out."""
        (inverse, scales), (covariance, adjoint) = self._integrated_inverse, self._determinant_terms
        gram_dot, curvature_dot = self.differentiate_curvature()
        log_determinant = namespace(self.u).log(inverse.pivots / scales).sum(axis=0)
        value = dot(self.gradient, adjoint.multipliers) - log_determinant / 2
        hessian = self.differentiate_through_mode(covariance, gram_dot, adjoint)
        hessian += inverse.compute_traces(curvature_dot) / 2
        totals = value, -dot(curvature_dot, covariance) / 2, hessian
        for order, total in enumerate(totals):
            for index, _, prior_log_determinant in self.joint.list_prior_terms(order):
                total[index] += prior_log_determinant / 2
        return to_evaluation(*totals)

    def compute_level_tilt(self) -> Vectors:
        """Return the gradient of `evaluate_determinant` in the levels of a large factor."""
        return self.joint.latent.is_level * self._determinant_terms[1].scores

    def add_to_entries(self, stack: Array, values: Array) -> Array:
        """Return `stack` with `values` added for the parameters that are entries of F."""
        entries = slice(len(self.columns), None)
        return assign(stack, entries, stack[entries] + values)

    def sum_by_column(self, partials: Partials) -> Vectors:
        """Return the derivative of Z' l' in each coefficient, with `partials` as those of l."""
        sums = [
            self.design.transpose({a: _scale_rows(partials[a, part], x) for a in self.design.parts})
            for part, x in self.columns
        ]
        return namespace(self.u).stack(sums) if sums else np.zeros((0, *self.u.shape))

    def differentiate_effects(self, u: Vectors, u_dot: Vectors) -> Vectors:
        """Return the total derivatives of F u."""
        return self.add_to_entries(self.joint.factor @ u_dot, self.factor_dot @ u)

    def differentiate_curvature(self) -> tuple[Packed, Packed]:
        """Return the total derivatives of Z' W Z, and of D."""
        partials, factor, pattern, grams = self.partials, self.joint.factor, self.pattern, []
        for j, move in enumerate(self.differentiate_effects(self.u, self.u_dot)):
            shifts = [*self.design.apply(move).items(), *self.columns[j : j + 1]]
            changes = {}
            for pair in self.design.part_pairs:
                first, *others = (_scale_rows(partials[*pair, part], x) for part, x in shifts)
                changes[pair] = reduce(iadd, others, first)  # `first` is a new array
            grams.append(self.design.compute_gram(changes))
        gram_dot = -namespace(self.u).stack(grams) if grams else np.zeros((0, *self.gram.shape))
        half = self.factor_dot.T @ pattern.transpose(factor.T @ self.gram)
        curvature_dot = self.add_to_entries(
            factor.T.transform(gram_dot), half + pattern.transpose(half)
        )
        for index, matrix, _ in self.joint.list_prior_terms(1):
            curvature_dot[index] += matrix
        return gram_dot, curvature_dot

    def solve_adjoint(
        self, inverse: Inverse, covariance: Packed, slope: Vectors | float
    ) -> Adjoint:
        """Return the `Adjoint` for S = `covariance` and c = `slope`."""
        factor, design = self.joint.factor, self.design
        half = self.pattern.transpose(factor @ covariance)
        variances = design.compute_variances(factor @ half / 2)
        skew = design.transpose({a: self._weigh_partials(variances, a) for a in design.parts})
        multipliers = inverse @ (factor.T @ skew + slope)
        scores = skew - self.pattern.multiply(self.gram, factor @ multipliers)
        return Adjoint(half, variances, multipliers, scores)

    def differentiate_through_mode(
        self, covariance: Packed, gram_dot: Packed, adjoint: Adjoint
    ) -> Array:
        """Return the Hessian of the function that `adjoint` describes."""
        factor, factor_dot, pattern = self.joint.factor, self.factor_dot, self.pattern
        shifts = self.design.apply(factor @ adjoint.multipliers)
        weights = adjoint.variances | {(a,): shift for a, shift in shifts.items()}
        keys = (key for key in self.partials if len(key) == 2)
        partials = Partials({key: self._weigh_partials(weights, *key) for key in keys})
        hessian = self.differentiate_along_line(partials, adjoint.scores, self.u, self.u_dot)
        if not self.joint.latent.parameter_count:
            return hessian
        scores_dot = self.score_jacobian - pattern.multiply(self.gram, factor @ self.u_dot)
        crossed = inner(factor_dot @ adjoint.multipliers, scores_dot)
        crossed -= inner(factor_dot @ adjoint.half, gram_dot)
        direct = inner(factor_dot @ covariance, pattern.transpose(factor_dot.T @ self.gram))
        entries = np.s_[:, len(self.columns) :]
        crossed = assign(crossed, entries, crossed[entries] - direct / 2)
        half = self.add_to_entries(0 * hessian, crossed)
        for index, matrix, _ in self.joint.list_prior_terms(1):
            half[index] -= dot(pattern.multiply(matrix, adjoint.multipliers), self.u_dot)
        for index, matrix, _ in self.joint.list_prior_terms(2):
            hessian[index] -= dot(matrix, covariance) / 2
            hessian[index] -= dot(pattern.multiply(matrix, adjoint.multipliers), self.u)
        return hessian + _symmetrise(half)

    def differentiate_along_line(
        self, partials: Partials, scores: Vectors, u: Vectors, u_dot: Vectors
    ) -> Array:
        """Return the Hessian of a sum over rows while `u` moves with constant derivatives `u_dot`.

        `partials` has the rows' second derivatives, and `scores` is the gradient in F u.
        """
        moves, count = self.differentiate_effects(u, u_dot), len(self.columns)
        forces = self.pattern.multiply(self.joint.sum_gram(partials) / -2, moves)
        forces = assign(forces, np.s_[:count], forces[:count] + self.sum_by_column(partials))
        half = self.add_to_entries(inner(moves, forces), inner(self.factor_dot.T @ scores, u_dot))
        return _symmetrise(half) + self._sum_hessian(partials)

    def _sum_hessian(self, partials: Partials) -> Array:
        """Return the Hessian in the coefficients with F u fixed, and zeros for the entries of F."""
        parts, count = range(len(self.joint.designs)), self.joint.latent.parameter_count
        second = [[partials[i, j].T for j in range(i + 1)] for i in parts]
        hessian = assemble_hessian(self.joint.designs, second).T
        return (
            namespace(hessian).pad(hessian, ((0, count), (0, count), (0, 0))) if count else hessian
        )

    def _weigh_partials(self, weights: dict, *key: int) -> ByRow:
        return add_all(values * self.partials[*parts, *key] for parts, values in weights.items())

    @cached_property
    def _integrated_inverse(self) -> tuple[Inverse, Vectors]:
        """That of D over the integrated effects, and the divisor of each pivot."""
        latent = self.joint.latent
        if latent.dense or not latent.factor:
            return self.inverse, 1 + (IDLE_CURVATURE - 1) * latent.is_flat
        ridge = _FIXING_RIDGE * latent.is_level
        return self.joint.invert_curvature(self.gram, ridge), np.maximum(ridge, 1)

    @cached_property
    def _determinant_terms(self) -> tuple[Packed, Adjoint]:
        inverse = self._integrated_inverse[0]
        covariance = inverse.select_entries()
        return covariance, self.solve_adjoint(inverse, covariance, 0.0)


def expand_with_determinant(joint: Joint, u: Vectors) -> Expansion:
    """The determinant has two derivatives in the effects, so its Hessian needs the fourth."""
    return Expansion(joint, u, joint.compute_partials(u, 2, 0, 1, 2))
