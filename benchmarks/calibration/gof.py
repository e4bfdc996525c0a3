"""How often `check_fit` rejects at the 5% level: when the model is true, and when it is wrong."""

import argparse
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import jaxcount as jc

from .._genes import PASILLA
from .._model import Model, usual_model
from .._process import has_r, run_r
from .._report import device, environment, header, row, verdict

LEVEL, MAX_SIZE = 0.05, 0.065
CHECKS = (
    "frequencies",
    "uniformity",
    "zeros",
    "maximum",
    "dispersion",
    "mean",
    "dispersion_trend",
    "autocorrelation",
    "random_effects",
)


class Case(NamedTuple):
    """`draw(rng, count)` gives responses, to which `formula` is fitted with `options`."""

    draw: Callable
    formula: str
    data: dict
    options: dict
    #: The share of the requested data sets that it takes, if its refits are slow.
    fraction: float = 1.0
    #: Whether to run DHARMa's quantile regressions, which take a second for each data set.
    needs_quantiles: bool = False


def draw_nb2(rng, mean, alpha):
    return rng.poisson(mean * rng.gamma(1 / alpha, alpha, mean.shape))


def build_data(row_count):
    """The usual two covariates, a time, and groups of 10 rows that are not successive."""
    design, rows = usual_model("poisson", row_count).designs["mean"], np.arange(row_count)
    data = {"x": design[:, 1], "b": design[:, 2]}
    return data | {"time": rows, "group": rows % max(row_count // 10, 2)}


def build_usual_case(row_count, truth, other_params, family, fraction=1.0, q=1):
    model = usual_model(truth, row_count, q=q)
    model = Model(truth, model.designs, np.append(model.params[:3], other_params))
    return Case(model.draw, "~ x + b", build_data(row_count), {"family": family}, fraction)


def build_nb2_case(formula, data, mean, alpha, **options):
    def draw(rng, count):
        return draw_nb2(rng, np.tile(mean, (count, 1)), alpha)

    return Case(draw, formula, data, options)


def build_latent_case(draw_effects, formula="~ x + b", family="nb2", fraction=1.0, omit=None):
    """Poisson counts in 200 rows, whose log means gain `draw_effects(rng, count, data)`."""
    data = {name: column for name, column in build_data(200).items() if name != omit}

    def draw(rng, count):
        return rng.poisson(np.exp(1 + 0.3 * data["x"] + draw_effects(rng, count, data)))

    return Case(draw, formula, data, {"family": family}, fraction)


def draw_group_effects(sd, shift=0.0):
    def draw(rng, count, data):
        return (rng.normal(0, sd, (count, 20)) + shift * (np.arange(20) < 3))[:, data["group"]]

    return draw


def draw_ar1_effects(rng, count, data):
    lags = np.abs(np.subtract.outer(data["time"], data["time"]))
    return rng.multivariate_normal(np.zeros(len(lags)), 0.4**2 * 0.6**lags, count)


def list_true_cases():
    arm, blocks = np.arange(6) % 2, build_data(24) | {"block": np.arange(24) % 6}
    block_mean = np.exp(2 + 0.3 * blocks["x"] + 0.1 * blocks["block"])
    pasilla_mean, mixed = 2 * np.array(PASILLA["depth"]), "~ x + b + (1 | group)"
    return {
        "NB2, 6 rows": build_nb2_case("~ arm", {"arm": arm}, 20.0 + 10 * arm, 0.2),
        "NB2, pasilla's 7 rows": build_nb2_case(
            "~ paired + treated", PASILLA, pasilla_mean, 0.05, exposure="depth"
        ),
        "NB2, 24 rows, 8 parameters": build_nb2_case("~ x + C(block)", blocks, block_mean, 0.5),
        "NB2, 40 rows": build_usual_case(40, "nb2", np.log(0.5), "nb2"),
        "NB2, 200 rows": build_usual_case(200, "nb2", np.log(0.5), "nb2"),
        "Poisson, 12 rows": build_usual_case(12, "poisson", [], "poisson"),
        "Poisson, 2,000 rows": build_usual_case(2000, "poisson", [], "poisson", 0.4),
        "ZI Poisson, 100 rows": build_usual_case(100, "zi_poisson", -1, "zi_poisson", 0.6),
        "Mixed Poisson, 200 rows": build_latent_case(
            draw_group_effects(0.5), mixed, "poisson", 0.4
        ),
    }


def list_wrong_cases():
    data, mixed = build_data(200), "~ x + b + (1 | group)"
    return {
        "Extra zeros": build_usual_case(200, "zi_nb2", [np.log(0.2), -1.5], "nb2"),
        "Overdispersion": build_usual_case(200, "nb2", np.log(0.08), "poisson"),
        "Dispersion covariate": build_usual_case(
            200, "nb2", [np.log(0.5), 1.0], "nb2", q=2
        )._replace(needs_quantiles=True),
        "Underdispersion": Case(
            lambda rng, count: rng.binomial(6, 0.3, (count, 200)),
            "~ x + b",
            data,
            {"family": "poisson"},
        ),
        "Quadratic mean": build_nb2_case(
            "~ x + b", data, np.exp(1 + 0.2 * data["x"] ** 2), 0.5
        )._replace(needs_quantiles=True),
        "Autocorrelation": build_latent_case(draw_ar1_effects, omit="group"),
        "Missing grouping": build_latent_case(draw_group_effects(0.25), omit="time"),
        "Shifted groups": build_latent_case(draw_group_effects(0.5, 2.5), mixed, "poisson", 0.5),
    }


def compute_rejection_rates(case, responses, args):
    """Return the rate of each check and of the overall test."""
    fits = jc.fit_many(responses, case.formula, data=case.data, progress=False, **case.options)
    columns = {name: name for name in ("time", "group") if name in case.data}
    if "|" in case.formula:
        del columns["group"]
    result = jc.check_fit(
        fits, args.draws, calibrate=args.calibrate, seed=args.seed, progress=False, **columns
    )
    p_values = {name: result[name].p_value for name in result} | {"overall": result.p_value}
    return {name: np.mean(values.dropna() <= LEVEL) for name, values in p_values.items()}


def compute_dharma_rate(case, responses, seed):
    """Return the name and rate of the DHARMa test that rejects most often, at a true size of 5%.

    Its critical p-value is from one response simulated from the fit to each of `responses`.
    """
    fits = jc.fit_many(responses, case.formula, data=case.data, progress=False, **case.options)
    null_responses = [fits[i].simulate(1, seed=seed + i)[0] for i in range(len(responses))]
    task = {"data": case.data, "formula": f"y {case.formula}", "is_slow": case.needs_quantiles}
    task |= {"Y": np.vstack([responses, null_responses]).T}
    tests = run_r("dharma", family=case.options.get("family", "nb2"), **task)["p_values"]
    rates = {}
    for name, p_values in tests.items():
        wrong, null = np.split(np.nan_to_num(np.array(p_values, float), nan=1), 2)
        critical = np.quantile(null, LEVEL, method="inverted_cdf")
        # A tie rejects with the probability that makes the size exact.
        tie_probability = (LEVEL - np.mean(null < critical)) / np.mean(null == critical)
        rates[name] = np.mean(wrong < critical) + tie_probability * np.mean(wrong == critical)
    best = max(rates, key=rates.get)
    return f"{best} {100 * rates[best]:.1f}"


def report(cases, dataset_count, args, last_column, describe):
    header("Model", "Data sets", *CHECKS, "overall", last_column)
    for name, case in cases.items():
        if args.only and not any(word.lower() in name.lower() for word in args.only):
            continue
        count = max(int(dataset_count * case.fraction), 1)
        responses = case.draw(np.random.default_rng(args.seed), count)
        rates = compute_rejection_rates(case, responses, args)
        cells = (f"{100 * rates[c]:.1f}" if c in rates else None for c in (*CHECKS, "overall"))
        row(name, count, *cells, describe(case, responses, rates))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=2000, help="of each true model")
    parser.add_argument("--wrong-datasets", type=int, default=400, help="of each wrong model")
    parser.add_argument("--draws", type=int, default=199)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calibrate", action=argparse.BooleanOptionalAction)
    parser.add_argument("--only", nargs="+", metavar="WORD", help="the models whose names have one")
    parser.add_argument("--dharma", type=int, default=200, metavar="K", help="DHARMa's data sets")
    args = parser.parse_args(arguments)
    warnings.simplefilter("ignore", jc.ConvergenceWarning)

    def judge_size(case, responses, rates):
        return verdict(f"at most {MAX_SIZE:.1%}", max(rates.values()) <= MAX_SIZE)

    def compare_with_dharma(case, responses, rates):
        if args.dharma and has_r():
            return compute_dharma_rate(case, responses[: args.dharma], args.seed)
        return None

    print(environment(device(), peers=args.dharma > 0), f"{args.draws} draws, seed {args.seed}.")
    report(list_true_cases() if args.datasets else {}, args.datasets, args, "Target", judge_size)
    report(list_wrong_cases(), args.wrong_datasets, args, "DHARMa's best", compare_with_dharma)


if __name__ == "__main__":
    main()
