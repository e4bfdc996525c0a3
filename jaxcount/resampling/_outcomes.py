"""From the replicates of statistics to their p-values, separately and jointly."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ._ranks import compute_exceedance, compute_scores, mark_extreme, rank_scores, standardize


class Tail(NamedTuple):
    """Which values of a statistic are extreme."""

    #: One of `ALTERNATIVES`, or `"auto"` until the number of components is known.
    alternative: str
    #: Below this magnitude, ties are judged absolutely.
    unit: float = 1.0

    def resolve(self, component_count: int) -> Tail:
        """Replace `"auto"`: a number is extreme if large, and a vector in either direction."""
        default = "greater" if component_count == 1 else "two-sided"
        return self._replace(alternative=default) if self.alternative == "auto" else self

    @property
    def count(self) -> int:  # type: ignore[override]
        return 2 if self.alternative == "two-sided" else 1


class Outcome(NamedTuple):
    """The test of one statistic. The first axis runs over the fits."""

    observed: np.ndarray  # (fits, components)
    replicates: np.ndarray | None  # (fits, components, draws), NaN past those that were drawn
    #: A scalar's observed value, or the standardised value of a vector's most extreme component.
    statistic: np.ndarray
    component: np.ndarray  # the index of that component
    is_high: np.ndarray  # whether it exceeds most of its replicates
    p_value: np.ndarray
    #: The chance that any of the statistics is as extreme as this one (Westfall and Young, 1993).
    adjusted_p_value: np.ndarray
    draws: np.ndarray
    failed: np.ndarray


def pool_values(observed: np.ndarray, replicates: np.ndarray) -> np.ndarray:
    """Put each observed value before its replicates."""
    return np.concatenate([observed[..., None], replicates], axis=-1)


def score_vectors(pooled: np.ndarray, tail: Tail) -> tuple[np.ndarray, np.ndarray]:
    """Score each of (..., components, 1 + draws) vectors by its most extreme component.

    Also return the index of that component for the observed vector. A component whose observed
    value is undefined is left out.
    """
    scores = compute_scores(pooled, *tail)
    scores[np.isnan(pooled[..., 0])] = -np.inf
    return rank_scores(scores.max(axis=-2)), scores[..., 0].argmax(axis=-1)


def summarize_replicates(
    observed: Sequence[np.ndarray],
    replicates: Sequence[np.ndarray],
    tails: Sequence[Tail],
    keep_replicates: bool,
) -> list[Outcome]:
    """Test each statistic, given its (fits, components, draws) replicates."""
    outcomes = [
        _summarize_scalar(values[:, 0], simulated[:, 0], tail)
        for values, simulated, tail in zip(observed, replicates, tails)
    ]
    if sum(values.shape[1] for values in observed) > 1:
        pooled = list(map(pool_values, observed, replicates))
        scores, components = zip(*map(score_vectors, pooled, tails))
        joint_scores = np.stack(scores).max(axis=0)
        for i, outcome in enumerate(outcomes):
            if pooled[i].shape[1] > 1:
                outcome = _summarize_vector(pooled[i], scores[i], components[i])
            adjusted = compute_exceedance(scores[i][:, 0], joint_scores)
            outcomes[i] = outcome._replace(adjusted_p_value=np.maximum(adjusted, outcome.p_value))
    return (
        outcomes if keep_replicates else [result._replace(replicates=None) for result in outcomes]
    )


def _summarize_scalar(
    observed: np.ndarray, replicates: np.ndarray, tail: Tail, *, is_stopped: bool = False
) -> Outcome:
    fit_count, draws = replicates.shape
    extreme_counts = mark_extreme(observed, replicates, *tail).sum(axis=-1).min(axis=0)
    one_sided = extreme_counts.clip(1) / draws if is_stopped else (1 + extreme_counts) / (1 + draws)
    p_value = np.where(np.isnan(observed), np.nan, np.minimum(tail.count * one_sided, 1))
    return Outcome(
        observed=observed[:, None],
        replicates=replicates[:, None],
        statistic=observed,
        component=np.zeros(fit_count, int),
        is_high=(replicates < observed[:, None]).mean(axis=1) > 0.5,
        p_value=p_value,
        adjusted_p_value=p_value,
        draws=np.full(fit_count, draws),
        failed=np.isnan(replicates).sum(axis=1),
    )


def _summarize_vector(pooled: np.ndarray, scores: np.ndarray, component: np.ndarray) -> Outcome:
    extreme = pooled[np.arange(len(pooled)), component]
    is_defined = ~np.isnan(pooled[..., :1])
    p_value = np.where(np.isnan(extreme[:, 0]), np.nan, compute_exceedance(scores[:, 0], scores))
    return Outcome(
        observed=pooled[..., 0],
        replicates=pooled[..., 1:],
        statistic=standardize(extreme)[:, 0],
        component=component,
        is_high=(extreme[:, 1:] < extreme[:, :1]).mean(axis=1) > 0.5,
        p_value=p_value,
        adjusted_p_value=p_value,
        draws=np.full(len(pooled), pooled.shape[-1] - 1),
        failed=(np.isnan(pooled) & is_defined).any(axis=1).sum(axis=1),
    )


def summarize_stopped(
    observed: np.ndarray,
    replicates: Sequence[np.ndarray],
    tail: Tail,
    is_stopped: np.ndarray,
    kept_count: int | None,
) -> Outcome:
    """Test a scalar by Besag and Clifford's rule. Kept replicates are padded to `kept_count`."""
    outcomes = []
    for value, simulated, stopped in zip(observed, replicates, is_stopped):
        outcome = _summarize_scalar(value[None], simulated[None], tail, is_stopped=stopped)
        padded = None
        if kept_count:
            padded = np.full((1, 1, kept_count), np.nan)
            padded[..., : len(simulated)] = simulated
        outcomes.append(outcome._replace(replicates=padded))
    return join_outcomes(outcomes, np.arange(len(outcomes))[:, None], len(outcomes))


def join_outcomes(
    outcomes: Sequence[Outcome], positions: Sequence[np.ndarray] | np.ndarray, fit_count: int
) -> Outcome:
    """Put each of `outcomes` at its `positions`. Any other fit failed, and has NaN or 0."""
    if not outcomes:
        empty = _summarize_scalar(np.zeros(0), np.zeros((0, 1)), Tail("greater"))
        outcomes, positions = [empty._replace(replicates=None)], [np.zeros(0, int)]

    def join_field(*chunks: Any) -> Any:
        if (first := chunks[0]) is None:
            return None
        fill_value = np.nan if first.dtype.kind == "f" else 0
        joined = np.full((fit_count, *first.shape[1:]), fill_value, first.dtype)
        for indices, chunk in zip(positions, chunks):
            joined[indices] = chunk
        return joined

    return Outcome(*map(join_field, *outcomes))
