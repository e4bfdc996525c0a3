"""What a study consists of, in plain values that need neither its scenarios nor its methods."""

import platform
import sys
from typing import Any, NamedTuple, Self

import numpy as np

from ._grid import Settings
from ._protocols import NO_TRUTH, TrueValue, Truths

#: The values of `Analysis.code` that are not a fingerprint.
NO_USER_CODE, UNHASHED = "", None
_LIBRARIES = ("jaxcount", "JAX", "NumPy", "pandas", "SciPy")


class Analysis(NamedTuple):
    """One method in one cell."""

    settings: Settings
    method: str
    scenario_key: str
    method_key: str
    truth: Truths
    test: str | None
    code: str | None = NO_USER_CODE  # the fingerprint of the user's own functions
    folder: str = ""  # within a checkpoint

    @property
    def place(self) -> tuple[frozenset[tuple[str, Any]], str]:
        return frozenset(self.settings.items()), self.method

    @property
    def where(self) -> str:
        return f" at {self.settings}" if self.settings else ""

    def to_json(self) -> dict[str, Any]:
        # As text, since JSON has neither infinity nor NaN.
        truth = [[*label, repr(value), source] for label, (value, source) in self.truth.items()]
        return self._asdict() | {"truth": truth}

    @classmethod
    def from_json(cls, record: dict[str, Any]) -> Self:
        truth = {
            (part, term): NO_TRUTH if np.isnan(float(text)) else TrueValue(float(text), source)
            for part, term, text, source in record["truth"]
        }
        return cls(**record)._replace(truth=truth)

    def has_same_code(self, stored: Analysis) -> bool:
        """Whether the code of this analysis is known to be that which gave the stored results."""
        if self.code == NO_USER_CODE:
            return stored.code in (NO_USER_CODE, UNHASHED)
        return self.code == stored.code != UNHASHED


class Manifest(NamedTuple):
    seed: int
    replicates: int
    analyses: list[Analysis]
    #: The version of each library that can change a result. Empty if they were not recorded.
    libraries: dict[str, str]

    def describe_upgrade(self) -> str:
        """Name the libraries whose versions may differ from the recorded ones, if any do."""
        current = get_library_versions()
        if not (names := [name for name in current if self.libraries.get(name) != current[name]]):
            return ""
        before, now = (
            ", ".join(f"{name} {versions.get(name)}" for name in names)
            for versions in (self.libraries, current)
        )
        if not self.libraries:
            before = "jaxcount 0.2.0 or earlier, which did not record its libraries' versions"
        return (
            f"it was written with {before}, and this process has {now}. An upgrade can change "
            "results, and NumPy's random streams in particular, so resume with the original "
            "versions. Here, "
        )


def get_library_versions() -> dict[str, str]:
    versions = {name: sys.modules[name.lower()].__version__ for name in _LIBRARIES}
    return {"Python": platform.python_version(), **versions}
