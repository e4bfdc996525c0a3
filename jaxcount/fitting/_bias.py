"""The designs on which maximum likelihood is too biased to be a default.

With a fixed number of rows for each coefficient its bias stays, while its standard errors shrink
(Neyman and Scott's incidental parameters). A Poisson's slopes are free of that, and so are the
tests and intervals of a continuous family, which allow for the lost degrees of freedom.
"""

import numpy as np

from ..design import Dataset
from ..families import Poisson
from ._estimators import MAX_FIRTH_COLUMNS
from ._options import FitOptions
from ._specification import Specification

# With fewer coefficients, the bias is within a few standard errors.
_MIN_COEFFICIENT_COUNT = 100
# For each coefficient. With these many, a dispersion is about 10% too small, which its interval
# allows for, and a binomial's slopes are about 4% too large.
_MIN_ROWS, _MIN_TRIALS = 10, 30


def check_default_estimator(options: FitOptions, spec: Specification, data: Dataset) -> None:
    """Refuse to fit by maximum likelihood unasked, where its estimates would mislead."""
    family = spec.family
    count = len(data.designs["mean"].terms) + (len(data.factor.levels) if data.factor else 0)
    is_exempt = isinstance(family, Poisson) or not family.discrete or data.smooths
    if options.get("estimator") is not None or is_exempt or count < _MIN_COEFFICIENT_COUNT:
        return
    rows = spec.weighting(data).counts
    trials = rows if data.trials is None else rows * data.trials
    rows_each, trials_each = (np.median(x.sum(axis=-1)) / count for x in (rows, trials))
    if family.has_trials and trials_each < _MIN_TRIALS:
        cause = f"{trials_each:.3g} trials for each, so maximum likelihood overestimates the slopes"
        choices = ["estimator='firth'"] * (count <= MAX_FIRTH_COLUMNS)
    elif len(data.designs) > 1 and rows_each < _MIN_ROWS:
        cause = f"{rows_each:.3g} rows for each, so maximum likelihood underestimates the variance"
        choices = ["estimator='reml'", "family='poisson' with cluster="]
    else:
        return
    remedies = ", ".join(["a random effect such as (1 | g) in place of a factor", *choices])
    raise ValueError(
        f"The mean has {count:,} coefficients and {cause}. Use {remedies}, or estimator='ml' to "
        "accept the bias."
    )
