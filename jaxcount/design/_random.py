"""From random terms and a table to the codes of groups."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ._design import Design
from ._encoder import Encoder, Levels
from ._factors import Factor, _check_exact, check_distinct_labels, get_sort_key
from ._formula import Formula, Term
from ._frames import EXACT_INTEGERS, Columns
from ._groups import Groups, RandomDesign, SerialGroups
from ._random_formula import RandomFormula, RandomTerm
from ._rows import reject_rows
from ._times import count_steps, list_ordered_levels

MAX_EFFECTS_A_GROUP = 10
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


def build_random_design(
    formula: RandomFormula,
    effects_of: Callable[[Formula], Design],
    get_groupings: Callable[[RandomTerm], Groups],
) -> RandomDesign:
    """Terms with the same group make one grouping, and are independent of each other."""
    groupings = []
    for name, terms in formula.groups.items():
        designs = [effects_of(term.effects) for term in terms]
        names = tuple(effect for design in designs for effect in design.terms)
        if len(set(names)) < len(names):
            raise ValueError(
                f"{max(names, key=names.count)!r} has two random effects for {name!r}. A term has "
                f"an intercept unless it says otherwise: write (1 | {name}) + (0 + x | {name})."
            )
        if len(names) > MAX_EFFECTS_A_GROUP:
            raise ValueError(
                f"Too large: each {name!r} has {len(names):,} random effects, and the limit is "
                f"{MAX_EFFECTS_A_GROUP}. For a factor f, write (1 | {name}) + (1 | {name}:f)."
            )
        term_indices = np.repeat(np.arange(len(terms)), [len(design.terms) for design in designs])
        is_correlated = [terms[i].structure == "correlated" for i in term_indices]
        below = [(a, b) for b in range(len(names)) for a in range(b + 1, len(names))]
        below = [
            (a, b) for a, b in below if term_indices[a] == term_indices[b] and is_correlated[a]
        ]
        below += [(1, 0)] * (terms[0].structure == "ar1")  # an effect and the previous step's
        entries = np.array([*((a, a) for a in range(len(names))), *below]).T
        vectors = [column for design in designs for column in np.moveaxis(design.matrix, -1, 0)]
        columns = np.stack(np.broadcast_arrays(*vectors), axis=-1)
        groups = get_groupings(terms[0])
        groupings.append(replace(groups, columns=columns, terms=names, entries=entries))
    return RandomDesign.of(groupings)


@dataclass(frozen=True)
class RandomEncoder(Encoder):
    """An encoder that also learns the labels of each grouping."""

    formula: RandomFormula
    groups: dict[str, pd.Index] = field(default_factory=dict)

    def encode(self, columns: Columns, index: pd.Index, replicate_count: int = 1) -> RandomDesign:
        return build_random_design(
            self.formula,
            lambda formula: self.build_effects_encoder(formula).encode(columns, index),
            lambda term: self.encode_groups(term, columns, index),
        )

    def build_effects_encoder(self, formula: Formula) -> Encoder:
        """Return the encoder of one term's effects, which learns into this one."""
        return Encoder(formula, self.levels, self.states)

    def encode_groups(self, term: RandomTerm, columns: Columns, index: pd.Index) -> Groups:
        """Return the groups of `term`, as yet with no effects."""
        name, values = term.name, label_groups(term.group, columns, index)
        if name in self.groups:
            codes = _look_up(name, values, self.groups[name])
        else:
            codes, self.groups[name] = _factorize_labels(
                name, values, [x.code is None for x in term.group]
            )
            if term.structure == "ar1":
                codes = self._sort_by_time(term, values, codes)
        empty = np.zeros((len(codes), 0))
        groups = Groups(name, self.groups[name], codes, empty, (), empty, term.part)
        return self._locate_times(term, values, groups) if term.structure == "ar1" else groups

    def _sort_by_time(self, term: RandomTerm, values: pd.Index, codes: np.ndarray) -> np.ndarray:
        labels, time = self.groups[term.name], term.group[-1].name
        if levels := list_ordered_levels(values.get_level_values(-1)):
            self.states[term.name] = {"levels": levels}
        steps = count_steps(time, labels.get_level_values(-1), levels)
        order = np.lexsort([steps, _get_series(labels).factorize()[0]])
        self.groups[term.name] = labels[order]
        return np.argsort(order)[codes]

    def _locate_times(self, term: RandomTerm, values: pd.Index, groups: Groups) -> SerialGroups:
        labels, time, is_new = groups.labels, term.group[-1].name, groups.codes < 0
        series, series_labels = _get_series(labels).factorize()
        times = [*labels.get_level_values(-1), *values[is_new].get_level_values(-1)]
        levels = self.states.get(term.name, {}).get("levels")
        all_steps = count_steps(time, times, levels)
        fitted_steps = count_steps(time, times[: len(labels)] or times, levels)
        if len(labels) and np.ptp(all_steps[: len(labels)]) != np.ptp(fitted_steps):
            raise ValueError(
                f"The new rows have values of {time!r} that are not a whole number of steps from "
                f"the fitted ones, so {term.name} gives them no correlation."
            )
        steps, new_steps = np.split(all_steps, [len(labels)])
        row_series, row_steps = (np.append(x, -1)[groups.codes] for x in (series, steps))
        row_series[is_new] = _look_up(term.name, _get_series(values[is_new]), series_labels)
        row_steps[is_new] = new_steps
        return SerialGroups(
            **vars(groups), series=series, steps=steps, row_series=row_series, row_steps=row_steps
        )


