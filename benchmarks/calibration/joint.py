"""How often `lrtest(joint=True)` rejects a true null at the 5% level, for correlated responses."""

import argparse
import warnings

import numpy as np
from scipy import stats

import jaxcount as jc

from .._report import device, environment, header, row, verdict

LEVEL, MAX_SIZE, RESPONSE_COUNT, ALPHA = 0.05, 0.065, 10, 0.5
#: The row count, and the correlation of the Gaussian copula.
SETTINGS = ((20, 0.8), (60, 0.4))


def draw_responses(rng, row_count, correlation):
    """Return NB2 counts whose means, from 1 to 30, depend on no covariate."""
    shared, separate = rng.normal(size=row_count), rng.normal(size=(RESPONSE_COUNT, row_count))
    levels = stats.norm.cdf(np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * separate)
    means = np.geomspace(1, 30, RESPONSE_COUNT)[:, None]
    return stats.nbinom.ppf(levels, 1 / ALPHA, 1 / (1 + ALPHA * means))


def compute_p_values(responses, draws, seed):
    """Return that of the sum, the smallest step-down one, and that of independent chi-squares."""
    data = {"arm": np.arange(responses.shape[1]) % 2}
    fits = [jc.fit_many(responses, terms, data=data, progress=False) for terms in ("~ 1", "~ arm")]
    test = jc.lrtest(*fits, draws=draws, joint=True, seed=seed, progress=False)
    independent = stats.chi2.sf(test.statistic, test.df)
    return test.p_value, test.table()["adjusted_p_value"].min(), independent


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    parser.add_argument("--draws", type=int, default=99)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args(arguments)
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    print(environment(device(), peers=False), f"{args.draws} draws, seed {args.seed}.")
    header("Rows", "Correlation", "Joint", "Any step-down", "As if independent", "Target")
    rng = np.random.default_rng(args.seed)
    for row_count, correlation in SETTINGS:
        p_values = [
            compute_p_values(draw_responses(rng, row_count, correlation), args.draws, seed)
            for seed in range(args.datasets)
        ]
        rates = np.mean(np.array(p_values) <= LEVEL, axis=0)
        target = verdict(f"at most {MAX_SIZE:.1%}", rates[:2].max() <= MAX_SIZE)
        row(row_count, f"{correlation:g}", *(f"{100 * rate:.1f}" for rate in rates), target)


if __name__ == "__main__":
    main()
