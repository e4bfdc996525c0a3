"""The shapes of the negative binomial distribution as theta varies and the mean stays at 5.

A small theta piles the probability on zero and stretches the tail. A large one gives the Poisson.
"""

import matplotlib.pyplot as plt
import numpy as np

import jaxcount as jc

MEAN = 5
counts = np.arange(21)

figure, axes = plt.subplots(2, 3, figsize=(10, 5.5), sharex=True, sharey=True, layout="constrained")
for theta, ax in zip([0.5, 1, 2, 5, 20, np.inf], axes.flat):
    # With alpha held fixed, the fit of a single count has that count as its mean.
    distribution = jc.fit("y ~ 1", {"y": [MEAN]}, alpha=1 / theta).distribution()
    variance, zero = distribution.var().item(), distribution.pmf(0).item()
    print(f"theta {theta:4}: variance {variance:5.2f}, P(0) = {zero:.3f}")
    ax.bar(counts, distribution.pmf(counts))
    ax.set_title(f"theta = {theta}, variance {variance:.3g}")

figure.supxlabel("Count")
figure.supylabel("Probability")
figure.savefig("nb-shapes.png")
