"""Shared dispersions against edgeR's quasi-likelihood test, and the memory of a sparse job."""

import argparse

import numpy as np
import scipy

import jaxcount as jc

from ._genes import SCATTERS, Experiment
from ._measure import median_seconds, timed
from ._process import has_r, run_python, run_r
from ._report import environment, header, row, verdict

SIZES = (3, 5, 10)
# About one value in twenty is not zero, as in droplet sequencing.
DENSITY = 0.05


def time_tests(genes, seed):
    """For each setting, the p-values and the warm seconds of both fits and the test."""
    result = {}
    for group_size in SIZES:
        for scatter in SCATTERS:
            experiment = Experiment.simulate(genes, group_size, scatter, seed)
            result[group_size, scatter] = experiment.p_values(), median_seconds(experiment.p_values)
    return result


def fit_sparse(genes, cells):
    """The seconds to fit and test a cells by genes matrix, and the share of fits that failed."""
    rng = np.random.default_rng(1)
    stored = int(DENSITY * genes)
    step = genes // stored
    columns = rng.integers(0, step, (cells, stored), np.int32)
    columns += np.arange(0, stored * step, step, np.int32)
    counts = rng.integers(1, 4, cells * stored, np.int8).astype(np.float32)
    starts = stored * np.arange(cells + 1, dtype=np.int32)
    X = scipy.sparse.csr_array((counts, columns.ravel(), starts), (cells, genes))
    table = {"treated": np.arange(cells) % 2, "depth": rng.uniform(0.5, 2, cells)}

    def test():
        fits = jc.fit_many(X.T, "~ treated", data=table, exposure="depth", progress=False)
        return float(jc.wald(fits, "treated").p_value.isna().mean())

    return timed(test)


def discoveries(genes, seed):
    result = run_python("genomics.time_tests", genes, seed, cores=1)["value"]
    columns = ("true discoveries", "false, %", "seconds")
    header("samples", "scatter", *columns, *(f"edgeR: {name}" for name in columns), "targets")
    for (group_size, scatter), (p_values, seconds) in result.items():
        experiment = Experiment.simulate(genes, group_size, scatter, seed)
        true, false = experiment.score(p_values)
        cells, targets = [true, 100 * false, seconds], [verdict("6% false", false <= 0.06)]
        if has_r():
            peer = run_r("edger", cores=1, **experiment._asdict())
            peer_true, peer_false = experiment.score(peer["p_values"])
            cells += [peer_true, 100 * peer_false, peer["seconds"]]
            targets.append(verdict("as many", true >= peer_true))
            targets.append(verdict("half the time", seconds <= peer["seconds"] / 2))
        row(
            f"{group_size} + {group_size}",
            scatter,
            *cells,
            *[None] * (6 - len(cells)),
            "; ".join(targets),
        )


def memory(genes, cells):
    result = run_python("genomics.fit_sparse", genes, cells, cores=1)
    seconds, untested = result["value"]
    header("genes", "cells", "peak MB", "seconds", "untested, %", "target")
    target = verdict("4 GB", result["megabytes"] < 4096)
    row(genes, cells, float(result["megabytes"]), seconds, 100 * untested, target)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--genes", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=3)
    parser.add_argument(
        "--sparse", type=int, nargs=2, metavar=("GENES", "CELLS"), help="measure memory instead"
    )
    args = parser.parse_args()
    print(environment(None), "One core.")
    if args.sparse:
        memory(*args.sparse)
    else:
        discoveries(args.genes, args.seed)


if __name__ == "__main__":
    main()
