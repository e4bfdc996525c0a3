"""Simulated RNA-seq experiments, and how a test of their genes is scored."""

from typing import NamedTuple

import numpy as np
from scipy.stats import false_discovery_control

import jaxcount as jc

#: The design of the pasilla experiment, with library sizes in millions of reads.
PASILLA = {
    "paired": [0, 0, 1, 1, 0, 1, 1],
    "treated": [0, 0, 0, 0, 1, 1, 1],
    "depth": [13.97, 21.91, 8.36, 9.84, 18.67, 9.57, 10.34],
}
#: Factors on the trend of alpha, from a generator and a number of genes.
SCATTERS = {
    "none": lambda rng, genes: np.ones(genes),
    "lognormal": lambda rng, genes: rng.lognormal(0, 0.6, genes),
    "inverse chi-square": lambda rng, genes: 8 / rng.chisquare(8, genes),
}


class Experiment(NamedTuple):
    counts: np.ndarray
    design: np.ndarray
    depth: np.ndarray
    changed: np.ndarray

    @classmethod
    def simulate(cls, genes, group_size, scatter, seed):
        """In two groups of `group_size`, a tenth of the genes differ by 1.5 to 6 times."""
        rng, treated = np.random.default_rng([seed, group_size]), np.repeat([0.0, 1.0], group_size)
        base, depth = rng.lognormal(4, 1.8, genes), rng.uniform(0.6, 1.4, 2 * group_size)
        alpha = ((0.05 + 1 / (1 + base)) * SCATTERS[scatter](rng, genes))[:, None]
        changed = np.arange(genes) < genes // 10
        effect = changed * rng.choice([-1, 1], genes) * rng.uniform(np.log(1.5), np.log(6), genes)
        mean = depth * base[:, None] * np.exp(effect[:, None] * (treated - 0.5))
        counts = rng.negative_binomial(1 / alpha, 1 / (1 + alpha * mean))
        return cls(counts, np.column_stack([np.ones(2 * group_size), treated]), depth, changed)

    def p_values(self):
        """By the manual's recipe, for the design's last column."""
        options = {"exposure": self.depth, "share_dispersion": True, "progress": False}
        null, full = (
            jc.fit_many(self.counts, X, **options) for X in (self.design[:, :-1], self.design)
        )
        return jc.lrtest(null, full).p_value.to_numpy()

    def score(self, p_values):
        """At a false discovery rate of 5%: the true discoveries, and the share that are false."""
        is_discovery = discoveries(p_values)
        return int((is_discovery & self.changed).sum()), (is_discovery & ~self.changed).sum() / max(
            is_discovery.sum(), 1
        )


def discoveries(p_values):
    return false_discovery_control(np.nan_to_num(np.array(p_values, float), nan=1)) < 0.05
