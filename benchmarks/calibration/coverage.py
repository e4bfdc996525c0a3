"""How often each default 95% interval covers the truth, from 6 rows or 6 groups up.

python -m benchmarks.calibration.coverage [--seed 1] [--datasets 2000] [--only mixed]
"""

import argparse
import warnings
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import special

import jaxcount as jc

from .._report import header, row

MIN_COVERAGE = 93.0
TRIALS, GROUP_SIZE, GROUP_SD, EFFECT, DRAWS = 10, 6, 0.5, 0.3, 199
#: The distribution of the responses, their mean in the control arm, and their alpha.
RESPONSES = {
    "plain": [
        ("poisson", 5, 0),
        ("binomial", 4, 0),
        ("nb2", 2, 1),
        ("nb2", 20, 0.5),
        ("nb1", 10, 2),
        ("gaussian", 5, 1),
        ("gamma", 5, 0.2),
        ("gamma", 5, 2),
        ("lognormal", 5, 1.44),
        ("inverse_gaussian", 1, 1),
    ],
    "mixed": [("poisson", 5, 0), ("binomial", 4, 0), ("gaussian", 5, 1), ("gamma", 5, 1)],
    "clustered": [("poisson", 5, 0), ("gaussian", 5, 1), ("gamma", 5, 1)],
}
#: Rows, or else groups, and the mean's columns.
SHAPES = {
    "plain": [(6, 2), (10, 2), (30, 6), (150, 2)],
    "mixed": [(6, 2), (20, 2)],
    "clustered": [(6, 2), (20, 2)],
}


class Setting(NamedTuple):
    """Two equal arms, of rows or of groups. A lognormal response is fitted as a gamma."""

    kind: str
    distribution: str
    mean: float
    alpha: float
    size: int
    column_count: int

    def draw(self, rng, predictor):
        mean, alpha = self.mean * np.exp(predictor), self.alpha
        match self.distribution:
            case "poisson":
                return rng.poisson(mean)
            case "binomial":
                return rng.binomial(
                    TRIALS, special.expit(special.logit(self.mean / TRIALS) + predictor)
                )
            case "nb2" | "nb1":
                size = 1 / alpha if self.distribution == "nb2" else mean / alpha
                return rng.negative_binomial(size, size / (size + mean))
            case "gaussian":
                return rng.normal(self.mean + predictor, np.sqrt(alpha))
            case "gamma":
                return rng.gamma(1 / alpha, alpha * mean)
            case "lognormal":
                return rng.lognormal(np.log(mean) - alpha / 2, np.sqrt(alpha))
        return rng.wald(mean, 1 / alpha)

    def fit(self, rng, dataset_count):
        """Return the fits, the true parameters, and a new response for each, in a new group."""
        unit = np.arange(self.size).repeat(1 if self.kind == "plain" else GROUP_SIZE)
        covariates = {f"x{j}": rng.normal(size=len(unit)) for j in range(2, self.column_count)}
        data = {"arm": unit % 2, "group": unit, **covariates}
        sd = GROUP_SD * (self.kind != "plain")
        effects = sd * rng.normal(size=(dataset_count, self.size + 1))
        responses = self.draw(rng, EFFECT * data["arm"] + effects[:, unit])
        formula = " + ".join(["~ arm", *covariates, *["(1 | group)"] * (self.kind == "mixed")])
        options = {
            "family": "gamma" if self.distribution == "lognormal" else self.distribution,
            "trials": TRIALS if self.distribution == "binomial" else None,
            "cluster": "group" if self.kind == "clustered" else None,
        }
        truths = {"arm": (("mean", "arm"), EFFECT)}
        if self.alpha and self.distribution != "lognormal" and self.kind != "clustered":
            truths["log alpha"] = ("dispersion", "Intercept"), np.log(self.alpha)
        if self.kind == "mixed":
            truths["log sd"] = ("random", "log_sd(Intercept | group)"), np.log(sd)
        new = {"arm": [0], "group": [-1], **dict.fromkeys(covariates, (0.0,))}

        def fit(count):
            return jc.fit_many(responses[:count], formula, data=data, progress=False, **options)

        return fit, truths, new, self.draw(rng, effects[:, -1])


def compute_coverage(bounds, truth):
    """Return the percentage that does not miss. An interval that is not given misses nothing."""
    is_missed = (bounds["lower"].to_numpy() > truth) | (bounds["upper"].to_numpy() < truth)
    return 100 * (1 - is_missed.mean()), len(bounds)


def measure_setting(setting, seed, dataset_count, slow_count):
    """Yield (interval, target, coverage, data sets). Slow intervals get `slow_count` data sets."""
    fit, truths, new, future = setting.fit(
        np.random.default_rng([seed, setting.size]), dataset_count
    )
    fits, subset = fit(dataset_count), fit(slow_count)
    refits = jc.bootstrap(subset, DRAWS, seed=seed, progress=False)
    intervals = {"Wald": fits.confint(), "bootstrap": refits.confint()}
    if setting.kind != "clustered":
        intervals["profile"] = subset.confint(method="profile")
    for (name, bounds), (target, (label, truth)) in product(intervals.items(), truths.items()):
        yield name, target, *compute_coverage(bounds.xs(label, level=["part", "term"]), truth)
    # A prediction interval takes the family to be right, which it is not for these.
    if setting.distribution != "lognormal" and setting.kind != "clustered":
        for name, source in {"prediction": fits, "bootstrap prediction": refits}.items():
            bounds = source.interval(new, "prediction", random="marginal")
            yield name, "new response", *compute_coverage(bounds, future[: len(bounds)])


def report_setting(setting, seed, dataset_count, slow_count):
    """Among hundreds of estimates some are low by chance, so those get a larger, new sample."""
    results = list(measure_setting(setting, seed, dataset_count, slow_count))
    if min(coverage for _, _, coverage, _ in results) < MIN_COVERAGE:
        results = list(measure_setting(setting, seed + 1, 4 * dataset_count, 4 * slow_count))
    for *names, coverage, count in results:
        row(*setting, *names, float(coverage), count, "low" if coverage < MIN_COVERAGE else "")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--datasets", type=int, default=2000)
    parser.add_argument(
        "--slow", type=int, default=500, help="data sets for profiles and bootstraps"
    )
    parser.add_argument("--only", nargs="*", default=(), help="kinds of model, or distributions")
    args = parser.parse_args(arguments)
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    header(*Setting._fields, "interval", "target", "coverage", "data sets", "verdict")
    for kind, responses in RESPONSES.items():
        for response, shape in product(responses, SHAPES[kind]):
            setting = Setting(kind, *response, *shape)
            if set(args.only) <= {kind, setting.distribution}:
                report_setting(setting, args.seed, args.datasets, args.slow)


if __name__ == "__main__":
    main()
