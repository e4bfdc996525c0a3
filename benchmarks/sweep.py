"""Run random ordinary analyses through every operation, and report each unexpected outcome.

python -m benchmarks.sweep --seed 1 --count 5000
"""

import argparse
import re
import sys
import time
import traceback
import warnings
from collections import Counter

import numpy as np
from matplotlib.figure import Figure

import jaxcount as jc

from ._analyses import generate_analysis

_SLOW_SECONDS = 30
_MOMENT_DRAWS, _MAX_Z = 200, 6.0


def run_fit(analysis):
    """Where the default estimator is refused as biased, follow the message's advice."""
    try:
        return jc.fit(analysis.formula, analysis.data, **analysis.options)
    except ValueError as error:
        if "large factor" not in analysis.kind or "estimator='ml'" not in str(error):
            raise
        return jc.fit(analysis.formula, analysis.data, **analysis.options, estimator="ml")


def check_moments(fit, analysis):
    """Draws must have the mean and the variance of the fitted distribution."""
    draws = fit.simulate(_MOMENT_DRAWS, seed=1)
    distribution = fit.distribution(random="marginal")
    repeats = analysis.data["w"] if analysis.weight_kind == "frequency" else 1
    mean, variance = (
        np.repeat(values, repeats) for values in (distribution.mean(), distribution.var())
    )
    # The sample moments of a very skewed row, or of one that is nearly constant, say nothing.
    is_usable = (variance < 4 * mean**2) & (variance > 0.1 * fit.family.discrete)
    if fit.family.name == "gaussian":
        is_usable = variance > 0
    if is_usable.any():
        residuals = (draws - mean)[:, is_usable] / np.sqrt(variance[is_usable])
        for name, errors in {"mean": residuals, "variance": residuals**2 - 1}.items():
            by_draw = errors.mean(axis=1)
            tolerance = _MAX_Z * by_draw.std() / np.sqrt(_MOMENT_DRAWS) + 0.1 * (name == "variance")
            assert abs(by_draw.mean()) <= tolerance, (
                f"the draws' {name} is off: {by_draw.mean():.3g}"
            )


def run_lrtest(fit, analysis):
    null = fit.update(". ~ . - x")
    if null.status != "failed":
        assert 0 < jc.lrtest(null, fit, draws=9, seed=1).p_value <= 1


def run_gof(fit, analysis):
    statistics = [
        name for name in jc.resampling.STATISTICS if fit.family.discrete or name != "zeros"
    ]
    test = jc.gof(fit, 9, statistic=analysis.choose(statistics), seed=1)
    assert 0 < test.p_value <= 1, f"the p-value of {test.method} is {test.p_value}"


def draw_plot(fit, analysis):
    axes = Figure().subplots()
    match analysis.choose(["qq", "residuals", "effect", "rootogram"]):
        case "effect":
            jc.plot.effect(fit, "x", ax=axes)
        case "rootogram" if fit.family.discrete:
            jc.plot.rootogram(fit, draws=19, ax=axes)
        case "qq":
            jc.plot.qq(fit, draws=19, ax=axes)
        case _:
            jc.plot.residuals(fit, ax=axes)
    assert axes.has_data()


def run_study(fit, analysis):
    assert len(jc.study(jc.Scenario.from_fit(fit), replicates=3, seed=1).performance())


OPERATIONS = {
    "simulate": check_moments,
    "bootstrap": lambda fit, analysis: jc.bootstrap(fit, 9, seed=1).confint(),
    "gof": run_gof,
    "lrtest": run_lrtest,
    "anova": lambda fit, analysis: jc.anova(fit),
    "means": lambda fit, analysis: jc.means(fit, "arm").contrasts(),
    "plot": draw_plot,
    "study": run_study,
}


def run_analysis(analysis):
    """Return the fit's status, and a traceback for each operation that has a fault."""
    faults = {}
    with warnings.catch_warnings(action="error"):
        for category in (jc.ConvergenceWarning, jc.SeparationWarning):
            warnings.simplefilter("ignore", category)
        try:
            fit = run_fit(analysis)
        except Exception:
            return "raised", {"fit": traceback.format_exc()}
        for name, operation in OPERATIONS.items():
            start_time = time.perf_counter()
            try:
                operation(fit, analysis)
            except Exception as error:
                if not is_documented(error, fit, analysis):
                    faults[name] = traceback.format_exc()
            if (seconds := time.perf_counter() - start_time) > _SLOW_SECONDS:
                print(f"{analysis} {name}: slow, {seconds:.0f} s", flush=True)
    return fit.status, faults


def is_documented(error, fit, analysis):
    """Whether `error` is a refusal that the manual documents for such a fit."""
    options = analysis.options
    refusals = {
        r"has no likelihood|no likelihood of the data": not analysis.has_likelihood,
        r"This fit has clusters": "cluster" in options,
        r"precision weight": analysis.weight_kind == "precision",
        r"fits? failed|status is '(failed|separated)'": fit.status in ("failed", "separated"),
        r"REML fits can be compared|Firth's penalty depends": "estimator" in options,
        r"too large for 64-bit|counts above 2\^53": not (fit.predict() < 1e15).all(),
        r"impossible mean or dispersion": options["link"] != fit.family.links[0],
    }
    patterns = [pattern for pattern, applies in refusals.items() if applies]
    return type(error) is ValueError and any(re.search(p, str(error)) for p in patterns)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--only", type=int, nargs="*", metavar="INDEX", help="with tracebacks")
    parser.add_argument("--family", nargs="*", help="run only these families' analyses")
    parser.add_argument("--kind", nargs="*", help="run only these kinds of model")
    args = parser.parse_args()
    analyses = [generate_analysis(args.seed, index) for index in args.only or range(args.count)]
    analyses = [a for a in analyses if not args.family or a.options["family"] in args.family]
    analyses = [a for a in analyses if not args.kind or a.kind in args.kind]
    statuses, fault_count = Counter(), 0
    # Analyses of one family and link share their executables.
    for analysis in sorted(analyses, key=lambda a: (a.options["family"], a.options["link"])):
        status, faults = run_analysis(analysis)
        statuses[status] += 1
        fault_count += bool(faults)
        for name, text in faults.items():
            print(
                f"{analysis} [{status}] {name}: {text if args.only else text.splitlines()[-1]}",
                flush=True,
            )
    print(f"{fault_count} of {len(analyses):,} analyses had a fault. Statuses: {dict(statuses)}")
    sys.exit(fault_count > 0)


if __name__ == "__main__":
    main()
