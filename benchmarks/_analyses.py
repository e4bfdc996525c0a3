"""Random ordinary analyses: a table, a formula and options. The draws are NumPy's and SciPy's."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special, stats

from jaxcount.families import FAMILIES

from ._model import split

#: The percentage of analyses in each common family. The other families share the rest equally.
#: These take the place of NB2 in a fifth of its analyses.
_FLEXIBLE_FAMILIES = ("nbp", "generalized_poisson", "com_poisson")
_COMMON_FAMILIES = {
    "poisson": 22,
    "nb2": 20,
    "binomial": 15,
    "quasipoisson": 7,
    "gaussian": 6,
    "gamma": 6,
    "quasibinomial": 3,
    "zi_poisson": 3,
}
#: Each kind of model, with its probability among those that suit a family.
KINDS = {
    "plain": 0.4,
    "second design": 0.15,
    "random intercept": 0.08,
    "random slope": 0.02,
    "clustered": 0.07,
    "reml": 0.08,
    "firth": 0.1,
    "large factor": 0.005,
}
#: Kinds that combine the features of others. They are generated only on request.
COMBINED_KINDS = (
    "plain + smooth",
    "random intercept + ar1",
    "random intercept + smooth",
    "random intercept + reml",
    "random intercept + second design",
    "large factor + reml",
    "large factor + random intercept",
    "large factor + random intercept + reml",
)
# Row counts lie just under one of these, so that analyses share the executables of `gof`.
_SIZES = (7, 10, 15, 30, 60, 125, 500, 2000, 5000)


@dataclass
class Analysis:
    index: int
    kind: str
    formula: str
    options: dict
    data: pd.DataFrame
    rng: np.random.Generator = field(repr=False)

    @property
    def weight_kind(self):
        return self.options.get("weight_kind")

    @property
    def has_likelihood(self):
        return not FAMILIES[self.options["family"]].quasi and self.weight_kind != "sampling"

    def choose(self, items):
        return items[self.rng.integers(len(items))]

    def __str__(self):
        size = f"n={len(self.data)}, mean {self.data.y.mean():.3g}"
        return f"{self.index}: {self.formula}, {self.options}, {size}"


def generate_analysis(seed, index, *, family=None, kind=None):
    """Return analysis `index` of `seed`. By default `family` and `kind` are random."""
    rng = np.random.default_rng([seed, index])
    family = FAMILIES[family or _choose_family(rng)]
    kind = kind or _choose_kind(rng, family)
    options = {"family": family.name, "link": family.links[0]}
    if kind in ("plain", "second design", "clustered") and rng.random() < 0.3:
        options["link"] = str(rng.choice(family.links))
    data, formula = _generate_covariates(rng, kind)
    linear = _generate_linear_predictor(rng, data, kind)
    if family.has_trials:
        max_trials = int(_draw_log_uniform(rng, 2 if family.name == "betabinomial" else 1, 2000))
        data["m"], options["trials"] = (
            rng.integers(-(-max_trials // 2), max_trials + 1, len(data)),
            "m",
        )
        mean = special.expit(rng.uniform(-3, 3) + linear)
    else:
        mean = _draw_log_uniform(rng, 0.05, 1e7) * np.exp(linear)
        if options["link"] == "log" and rng.random() < 0.3:
            data["t"], options["exposure"] = _draw_log_uniform(rng, 0.1, 10, len(data)), "t"
            mean = mean * data["t"].to_numpy()
    data["y"] = _draw_response(rng, family.name, mean, data)
    if rng.random() < 0.2:
        _add_weights(rng, family, kind, data, options)
    if "second design" in kind:
        formulas = ["~ (1 | group)"] if "random" in kind else ["~ arm", "~ x"]
        parts = [part for part in family.parts[1:] if part not in family.other_parts]
        options[str(rng.choice(parts))] = str(rng.choice(formulas))
    if kind == "clustered":
        options["cluster"] = "group"
    if kind.endswith(("reml", "firth")):
        options["estimator"] = kind.split()[-1]
    return Analysis(index, kind, formula, options, data, rng)


def _draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def _choose_family(rng):
    names = [name for name in FAMILIES if split(name)[1] not in _FLEXIBLE_FAMILIES]
    rare = (100 - sum(_COMMON_FAMILIES.values())) / (len(names) - len(_COMMON_FAMILIES))
    name = str(rng.choice(names, p=[_COMMON_FAMILIES.get(n, rare) / 100 for n in names]))
    if split(name)[1] == "nb2" and rng.random() < 0.2:
        return name.replace("nb2", rng.choice(_FLEXIBLE_FAMILIES))
    return name


def _choose_kind(rng, family):
    is_suitable = {
        "second design": len(family.parts) > 1,
        "firth": family.exponential and family.discrete and not family.quasi,
    } | dict.fromkeys(["random intercept", "random slope", "reml"], not family.quasi)
    weights = np.array([weight * is_suitable.get(kind, True) for kind, weight in KINDS.items()])
    return str(rng.choice(list(KINDS), p=weights / weights.sum()))


def _generate_covariates(rng, kind):
    kind, *other_features = kind.split(" + ")
    min_row_count = {"random intercept": 15, "random slope": 30, "large factor": 5000}.get(kind, 6)
    sizes = np.array([size for size in _SIZES if size >= min_row_count])
    # Most analyses are small. Mixed ones are slower, so even fewer of them are large.
    probabilities = sizes ** (-0.8 if kind.startswith("random") else -0.3)
    size = rng.choice(sizes, p=probabilities / probabilities.sum())
    row_count = rng.integers(max(int(0.92 * size), 6), size + 1)
    group_count = 1100 if kind == "large factor" else int(_draw_log_uniform(rng, 3, row_count / 2))
    columns = {
        "x": rng.normal(size=row_count),
        "arm": np.resize(["control", "treated"], row_count),
        "group": rng.permutation(np.arange(row_count) % group_count),
    }
    grouped_terms = {
        "random intercept": " + (1 | group)",
        "random slope": " + (1 + x | group)",
        "large factor": " + C(group)",
    }
    formula = "y ~ x + arm" + grouped_terms.get(kind, "")
    if "smooth" in other_features:
        formula += " + s(z)"
        columns["z"] = rng.uniform(size=row_count)
    if "ar1" in other_features:
        formula += " + ar1(0 + time | 1)"
        columns["time"] = np.sort(rng.integers(row_count, size=row_count))
    if "random intercept" in other_features:
        columns["site"], formula = rng.integers(12, size=row_count), f"{formula} + (1 | site)"
    return pd.DataFrame(columns), formula


def _generate_linear_predictor(rng, data, kind):
    spread = rng.choice([0, 0.1, 0.5, 1, 2])
    predictor = spread * (data["x"] + 0.5 * (data["arm"] == "treated")).to_numpy()
    if kind.startswith(("random", "clustered", "large factor")):
        predictor = predictor + rng.choice([0, 0.3, 1]) * rng.normal(size=len(data))[data["group"]]
    if "z" in data:
        predictor = predictor + rng.choice([0, 0.3, 1]) * np.sin(6 * data["z"].to_numpy())
    if "time" in data:
        predictor = predictor + rng.choice([0, 0.3, 1]) * np.sin(data["time"].to_numpy() / 3)
    if "site" in data:
        predictor = predictor + 0.4 * rng.normal(size=len(data))[data["site"]]
    return predictor


def _draw_response(rng, name, mean, data):
    alpha = _draw_log_uniform(rng, 0.003, 3)
    wrapper, base = split(name)
    match name:
        case "gaussian":
            return rng.normal(mean, np.sqrt(alpha) * mean.mean())
        case "gamma":
            return rng.gamma(1 / alpha, alpha * mean)
        case "inverse_gaussian":
            return rng.wald(mean, np.median(mean) / alpha)
        case "binomial":
            return rng.binomial(data["m"], mean)
        case "betabinomial" | "quasibinomial":
            return rng.binomial(data["m"], rng.beta(mean / alpha, (1 - mean) / alpha))
    size = mean / alpha if base == "nb1" else 1 / alpha
    is_poisson = base == "poisson"
    counts = stats.poisson(mean) if is_poisson else stats.nbinom(size, size / (size + mean))
    if base.endswith("_poisson") and rng.random() < 0.5:  # underdispersed
        trials = np.ceil(mean / rng.uniform(0.1, 0.8))
        counts = stats.binom(trials.astype(int), mean / trials)
    response = counts.rvs(len(mean), random_state=rng)
    if wrapper in ("hurdle", "truncated"):
        redrawn = counts.isf(rng.uniform(0.001, 1, len(mean)) * counts.sf(0))
        response = np.where(response > 0, response, np.fmax(redrawn, 1))
    if wrapper in ("hurdle", "zi"):
        response = response * (rng.random(len(mean)) > rng.uniform(0.05, 0.6))
    return response


def _add_weights(rng, family, kind, data, options):
    kinds = ["frequency"]
    if kind in ("plain", "second design"):
        kinds += ["sampling", *["precision"] * family.exponential]
    options["weights"], options["weight_kind"] = "w", str(rng.choice(kinds))
    is_integer = options["weight_kind"] == "frequency"
    data["w"] = rng.integers(1, 4, len(data)) if is_integer else rng.uniform(0.5, 3, len(data))
