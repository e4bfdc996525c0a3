"""The profile likelihood of each parameter."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import special

from .._choices import check_level
from .._entry_point import entry_point
from ..fitting import Fit
from ..inference import compute_critical_value
from ._arguments import Term, check_fit, choose_terms
from ._canvas import DATA, GUIDE, MODEL, get_axes_or_figure, label, panels
from ._words import describe_estimate, describe_term

# How far the curve runs past the interval, in standard errors.
_OVERRUN = 0.6
_POINTS = 25


@entry_point
def profile(
    fit: Fit, *, term: Term | None = None, level: float = 0.95, ax: Axes | None = None
) -> Axes | Figure:
    """The profile log-likelihood, with the cut-off that gives the interval.

    Args:
        fit: A fit of any family that has a likelihood.
        term: A term's name, or `(part, term)`. By default each parameter has a panel.
        level: The level of the interval, which is that of `Fit.confint(method="profile")`.
        ax: The axes to draw on, if there is one panel.

    Returns:
        The `Axes` of one panel, or the `Figure` of several.

    Examples:
        >>> fit = jc.fit("slugs ~ field", jc.datasets.slugs())
        >>> ax = jc.plot.profile(fit, term=("dispersion", "Intercept"))
    """
    check_fit("profile", fit)
    check_level(level)
    terms = choose_terms(fit, term)
    if not set(terms) <= set(fit._results.labels):
        fit = Fit(fit._results.with_dummies("the profile of a level"))
    limits = fit.confint(level, "profile")
    critical_value = float(compute_critical_value(level, None))
    curves = fit.profile(special.erf((critical_value + _OVERRUN) / np.sqrt(2)), points=_POINTS)
    labels = fit._results.labels
    targets = fit._results.compute_profile_targets(level)[:, 0]

    axes = panels(len(terms), ax, "Choose one with term=.", sharey=True)
    for ax, selected_term in zip(axes, terms):
        cutoffs = -(targets[:, labels.get_loc(selected_term)] ** 2) / 2
        curve, bounds = (
            curves[curves.index.isin([selected_term])],
            limits.loc[selected_term].to_numpy(),
        )
        ax.plot(curve["value"], curve["loglik"] - fit.loglik, color=DATA, linewidth=2)
        ax.plot(fit.params[selected_term], 0, "o", color=DATA)
        for cutoff in set(cutoffs):
            ax.axhline(cutoff, color=GUIDE, linewidth=0.8, linestyle="--")
        ax.plot(bounds, cutoffs, "o", color=MODEL)
        title = describe_estimate(fit.params[selected_term], bounds[0], bounds[1], level)
        label(ax, describe_term(*selected_term), "Relative log-likelihood", title)
    return get_axes_or_figure(axes)
