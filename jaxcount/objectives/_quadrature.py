"""Adaptive Gauss-Hermite quadrature, for one scalar effect in each group."""

from copy import copy
from functools import cache

import numpy as np
import scipy

from ..families import Family
from ..model import LargeFactor, LatentTerm, ModelData, Vectors, dot, inner, select_batch
from ..runtime import BLOCK
from ._joint import Partials
from ._laplace import Expansion, to_evaluation
from ._likelihood import Evaluation

# A group's likelihood is far from normal if it has fewer events than this.
_MIN_EVENT_COUNT = 5
_DEFAULT_NODE_COUNT = 25


def count_nodes(
    family: Family, data: ModelData, terms: tuple[LatentTerm, ...], nodes: int | None
) -> np.ndarray:
    """Return the number of nodes for each response, which is `nodes` unless that is `None`.

    The choice depends on no estimate, so all models of one response and grouping integrate alike.
    """
    if nodes or not family.discrete or [term.is_scalar for term in terms] != [True]:
        return np.full(data.batch_size, nodes or 1)
    sum_by_group = LargeFactor(terms[0].codes, terms[0].group_count).transpose
    is_zero_part = family.parts[terms[0].part] == "zero"
    successes, trials = (data.response == 0, 1) if is_zero_part else (data.response, data.trials)
    events = sum_by_group(data.weights * successes)
    if family.has_trials or is_zero_part:
        events = np.minimum(events, sum_by_group(data.weights * trials) - events)
    is_present = sum_by_group(data.weights) > 0
    sparse_count = np.count_nonzero(is_present & (events < _MIN_EVENT_COUNT), axis=-1)
    return np.where(2 * sparse_count > is_present.sum(axis=-1), _DEFAULT_NODE_COUNT, 1)


def integrate_by_quadrature(expansion: Expansion, node_count: int) -> Evaluation:
    """Return the marginal likelihood, with nodes that follow each group's mode and its sd."""
    inverse, (gram_dot, curvature_dot) = expansion.inverse, expansion.differentiate_curvature()
    variance = inverse.select_entries()
    sd, log_sd_dot = np.sqrt(variance), -curvature_dot * variance / 2
    # In a small batch the cost is all in calls, so the nodes become further batch elements.
    copy_count = node_count if node_count * expansion.partials[()].size <= BLOCK else 1
    nodes, log_weights = (
        values.reshape(-1, 1, copy_count).repeat(sd.shape[-1], axis=-1)
        for values in _compute_hermite_rule(node_count)
    )
    tiled = _tile(expansion, copy_count), np.tile(sd, copy_count), np.tile(log_sd_dot, copy_count)
    log_integrals, *sums = _sum_over_nodes(*tiled, nodes, log_weights, copy_count)
    mean_score, shift, stretch, hessian = (_split_copies(x, copy_count).sum(axis=-2) for x in sums)
    covariance = (1 + stretch) * variance
    adjoint = expansion.solve_adjoint(inverse, covariance, shift)
    hessian += expansion.differentiate_through_mode(covariance, gram_dot, adjoint)
    hessian += inner((2 + 3 * stretch) * log_sd_dot, log_sd_dot) - inner(mean_score, mean_score)
    value = (log_integrals - np.log(inverse.pivots) / 2).sum(axis=0)
    value += dot(expansion.gradient, adjoint.multipliers)
    return to_evaluation(value, (mean_score + log_sd_dot).sum(axis=1), hessian)


def _tile(expansion: Expansion, count: int) -> Expansion:
    """Return as much of `expansion` as `_sum_over_nodes` needs, for `count` copies of the batch."""
    if count == 1:
        return expansion
    tiled, indices = copy(expansion), np.tile(np.arange(expansion.u.shape[-1]), count)
    tiled.joint = joint = select_batch(expansion.joint, indices)
    tiled.design, tiled.columns = joint.latent.design, list(joint.list_columns())
    tiled.u, tiled.u_dot = np.tile(expansion.u, count), np.tile(expansion.u_dot, count)
    return tiled


def _split_copies(values: np.ndarray, copy_count: int) -> np.ndarray:
    return values.reshape(*values.shape[:-1], copy_count, -1)


def _sum_over_nodes(
    expansion: Expansion,
    sd: Vectors,
    log_sd_dot: Vectors,
    nodes: np.ndarray,
    log_weights: np.ndarray,
    copy_count: int,
) -> tuple[np.ndarray, ...]:
    """Return each group's log integral, then each copy's terms of its derivatives."""
    joint, groups = expansion.joint, expansion.joint.latent.membership
    points = expansion.u + sd * nodes
    log_terms = np.array([groups.transpose(joint.compute_partials(u, 2)[()]) for u in points])
    log_terms += log_weights - points**2 / 2
    log_integrals = scipy.special.logsumexp(_split_copies(log_terms, copy_count), axis=(0, 2))
    posteriors = np.exp(log_terms - np.tile(log_integrals, copy_count))

    mean_score = np.zeros_like(expansion.u_dot)
    shift, stretch, hessian = np.zeros_like(sd), np.zeros_like(sd), np.zeros(())
    for node, u, posterior in zip(nodes, points, posteriors):
        weights, partials = groups.apply(posterior), joint.compute_partials(u, 2)
        partials = Partials({key: np.where(weights > 0, x, 0) for key, x in partials.items()})
        u_dot, scores = expansion.u_dot + node * sd * log_sd_dot, joint.sum_scores(partials)
        gradient = joint.compute_gradient(scores, u)
        by_column = [
            groups.transpose(partials[part,] * (1 if column is None else column))
            for part, column in expansion.columns
        ]
        score = np.array([*by_column, scores * u]) + gradient * u_dot
        weighted = Partials({key: weights * x for key, x in partials.items() if len(key) == 2})
        hessian = hessian + expansion.differentiate_along_line(
            weighted, posterior * scores, u, u_dot
        )
        hessian += inner(posterior * score, score) - inner(posterior * u_dot, u_dot)
        mean_score += posterior * score
        shift, stretch = shift + posterior * gradient, stretch + posterior * gradient * node * sd
    return log_integrals, mean_score, shift, stretch, hessian


@cache
def _compute_hermite_rule(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes, and the logarithms of their weights over the normal density's kernel."""
    nodes, weights = scipy.special.roots_hermitenorm(count)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2
