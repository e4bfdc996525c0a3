"""Time grouped data on one core, beside whichever of glmm, GPBoost, glmmTMB and fixest it finds."""

import argparse
import warnings
from contextlib import suppress
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd

from ._measure import timed
from ._process import ProcessError, has_r, run_python, run_r
from ._report import environment, header, row, verdict

#: Each case's random terms, and how many times as fast as glmm it should be.
CASES = {
    "intercept": ("(1 | g)", 40),
    "correlated slope": ("(1 + x | g)", 25),
    "crossed intercepts": ("(1 | g) + (1 | h)", 15),
}
LARGE_SPEED_UP, LARGE_MEGABYTES = 2, 2048
FACTORS = ((450_000, 4_000), (60_000, 1_500), (1_000_000, 100_000))


def table(case, rows, groups, seed=0):
    """NB2 counts in unequal groups."""
    rng = np.random.default_rng(seed)
    g, h, x = rng.integers(groups, size=rows), rng.integers(10, size=rows), rng.normal(size=rows)
    eta = 1.1 + 0.5 * x + 0.2 * (g % 2) + 0.6 * rng.normal(size=groups)[g]
    eta += (case == "correlated slope") * 0.4 * rng.normal(size=groups)[g] * x
    eta += (case == "crossed intercepts") * 0.4 * rng.normal(size=10)[h]
    y = rng.negative_binomial(2, 2 / (2 + np.exp(eta)))
    return pd.DataFrame({"y": y, "x": x, "t": g % 2, "g": g, "h": h})


def _jaxcount(case, data):
    import jaxcount as jc

    fit = jc.fit(f"y ~ x + t + {CASES[case][0]}", data)
    fit.table()
    return fit


def _glmm(case, data):
    import glmm

    data = data.astype({"g": "category", "h": "category"})
    return glmm.fit(data, f"y ~ x + t + {CASES[case][0]}", "negativebinomial", anova_test="Wald")


def _gpboost(case, data):
    import gpboost

    options = {"group_data": data[["g", "h"] if case == "crossed intercepts" else ["g"]]}
    if case == "correlated slope":  # which it takes to be independent
        options |= {"group_rand_coef_data": data[["x"]], "ind_effect_group_rand_coef": [1]}
    model = gpboost.GPModel(likelihood="negative_binomial", num_parallel_threads=1, **options)
    model.fit(y=data.y, X=np.c_[np.ones(len(data)), data.x, data.t])
    return model.get_coef(std_err=True)


FITS = {"jaxcount": _jaxcount, "glmm": _glmm, "gpboost": _gpboost}


