"""Fit random mixed models, and count failures and maxima that another start or glmmTMB beats."""

import argparse
import warnings
from collections import Counter

import numpy as np
import pandas as pd
from tqdm import tqdm

import jaxcount as jc

from ._process import has_r, run_r
from ._report import device, environment, header, row, verdict

STRUCTURES = {
    "intercept": "(1 | g)",
    "slope": "(1 + x | g)",
    "independent": "(1 + x || g)",
    "nested": "(1 | g / k)",
    "crossed": "(1 | g) + (1 | h)",
    "each row": "(1 | row)",
}
FAMILIES = ("poisson", "nb2", "binomial")
STATUSES = ("converged", "boundary", "separated", "failed")
TOLERANCE, FAILURE_TARGET = 1e-5, 1e-3


def random_batch(rng, structure, family, size):
    """One design of 3 to 200 unequal groups, and responses with sds of their own from 0 to 3."""
    groups = round(np.exp(rng.uniform(np.log(3), np.log(200))))
    g = np.arange(groups).repeat(2 + rng.poisson(rng.uniform(0, 8), groups))
    rows = len(g)
    data = pd.DataFrame({"g": g, "t": g % 2, "x": rng.normal(size=rows), "row": range(rows)})
    data["k"], data["h"], data["m"] = (
        data.row % 2,
        data.row % rng.integers(3, 11),
        rng.integers(2, 9),
    )

    def effects(codes, maximum=3.0):
        sd = rng.uniform(0, maximum, (size, 1)) * (rng.random((size, 1)) > 0.15)
        return (sd * rng.normal(size=(size, codes.max() + 1)))[:, codes]

    x, loglik = (
        data.x.to_numpy(),
        effects(data.row.to_numpy() if structure == "each row" else g),
    )
    eta = rng.uniform(-1, 2.5, (size, 1)) + rng.normal(0, 0.4, (size, 2)) @ [x, g % 2] + loglik
    if structure in ("slope", "independent"):
        eta += x * (
            effects(g, 1) + (structure == "slope") * rng.uniform(-0.3, 0.3, (size, 1)) * loglik
        )
    elif structure in ("nested", "crossed"):
        eta += effects((2 * data.g + data.k if structure == "nested" else data.h).to_numpy(), 1.5)
    if family == "binomial":
        return data, rng.binomial(data.m, 1 / (1 + np.exp(-eta)))
    size_of_gamma = np.exp(rng.uniform(-0.5, 4, (size, 1)))
    spread = rng.gamma(size_of_gamma, 1 / size_of_gamma, eta.shape) if family == "nb2" else 1
    return data, rng.poisson(spread * np.exp(eta.clip(max=20)))


def survey(problems, seed, size, subset):
    """Tallies for each structure, and up to `subset` problems with their maxima for glmmTMB."""
    tallies, kept = {name: Counter() for name in STRUCTURES}, []
    for i in tqdm(range(-(-problems // size)), disable=None, leave=False):
        structure, family = list(STRUCTURES)[i % 6], FAMILIES[i // 6 % 3]
        data, responses = random_batch(np.random.default_rng([seed, i]), structure, family, size)
        formula = f"~ x + t + {STRUCTURES[structure]}"
        options = {"family": family, "trials": "m" if family == "binomial" else None}
        fits = jc.fit_many(responses, formula, data=data, progress=False, **options)
        plain = jc.fit_many(responses, "~ x + t", data=data, progress=False, **options)
        tallies[structure].update(fits.status)
        tallies[structure]["below no effects"] += int(
            (fits.loglik < plain.loglik - TOLERANCE).sum()
        )
        if len(kept) < subset:
            table = {
                name: column.to_numpy() for name, column in data.assign(y=responses[0]).items()
            }
            problem = {"data": table, "formula": formula, "family": family}
            kept.append((structure, problem, fits.loglik[0]))
    return tallies, kept


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--problems", type=int, default=100_000)
    parser.add_argument("--size", type=int, default=100, help="responses for each design")
    parser.add_argument("--subset", type=int, default=200, help="problems for glmmTMB")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    print(environment(device()))
    tallies, kept = survey(args.problems, args.seed, args.size, args.subset * has_r())
    if kept:
        peer_logliks = run_r("glmmtmb", problems=[problem for _, problem, _ in kept])["logliks"]
        for (structure, _, loglik), peer_loglik in zip(kept, np.array(peer_logliks, float).ravel()):
            lower = not (loglik > peer_loglik - TOLERANCE or np.isnan(peer_loglik))
            tallies[structure].update({"with glmmTMB": 1, "below glmmTMB": int(lower)})
    columns = (*STATUSES, "below no effects", "with glmmTMB", "below glmmTMB")
    header("structure", *columns)
    total = sum(tallies.values(), Counter())
    for name, histogram in (tallies | {"all": total}).items():
        row(name, *(histogram[column] for column in columns))
    rate = total["failed"] / sum(total[status] for status in STATUSES)
    print("\n" + verdict("Under 1 in 1,000 failed", rate < FAILURE_TARGET))
    if kept:
        print(verdict("None below glmmTMB", not total["below glmmTMB"]))


if __name__ == "__main__":
    main()
