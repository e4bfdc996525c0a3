"""Scenarios, methods, performance measures, power and checkpoints."""

from ._function_method import Batch
from ._method import Method
from ._power import power
from ._results import Study
from ._run import study
from ._sample_size import SampleSize, sample_size
from ._scenario import Scenario

__all__ = ["Batch", "Method", "SampleSize", "Scenario", "Study", "power", "sample_size", "study"]
