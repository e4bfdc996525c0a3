"""The result of several simulated tests that share their replicates."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from .._choices import check_choice, check_level
from ..fitting import Results, format_p_value, label_numbers, label_table
from ._ranks import compute_critical_score
from ._test import Test, get_simulated


class Tests:
    """Several tests from one set of refits. `tests[name]` is a `Test`.

    Attributes:
        p_value: The overall p-value: the fraction of replicates in which some statistic is as
            extreme as the most extreme observed one. For a batch it is a Series.
        method: How the replicates were drawn.
        seed: The seed that repeats the simulation.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
        >>> tests = jc.gof(fit, 99, statistic=["uniformity", "maximum"], seed=1)
        >>> tests.p_value, tests["maximum"].p_value
        (0.01, 0.02)
    """

    __test__ = False  # pytest would collect this class by its name

    def __init__(self, fit: Results, tests: Mapping[str, Test], method: str) -> None:
        self._fit, self._tests, self.method = fit, dict(tests), method
        self.seed = next(iter(tests.values())).seed
        adjusted = self._stack_field("adjusted_p_value")
        self.p_value = label_numbers(fit, np.fmin.reduce(adjusted, axis=1), "p_value")

    def __getitem__(self, name: str) -> Test:
        check_choice("statistic", name, self._tests, KeyError)
        return self._tests[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tests)

    def __len__(self) -> int:
        return len(self._tests)

    def table(self) -> pd.DataFrame:
        """Each test's result.

        Returns:
            For each check, within each response of a batch: its `statistic`, its `direction` from
            the replicates, its own `p_value`, and the `adjusted_p_value`, which controls the chance
            that any check fails under a true model.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> jc.gof(fit, 99, statistic=["pearson"], seed=1).table()["direction"].tolist()
            ['high']
        """
        columns = {
            "statistic": self._stack_field("statistic"),
            "direction": np.column_stack([self._describe_direction(name) for name in self]),
            "p_value": self._stack_field("p_value"),
            "adjusted_p_value": self._stack_field("adjusted_p_value"),
        }
        columns["direction"] = np.where(np.isnan(columns["p_value"]), "", columns["direction"])
        return label_table(self._fit, columns, pd.Index(list(self), name="check"))

    def compute_envelopes(self, level: float = 0.95) -> dict[str, pd.DataFrame]:
        """Bounds that hold simultaneously for all statistics of one fit.

        Args:
            level: The chance that a true model leaves none of the bounds.

        Returns:
            For each statistic, the table of `Test.compute_envelope`.

        Examples:
            >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs(), family="poisson")
            >>> tests = jc.gof(fit, 99, statistic=["pearson", "zeros"], seed=1)
            >>> tests.compute_envelopes()["zeros"].eval("observed > upper").item()
            True
        """
        check_level(level)
        simulated = {name: get_simulated(test) for name, test in self._tests.items()}
        scores = {name: values.compute_scores() for name, values in simulated.items()}
        critical = compute_critical_score(np.max(list(scores.values()), axis=0), level)
        return {
            name: values.tabulate(scores[name] <= critical) for name, values in simulated.items()
        }

    def _stack_field(self, field: str) -> np.ndarray:
        """Return a field of the outcomes as (fits, tests)."""
        outcomes = (get_simulated(test).outcome for test in self._tests.values())
        return np.column_stack([getattr(outcome, field) for outcome in outcomes])

    def _describe_direction(self, name: str) -> np.ndarray:
        simulated = get_simulated(self._tests[name])
        words = np.where(simulated.outcome.is_high, "high", "low")
        if simulated.outcome.observed.shape[1] == 1:
            return words
        return words + " at " + simulated.list_extreme_variables()

    def _render(self, render: Callable[..., str]) -> str:
        formatters: dict[str, Any] = dict.fromkeys(
            ("p_value", "adjusted_p_value"), partial(format_p_value, digits=3)
        )
        table = self.table()
        # The direction of a statistic that is within its noise would read as a finding.
        table["direction"] = table["direction"].where(table["p_value"] <= 0.05, "")
        return render(table, max_rows=20, float_format="{:.4g}".format, formatters=formatters)

    def _list_conclusions(self) -> list[str]:
        return [] if self._fit.is_batch else [f"Overall p = {format_p_value(self.p_value)}"]

    def __repr__(self) -> str:
        table = self._render(pd.DataFrame.to_string)
        return "\n".join([self.method, table, *self._list_conclusions()])

    def _repr_html_(self) -> str:
        conclusions = "".join(f"<p>{escape(text)}</p>" for text in self._list_conclusions())
        return f"<p>{escape(self.method)}</p>{self._render(pd.DataFrame.to_html)}{conclusions}"
