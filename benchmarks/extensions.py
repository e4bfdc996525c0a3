"""Time a warm refit with smooths, AR(1) effects or a COM-Poisson, beside mgcv and glmmTMB."""

import argparse

import numpy as np
from scipy import signal

from ._measure import timed
from ._process import has_r, run_python, run_r, time_rust_peer
from ._report import environment, header, row, verdict

#: For each case: its family and terms, the peer, our draws and the peer's repeats.
CASES = {
    "smooths": ("poisson", "s(x) + s(z)", "mgcv", 500, 20),
    "nb2 smooths": ("nb2", "s(x) + s(z)", "mgcv", 500, 20),
    "series": ("poisson", "z + ar1(0 + time | 1)", "glmmTMB", 500, 3),
    "panel": ("nb2", "z + ar1(0 + week | site)", "glmmTMB", 100, 3),
    "underdispersed": ("com_poisson", "x + z", "glmmTMB", 100, 2),
}
ROW_COUNT, TARGET = 500, 20


def generate_table(name):
    rng = np.random.default_rng(8)
    x, z = rng.uniform(size=ROW_COUNT), rng.normal(size=ROW_COUNT)
    mean = np.exp(1 + np.sin(5 * x) + 0.4 * np.tanh(2 * z))
    responses = {
        "smooths": rng.poisson(mean),
        "nb2 smooths": rng.negative_binomial(3, 3 / (3 + mean)),
        "underdispersed": rng.binomial(12, 1 / (1 + np.exp(-0.5 * x - 0.2 * z))),
    }
    mean = np.exp(2 + 0.3 * z + signal.lfilter([0.35], [1, -0.8], rng.normal(size=ROW_COUNT)))
    responses |= {"series": rng.poisson(mean), "panel": rng.negative_binomial(8, 8 / (8 + mean))}
    site, week = np.divmod(time := np.arange(ROW_COUNT), 25)
    return {"y": responses[name], "x": x, "z": z, "time": time, "site": site, "week": week}


def time_refit(name):
    """Return the seconds of one replicate, from the faster of two bootstraps after a first."""
    import jaxcount as jc

    family, terms, _, draws, _ = CASES[name]
    fit = jc.fit(f"y ~ {terms}", generate_table(name), family=family)
    rounds = [timed(jc.bootstrap, fit, draws, seed=seed, progress=False)[0] for seed in range(3)]
    return min(rounds[1:]) / draws


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rust-python", help="a Python that has gamrs")
    rust_python = parser.parse_args().rust_python
    print(environment(None))
    header("model", "jaxcount (ms)", "peer", "its ms", "target", "gamrs (ms)")
    for name, (family, terms, peer, _, repeats) in CASES.items():
        seconds, comparison = (
            run_python("extensions.time_refit", name, cores=1)["value"],
            [None] * 2,
        )
        if has_r():
            task = {"name": name, "data": generate_table(name), "repeats": repeats}
            ratio = run_r("extensions", cores=1, **task)["seconds"] / seconds
            comparison = (
                1e3 * ratio * seconds,
                verdict(f"{ratio:.1f} times, of {TARGET}", ratio >= TARGET),
            )
        python = rust_python if peer == "mgcv" else None
        gamrs = time_rust_peer(python, "gamrs", generate_table(name), repeats, family)
        row(f"{family}, {terms}", 1e3 * seconds, peer, *comparison, gamrs and 1e3 * gamrs)


if __name__ == "__main__":
    main()
