"""Time gamrs or fereg, in an environment that has them: python rust_peers.py EXCHANGE_FILE"""

import pickle
import sys
import time
from pathlib import Path

import pandas as pd


def fit_smooths(data, family):
    from gamrs import CrTerm, Gam

    terms = [CrTerm("x", k=10), CrTerm("z", k=10)]
    family = {"nb2": "nb"}.get(family, family)
    return Gam(terms=terms, family=family, method="REML").fit(data[["x", "z"]], data["y"]).vcov_


def fit_gravity(data):
    import fereg

    data = data.assign(pair=data.groupby(["i", "j"]).ngroup())
    formula = "y ~ x + treaty | i^t + j^t + pair"
    return fereg.fepois(formula, data=data, vcov={"CRV1": "pair"}, nthreads=1).se()


def run_task(name, table, repeats, *args):
    """Return the mean seconds of a fit with standard errors, after a first one."""
    fit, data = {"gamrs": fit_smooths, "fereg": fit_gravity}[name], pd.DataFrame(table)
    fit(data, *args)
    start_time = time.perf_counter()
    for _ in range(repeats):
        fit(data, *args)
    return {"seconds": (time.perf_counter() - start_time) / repeats}


if __name__ == "__main__":
    exchange_path = Path(sys.argv[1])
    exchange_path.write_bytes(pickle.dumps(run_task(*pickle.loads(exchange_path.read_bytes()))))
