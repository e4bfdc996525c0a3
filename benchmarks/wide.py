"""The time and memory of reports on fits with hundreds of levels, which must grow smoothly.

python -m benchmarks.wide
"""

import time
import tracemalloc

import numpy as np

import jaxcount as jc

from ._report import header, row


def fit_levels(level_count, **options):
    rng, level = np.random.default_rng(1), np.arange(level_count).repeat(8)
    data = {"g": level, "x": rng.normal(size=len(level)), "y": rng.poisson(5, len(level))}
    return jc.fit("y ~ x + C(g)", data, family="poisson", **options)


def compute_variance_components(group_count):
    rng, group = np.random.default_rng(1), np.arange(group_count).repeat(8)
    y = rng.poisson(np.exp(1 + 0.4 * rng.normal(size=group_count)[group]))
    data = {"y": y, "g": group, "t": np.arange(len(y)) % 2}
    return jc.fit("y ~ t + (t | g)", data, family="poisson").variance_components()


#: Each job, which includes its fit, and its numbers of levels.
JOBS = {
    "anova, clustered": (lambda count: jc.anova(fit_levels(count, cluster="g")), (50, 100, 150)),
    "summary, clustered": (lambda count: fit_levels(count, cluster="g").summary(), (200, 300, 380)),
    "pairwise contrasts": (lambda count: jc.means(fit_levels(count), "g").contrasts(), (200, 400)),
    "variance components": (compute_variance_components, (12, 100)),
}


def main():
    header("job", "levels", "seconds", "peak MB")
    for name, (run_job, level_counts) in JOBS.items():
        for level_count in level_counts:
            run_job(level_count)  # compiles
            start_time = time.perf_counter()
            run_job(level_count)
            seconds = time.perf_counter() - start_time
            tracemalloc.start()
            run_job(level_count)
            row(name, level_count, seconds, tracemalloc.get_traced_memory()[1] / 1e6)
            tracemalloc.stop()


if __name__ == "__main__":
    main()
