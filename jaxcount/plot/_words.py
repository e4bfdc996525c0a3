"""Numbers and names as they are written on a plot."""

from typing import Any

import numpy as np
import pandas as pd


def number(value: float, figures: int = 4) -> str:
    """So many significant figures, or all the digits before the point."""
    is_whole = 10 ** (figures - 1) <= abs(value) < 1e12
    text = f"{value:,.0f}" if is_whole else f"{value + 0.0:,.{figures}g}"
    return text.replace("inf", "∞").replace("nan", "NaN").replace("-", "\N{MINUS SIGN}")


def format_distinct_numbers(*values: float) -> list[str]:
    """The values, with enough figures to show how far apart they are."""
    finite = [value for value in values if np.isfinite(value)]
    spread = np.ptp(finite or [0])
    shared = int(np.log10(np.abs(finite).max() / spread) + 0.5) if spread else 0
    return [number(value, 3 + max(shared, 0)) for value in values]


def percent(fraction: float) -> str:
    return f"{100 * fraction:.4g}%"


def format_level(value: Any) -> str:
    if isinstance(value, pd.Timestamp) and value == value.normalize():
        return str(value.date())
    return number(value) if isinstance(value, float) else str(value)


def setting(name: str, value: Any) -> str:
    return f"{name} = {format_level(value)}"


def describe_term(part: str, term: str) -> str:
    return f"{term} ({part})"


def describe_estimate(estimate: float, lower: float, upper: float, level: float) -> str:
    middle, start, end = format_distinct_numbers(estimate, lower, upper)
    return f"Estimate {middle}\n{percent(level)} interval {start} to {end}"
