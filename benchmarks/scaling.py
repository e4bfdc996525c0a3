"""Warm time of each operation as rows, columns, draws and counts grow, one at a time."""

import argparse
import warnings

import numpy as np

import jaxcount as jc

from ._measure import median_seconds
from ._model import FAMILIES, usual_model
from ._report import device, environment, header, row

USUAL = {"n": 500, "p": 3, "draws": 2000, "mean": 3}
CHANGES = {"n": (50, 5000), "p": (2, 30), "draws": (200, 20_000), "mean": (30_000,)}
OPERATIONS = ("fit", "bootstrap", "gof", "lrtest", "profile", "predict", "simulate")


def operations(family, draws, **shape):
    """A call for each of OPERATIONS. The LR test drops the mean's last column."""
    model = usual_model(family, **shape)
    y, arguments = model.draw(np.random.default_rng(1)), model.arguments()
    fit = jc.fit_arrays(y, **arguments)
    smaller = jc.fit_arrays(y, **arguments | {"X": arguments["X"][:, :-1]})
    return (
        lambda: jc.fit_arrays(y, **arguments).se,
        lambda: jc.bootstrap(fit, draws, seed=1, progress=False).se,
        lambda: jc.gof(fit, draws, seed=1, progress=False),
        lambda: jc.lrtest(smaller, fit, draws=draws, seed=1, progress=False),
        lambda: fit.confint(method="profile"),
        fit.predict,
        lambda: fit.simulate(draws, seed=1),
    )


def warm_milliseconds(call):
    call()
    return 1000 * median_seconds(call)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--family", choices=FAMILIES, default="nb2")
    family = parser.parse_args().family
    warnings.simplefilter("ignore", jc.ConvergenceWarning)

    print(environment(device()), f"Family {family}; all cores; milliseconds a call.")
    header(*USUAL, *OPERATIONS)
    changes = [{name: value} for name, values in CHANGES.items() for value in values]
    for change in [{}, *changes]:
        setting = USUAL | change
        row(*setting.values(), *map(warm_milliseconds, operations(family, **setting)))


if __name__ == "__main__":
    main()
