"""Convert what earlier checkpoint formats stored to the current one. See docs/checkpoints.md."""

from typing import Any

import numpy as np

from ._manifest import UNHASHED, Analysis
from ._outcomes import Outcomes


def migrate_manifest(record: dict[str, Any]) -> dict[str, Any]:
    """Return the JSON `record` of a manifest of any version, in the current version's fields."""
    analyses = record["analyses"]
    if record["version"] < 2:
        analyses = [*map(_migrate_analysis_from_version_1, analyses)]
    if record["version"] < 3:
        # These versions' hash of the user's code left out values that the code can read.
        analyses = [analysis | {"code": UNHASHED} for analysis in analyses]
        record = record | {"libraries": {}}
    return record | {"analyses": analyses}


def migrate_chunk(arrays: dict[str, np.ndarray], first: int, analysis: Analysis) -> Outcomes:
    """Read a chunk of version 1, whose columns follow the order of `analysis.truth`."""
    shared = {"df": arrays["df"]} if "df" in arrays else {}
    targets = {
        label: {"estimate": estimate, "se": se} | shared
        for label, estimate, se in zip(analysis.truth, arrays["estimate"].T, arrays["se"].T)
    }
    if analysis.test:
        targets["test", analysis.test] = {name: arrays[name] for name in ("statistic", "p_value")}
    return Outcomes(first, arrays["status"], targets, {})


def _migrate_analysis_from_version_1(analysis: dict[str, Any]) -> dict[str, Any]:
    return analysis | {
        "truth": [[*target, "stored"] for target in analysis["truth"]],
        "folder": f"{analysis['scenario_key']}-{analysis['method_key']}",
    }
