"""A study of 200 cells and two methods: total time, programs compiled and peak memory."""

import argparse
import math
import warnings

import jax.monitoring

import jaxcount as jc

from . import _study
from ._measure import peak_megabytes, timed
from ._report import device, environment, header, row, verdict

GRID = {
    "n": [20, 30, 40, 50, 75, 100, 150, 200, 300, 500],
    "alpha": [0.0, 0.1, 0.3, 1.0, 3.0],
    "slope": [0.0, 0.2, 0.4, 0.6],
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=10_000)
    replicates = parser.parse_args().replicates
    warnings.simplefilter("ignore", jc.ConvergenceWarning)
    compilations = []

    def listen(event, seconds, **_):
        if event == "/jax/core/compile/backend_compile_duration":
            compilations.append(seconds)

    jax.monitoring.register_event_duration_secs_listener(listen)
    print(environment(device()))
    header("Measure", "Value")
    cells = math.prod(map(len, GRID.values()))
    row("Cells, replicates, methods", f"{cells}, {replicates:,}, 2")
    seconds, failed = timed(_study.run, GRID, replicates)
    row("Total time, with compilation and summary (s)", seconds)
    row("Programs compiled", len(compilations))
    row("Time in the compiler (s)", sum(compilations))
    row("Failed fits", failed)
    maximum = peak_megabytes()
    row("Peak memory (MB)", f"{maximum:,.0f} ({verdict('under 3 GB', maximum < 3000)})")


if __name__ == "__main__":
    main()
