"""The statistics that have names, and the options that they read."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from .._choices import check_choice, check_integer
from ..design import encode_series_option
from ..fitting import Results
from ._frequencies import prepare_frequencies
from ._observations import Check, Evaluate, skip_preparation
from ._outcomes import Tail
from ._residual_statistics import (
    build_autocorrelation_check,
    build_cumulative_check,
    build_grouping_check,
    build_normality_check,
    snap_to_zero,
)
from ._sample import Sample
from ._statistics import MAX_WALK_LENGTH, Deviance, Maximum, Pearson, Uniformity, Zeros

_MAX_TOP = 1000
_STATISTICS_BY_OPTION = {
    "by": ("frequencies",),
    "top": ("frequencies",),
    "time": ("autocorrelation",),
    "group": ("autocorrelation", "random_effects", "grouping"),
}


def _measure_zeros(sample: Sample) -> np.ndarray:
    return snap_to_zero(sample.measure(Zeros()))


def _measure_dispersion(sample: Sample) -> np.ndarray:
    return sample.measure(Pearson()) / sample.refits.problem.data.response.shape[1]


def _measure_with_cdf(kind: type[Maximum | Uniformity], sample: Sample) -> np.ndarray:
    is_narrow = sample.regression.model.family.discrete & (
        sample.largest_responses < MAX_WALK_LENGTH
    )
    return sample.measure_variants([kind(False), kind(True)], is_narrow.astype(int))


_WITHOUT_OPTIONS: dict[str, tuple[Evaluate, str]] = {
    "pearson": (partial(Sample.measure, statistic=Pearson()), "two-sided"),
    "deviance": (partial(Sample.measure, statistic=Deviance()), "two-sided"),
    "dispersion": (_measure_dispersion, "two-sided"),
    "zeros": (_measure_zeros, "two-sided"),
    "maximum": (partial(_measure_with_cdf, Maximum), "greater"),
    "uniformity": (partial(_measure_with_cdf, Uniformity), "greater"),
}
#: Those that need neither an option nor random effects.
STATISTICS = ("frequencies", *_WITHOUT_OPTIONS, "mean", "dispersion_trend")


@dataclass(frozen=True)
class Catalog:
    """Builds the named checks of a fit, with the options of `gof`."""

    fit: Results
    by: Any = None
    top: int | None = None
    time: Any = None
    group: Any = None
    max_lag: int = 1

    def build_check(self, name: str) -> Check:
        builders: dict[str, Callable[[], Check]] = {
            "frequencies": self._build_frequencies,
            "mean": partial(build_cumulative_check, self.fit, "mean_scores"),
            "dispersion_trend": partial(build_cumulative_check, self.fit, "dispersion_scores"),
            "autocorrelation": self._build_autocorrelation,
            "random_effects": self._build_random_effects,
            "grouping": self._build_grouping,
        }
        check_choice("statistic", name, [*_WITHOUT_OPTIONS, *builders])
        if name in builders:
            return builders[name]()
        if name == "zeros":
            self._require_counts("statistic='zeros'")
        evaluate, alternative = _WITHOUT_OPTIONS[name]
        return Check(partial(skip_preparation, evaluate), Tail(alternative))

    def list_applicable(self) -> list[str]:
        """Return the names of the checks that `check_fit` runs."""
        family, random = self.fit.family, self.fit.data.random
        has_group = self.group is not None
        applies = {
            "frequencies": True,
            "uniformity": True,
            "zeros": family.discrete and family.support(1)[0] == 0,
            "maximum": True,
            "dispersion": True,
            "mean": True,
            "dispersion_trend": True,
            "autocorrelation": self.time is not None,
            "random_effects": build_normality_check(self.fit) is not None if random else has_group,
            "grouping": bool(random) and has_group and not self._is_group_modelled(),
        }
        return [name for name, is_applicable in applies.items() if is_applicable]

    def reject_unused_options(self, names: Collection[str]) -> None:
        for option, readers in _STATISTICS_BY_OPTION.items():
            if option == "group" and self.fit.data.random:
                readers = tuple(name for name in readers if name != "random_effects")
            if getattr(self, option) is not None and not set(readers) & set(names):
                choices = " or ".join(map(repr, readers))
                raise ValueError(f"{option}= belongs to statistic={choices}.")

    @cached_property
    def _group_codes(self) -> np.ndarray:
        if self.group is None:
            return np.zeros(len(self.fit.data.index), int)
        return pd.factorize(self.fit.data.column(self.group, "group"))[0]

    def _is_group_modelled(self) -> bool:
        assert self.fit.data.random
        return any(
            np.array_equal(pd.factorize(groups.codes.ravel())[0], self._group_codes)
            for groups in self.fit.data.random.groupings
            if groups.part == "mean"
        )

    def _require_counts(self, purpose: str) -> None:
        if not self.fit.family.discrete:
            raise ValueError(f"{purpose} needs counts, not a {self.fit.family.name} model.")

    def _build_frequencies(self) -> Check:
        if self.top is not None:
            self._require_counts("top=")
            check_integer("top", self.top)
            if self.top > _MAX_TOP:
                raise ValueError(
                    f"top may be {_MAX_TOP} at most. Without it, wide cells are chosen."
                )
        levels = None if self.by is None else pd.factorize(self.fit.data.column(self.by, "by"))[0]
        prepare = partial(prepare_frequencies, levels, self.top)
        return Check(prepare, Tail("greater"), same_rows=levels is not None)

    def _build_autocorrelation(self) -> Check:
        if self.time is None:
            raise ValueError("statistic='autocorrelation' needs time=, a column name or an array.")
        column = self.fit.data.column(self.time, "time").reset_index(drop=True)
        times = encode_series_option("time", column)
        return build_autocorrelation_check(times, self._group_codes, self.max_lag)

    def _build_random_effects(self) -> Check:
        if not self.fit.data.random:
            return self._build_grouping()
        if (check := build_normality_check(self.fit)) is None:
            raise ValueError("statistic='random_effects' needs a grouping with 3 or more levels.")
        return check

    def _build_grouping(self) -> Check:
        if self.group is None:
            raise ValueError(
                "The check for a missing grouping needs group=, a column name or an array."
            )
        return build_grouping_check(self._group_codes)
