"""Time a three-way PPML with clustered errors on one core, beside fixest."""

import argparse

import numpy as np

from ._measure import timed
from ._process import has_r, run_python, run_r, time_rust_peer
from ._report import environment, header, row, verdict

FORMULA = "y ~ x + treaty + C(i):C(t) + C(j):C(t) + C(i):C(j)"
YEAR_COUNT, TARGET, MAX_MEGABYTES = 25, 2, 2048


def generate_table(country_count):
    rng = np.random.default_rng(5)
    i, j, t = np.indices((country_count, country_count, YEAR_COUNT)).reshape(3, -1)
    by_year = rng.normal(size=(3, country_count, YEAR_COUNT))
    by_pair = rng.normal(size=(2, country_count, country_count))
    x, treaty = rng.normal(size=len(i)) + by_year[0, i, t], 1.0 * (t > 20 + 10 * by_pair[0, i, j])
    effects = by_year[1, i, t] + by_year[2, j, t] + by_pair[1, i, j]
    y = rng.poisson(np.exp(2 + 0.3 * x + 0.2 * treaty + effects) * rng.gamma(3, 1 / 3, len(i)))
    return {"y": y, "x": x, "treaty": treaty, "i": i, "j": j, "t": t}


def time_fit(country_count):
    """Return the seconds of a second fit, and its coefficients."""
    import jaxcount as jc

    table = generate_table(country_count)
    for _ in range(2):
        seconds, fit = timed(jc.fit, FORMULA, table, family="poisson", cluster="i:j")
    return seconds, fit.params.to_numpy()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--countries", type=int, nargs="+", default=[40, 200])
    parser.add_argument("--rust-python", help="a Python that has fereg")
    args = parser.parse_args()
    print(environment(None))
    header("rows", "seconds", "MB", "fereg", "fixest", "difference in coefficients", "target")
    for count in args.countries:
        result, peer = run_python("gravity.time_fit", count, cores=1), [None] * 3
        (seconds, params), megabytes = result["value"], float(result["megabytes"])
        if has_r():
            fixest = run_r("gravity", cores=1, data=generate_table(count))
            ratio = fixest["seconds"] / seconds
            is_met = ratio >= TARGET and megabytes < MAX_MEGABYTES
            difference = f"{np.abs(params - fixest['params']).max():.0e}"
            peer = fixest["seconds"], difference, verdict(f"{ratio:.2f} times, of {TARGET}", is_met)
        fereg_seconds = time_rust_peer(args.rust_python, "fereg", generate_table(count), 1)
        row(YEAR_COUNT * count**2, seconds, megabytes, fereg_seconds, *peer)


if __name__ == "__main__":
    main()