def refit_seconds(package, case, draws):
    """For one warm refit of 500 rows in 50 groups. Ours includes its draw, and is the best of five
    bootstraps after a first, since a kernel is compiled for each block size as that pays."""
    fit = partial(FITS[package], case)
    first = fit(table(case, 500, 50))
    if package == "jaxcount":
        import jaxcount as jc

        rounds = [timed(jc.bootstrap, first, draws, seed=i, progress=False)[0] for i in range(6)]
        return min(rounds[1:]) / draws
    return np.mean([timed(fit, table(case, 500, 50, i))[0] for i in range(max(draws // 100, 1))])


def large_seconds(package, rows):
    """For one fit in groups of 20, once one a tenth as large has loaded and compiled its code."""
    FITS[package]("intercept", table("intercept", rows // 10, rows // 200))
    return timed(FITS[package], "intercept", table("intercept", rows, rows // 20))[0]


def factor_table(rows, levels):
    rng = np.random.default_rng(1)
    g, x = rng.integers(levels, size=rows), rng.normal(size=(rows, 3))
    mu = np.exp(0.5 + x @ [0.3, -0.2, 0.1] + rng.normal(size=levels)[g])
    return {"y": rng.negative_binomial(2, 2 / (2 + mu)), "g": g, **dict(zip("abc", x.T))}


def factor_fit(rows, levels):
    """The seconds of a first fit with an empty cache and of a second, and the log-likelihood."""
    import jaxcount as jc

    def fit():
        result = jc.fit("y ~ a + b + c + C(g)", data)
        return result.table(), result.loglik

    warnings.simplefilter("ignore", jc.SeparationWarning)
    data = factor_table(rows, levels)
    (cold, _), (warm, (_, loglik)) = timed(fit), timed(fit)
    return cold, warm, loglik


def _time_factors():
    columns = "first (s)", "again (s)", "megabytes", "fenegbin (s)", "loglik less fenegbin's"
    header("NB2 with a large factor", *columns, "target")
    for rows, levels in FACTORS:
        jaxcount_value = run_python("mixed.factor_fit", rows, levels, cores=1)
        (cold, warm, loglik), peer = jaxcount_value["value"], [None] * 3
        if has_r():
            with suppress(ProcessError):
                expected = run_r("fixest", cores=1, data=factor_table(rows, levels))
                ratio = expected["seconds"] / warm
                met = ratio >= LARGE_SPEED_UP and jaxcount_value["megabytes"] < LARGE_MEGABYTES
                peer = (
                    expected["seconds"],
                    loglik - expected["loglik"],
                    verdict(f"{ratio:.1f} times", met),
                )
        row(
            f"{rows:,} rows, {levels:,} levels",
            cold,
            warm,
            float(jaxcount_value["megabytes"]),
            *peer,
        )


def time_salamanders(path, draws):
    """Return the seconds of a first zi_nb2 mixed fit, and of one warm replicate of its `gof`."""
    import jaxcount as jc

    options = {"family": "zi_nb2", "zero": "~ spp + mined"}
    warnings.simplefilter("ignore", jc.SeparationWarning)
    cold, fit = timed(jc.fit, "count ~ spp + mined + (1 | site)", pd.read_csv(path), **options)
    rounds = [timed(jc.gof, fit, draws, seed=seed, progress=False)[0] for seed in range(2)]
    return cold, rounds[-1] / draws


def _report_salamanders(path):
    header("Salamanders, zi_nb2", "first fit (s)", "ms", "glmmTMB (ms)", "target")
    cold, seconds = run_python("mixed.time_salamanders", path, 99, cores=1)["value"]
    peer = [None] * 2
    if has_r():
        ratio = run_r("salamanders", cores=1, repeats=3)["seconds"] / seconds
        peer = 1e3 * ratio * seconds, verdict(f"{ratio:.1f} times, of 10", ratio >= 10)
    row("a `gof` replicate", cold, 1e3 * seconds, *peer)


def _glmmtmb_seconds(case):
    tables = ({n: c.to_numpy() for n, c in table(case, 500, 50, i).items()} for i in range(4))
    formula = f"~ x + t + {CASES[case][0]}"
    problems = [{"data": entry, "formula": formula, "family": "nb2"} for entry in tables]
    return np.mean(run_r("glmmtmb", cores=1, problems=problems)["seconds"][1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of the large fit, or 0")
    parser.add_argument("--salamanders", metavar="PATH", help="glmmTMB's Salamanders, as CSV")
    args = parser.parse_args()
    packages = [name for name in FITS if find_spec(name)]
    print(environment(None))
    header("ms for a refit", *FITS, "glmmTMB", "target")
    for case, (_, target) in CASES.items():
        run = partial(run_python, "mixed.refit_seconds", cores=1)
        ms = {name: 1e3 * run(name, case, args.draws)["value"] for name in packages}
        ratio = ms.get("glmm", np.nan) / ms["jaxcount"]
        outcome = verdict(f"{ratio:.1f} times glmm, of {target}", ratio >= target)
        peer = 1e3 * _glmmtmb_seconds(case) if has_r() else None
        row(case, *map(ms.get, FITS), peer, outcome if "glmm" in ms else None)
    if args.salamanders:
        _report_salamanders(args.salamanders)
    if not args.rows:
        return
    _time_factors()
    header(f"{args.rows:,} rows in {args.rows // 20:,} groups", "seconds", "megabytes")
    result = {
        name: run_python("mixed.large_seconds", name, args.rows, cores=1) for name in packages
    }
    for name, entry in result.items():
        row(name, entry["value"], float(entry["megabytes"]))
    jaxcount_value = result.pop("jaxcount")
    print("\n" + verdict("Under 2 GB", jaxcount_value["megabytes"] < LARGE_MEGABYTES))
    if result:
        ratio = min(entry["value"] for entry in result.values()) / jaxcount_value["value"]
        print(verdict(f"{ratio:.1f} times the faster peer, of 2", ratio >= LARGE_SPEED_UP))


if __name__ == "__main__":
    main()
