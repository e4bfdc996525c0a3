"""How often the default tests reject true nulls at 5% in small samples.

python -m benchmarks.calibration.size [--seed 1] [--replicates 4000] [--only nb2]
"""

import argparse
import itertools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

import jaxcount as jc

SHAPES = ((6, 2), (12, 2), (12, 4), (30, 2), (30, 10), (60, 2), (100, 4), (99, 33))
TRIALS, CLUSTER_SIZE = 20, 8


class Cell(NamedTuple):
    """The mean has an intercept, two equal arms, and normal covariates. None has any effect."""

    family: str
    rows: int
    columns: int
    mean: float
    alpha: float

    @property
    def excess(self) -> float:
        """The variance that the dispersion adds, over that of the simpler family."""
        return {
            "nb1": self.alpha,
            "betabinomial": (TRIALS - 1) * self.alpha / (1 + self.alpha),
            "gamma": np.inf,
            "inverse_gaussian": np.inf,
        }.get(self.family, self.alpha * self.mean)

    def draw(self, rng: np.random.Generator, replicates: int) -> np.ndarray:
        shape, mean, alpha = (replicates, self.rows), self.mean, max(self.alpha, 1e-9)
        if self.family == "betabinomial":
            chance = mean / TRIALS
            return rng.binomial(TRIALS, rng.beta(chance / alpha, (1 - chance) / alpha, shape))
        if self.family == "inverse_gaussian":
            return rng.wald(mean, 1 / alpha, shape)
        size = mean / alpha if self.family == "nb1" else 1 / alpha
        rate = rng.gamma(size, mean / size, shape)
        return rate if self.family == "gamma" else rng.poisson(rate)


def cells() -> Iterator[Cell]:
    settings = {
        "nb2": [(0.5, 0), (0.5, 2), (5, 0), (5, 0.2), (5, 0.8), (5, 2), (500, 0.008), (500, 2)],
        "nb1": [(0.5, 2), (5, 0), (5, 2), (500, 2), (50, 4)],
        "betabinomial": [(2, 0.3), (10, 0.05), (10, 0.3), (6, 2)],
        "gamma": [(5, 0.1), (5, 2)],
    }
    for family, pairs in settings.items():
        for shape, pair in itertools.product(SHAPES, pairs):
            yield Cell(family, *shape, *pair)


def _design(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    arm = np.arange(rows) % 2
    return np.column_stack([np.ones(rows), arm, rng.normal(size=(rows, columns - 2))])


def _rate(p_values: pd.Series) -> float:
    """A test that cannot be made does not reject."""
    return 100 * (p_values < 0.05).mean()


def sizes(cell: Cell, seed: int, replicates: int, **options: object) -> dict[str, float]:
    """Percent rejected by the Wald and likelihood-ratio tests of the arms, and of every term."""
    rng = np.random.default_rng([seed, cell.rows, cell.columns, int(cell.mean * (9 + cell.alpha))])
    X, Y = _design(rng, cell.rows, cell.columns), cell.draw(rng, replicates)
    trials = np.full(cell.rows, TRIALS) if cell.family == "betabinomial" else None

    def fit(design: np.ndarray) -> jc.Fits:
        return jc.fit_many(Y, design, family=cell.family, trials=trials, progress=False, **options)

    full = fit(X)
    terms = np.eye(len(full.labels))[1 : cell.columns]
    tests = {"Wald": jc.wald(full, terms[:1]), "LR": jc.lrtest(fit(np.delete(X, 1, 1)), full)}
    if cell.columns > 2:
        tests |= {"joint Wald": jc.wald(full, terms), "joint LR": jc.lrtest(fit(X[:, :1]), full)}
    return {name: _rate(test.p_value) for name, test in tests.items()}


def cluster_sizes(family: str, clusters: int, seed: int, replicates: int) -> dict[str, float]:
    """The same for arms of unequal clusters, a covariate within them, and both together."""
    rng = np.random.default_rng([seed, clusters])
    cluster = np.repeat(np.arange(clusters), rng.integers(4, 2 * CLUSTER_SIZE - 3, clusters))
    X = np.column_stack([np.ones(len(cluster)), cluster % 2, rng.normal(size=len(cluster))])
    predictor = 1.5 + 0.4 * rng.normal(size=(replicates, clusters))[:, cluster]
    Y = rng.normal(predictor) if family == "gaussian" else rng.poisson(np.exp(predictor))
    fits = jc.fit_many(Y, X, family=family, cluster=cluster, progress=False)
    terms = np.eye(len(fits.labels))
    selected = {"arms": terms[1:2], "within": terms[2:3], "joint": terms[1:3]}
    return {name: _rate(jc.wald(fits, rows).p_value) for name, rows in selected.items()}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--replicates", type=int, default=4000)
    parser.add_argument("--only", help="a family, or 'clusters'")
    args = parser.parse_args(arguments)
    warnings.simplefilter("ignore", jc.ConvergenceWarning)

    def show(case: object, rates: dict[str, float], minimum: float) -> None:
        marked = (
            f"{name} {x:.1f}{'' if minimum <= x <= 7 else ' (!)'}" for name, x in rates.items()
        )
        print(f"| {case} | {' | '.join(marked)} |", flush=True)

    for cell in cells():
        if args.only in (None, cell.family):
            rates = sizes(cell, args.seed, args.replicates)
            show(" | ".join(map(str, cell)), rates, 3 * (cell.excess >= 4))
    if args.only in (None, "clusters"):
        for family, count in itertools.product(("gaussian", "poisson", "nb2"), (6, 10, 20, 40)):
            rates = cluster_sizes(family, count, args.seed, args.replicates)
            show(f"{family} | {count} clusters", rates, 3)


if __name__ == "__main__":
    main()