def _get_series(labels: pd.Index) -> pd.Index:
    """Return `labels` without their times."""
    return labels.droplevel(-1) if labels.nlevels > 1 else pd.Index(np.zeros(len(labels), int))


def build_encoder(part: str, formula: Formula, levels: Levels, may_cross: bool) -> Encoder:
    if isinstance(formula, RandomFormula):
        return RandomEncoder(formula, levels)
    return Encoder(
        formula, levels, may_absorb=part == "mean", may_cross=may_cross and part == "mean"
    )


def label_groups(group: Term, columns: Columns, index: pd.Index) -> pd.Index:
    """Each row's label, which is a tuple for a product of several columns."""
    arrays = []
    for expression in group:
        value = expression.evaluate(columns, {})
        arrays.append(pd.Series(value.values if isinstance(value, Factor) else value).array)
        reject_rows(
            f"{expression.name!r} has no value", index, pd.isna(arrays[-1]), "Give them a group."
        )
    return pd.Index(arrays[0]) if len(arrays) == 1 else pd.MultiIndex.from_arrays(arrays)


def _factorize_labels(
    name: str, values: pd.Index, is_bare: list[bool]
) -> tuple[np.ndarray, pd.Index]:
    """Return each row's code, and the sorted labels. Those of bare columns are checked."""
    if values.dtype == object and values.nlevels == 1:
        values = values.astype(pd.CategoricalDtype(sorted(values.unique(), key=get_sort_key)))
        is_case_sensitive = [False]
    else:
        columns = map(values.get_level_values, range(values.nlevels))
        is_case_sensitive = [isinstance(column.dtype, pd.CategoricalDtype) for column in columns]
    codes, labels = values.factorize(sort=True)
    levels = labels.levels if isinstance(labels, pd.MultiIndex) else [labels]
    for level, is_checked, has_case in zip(levels, is_bare, is_case_sensitive):
        if level.dtype.kind == "f":
            _check_exact(name, level[np.abs(level) >= EXACT_INTEGERS])
        elif level.dtype.kind == "O" and is_checked:
            check_distinct_labels(name, level.tolist(), is_case_sensitive=has_case)
    if isinstance(labels, pd.MultiIndex):
        return codes, labels.set_levels([*map(_as_typed, labels.levels)])
    return codes, _as_typed(labels)


def _as_typed(labels: pd.Index) -> pd.Index:
    """Whole numbers were read as floats."""
    is_integral = (
        labels.dtype.kind == "f" and (labels % 1 == 0).all() and abs(labels).max() < 2.0**63
    )
    return labels.astype(int) if is_integral else pd.Index(np.asarray(labels))


def _look_up(name: str, values: pd.Index, labels: pd.Index) -> np.ndarray:
    """A label that the fit did not see is a new group, unless it is an old one typed otherwise."""
    codes = labels.get_indexer(values)
    if (codes < 0).any():
        labels_by_key = {key: label for label in labels.tolist() for key in _list_spellings(label)}
        for label in values[codes < 0].unique().tolist():
            for key in labels_by_key.keys() & _list_spellings(label):
                raise ValueError(
                    f"The new rows have the {name} {label!r}, where the fit has "
                    f"{labels_by_key[key]!r}. "
                    "Give it that label, or if it is new, another."
                )
    return codes


def _list_spellings(label: Any) -> list[object]:
    """Return keys that are the same for a label however a file's reader has typed it."""
    if isinstance(label, tuple):
        return list(product(*map(_list_spellings, label)))
    text = str(label).strip().casefold()
    with suppress(ValueError):
        number = float(text)
        if abs(number) < EXACT_INTEGERS:
            return [float(np.float32(number)) if number % 1 else number]
    if _ISO_DATE.match(text):
        with suppress(ValueError):
            time = pd.Timestamp(text)
            return [time.tz_localize(None), time.tz_convert(None) if time.tz else time]
    return [text]
