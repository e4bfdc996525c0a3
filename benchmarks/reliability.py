"""Fit random problems down several paths, and count failures, disagreements and false optima."""

import argparse
import sys
import traceback
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import jax
import numpy as np
from scipy import special
from tqdm import tqdm

import jaxcount as jc
from jaxcount.solver import Steepness, compute_start_values, project, solve_with_line_search

from ._model import CONTINUOUS, FAMILIES
from ._paths import PATHS, use_path
from ._problems import ROWS, random_batch, select_problems
from ._process import has_r, run_r
from ._python_peers import statsmodels_fit
from ._report import device, environment, header, row, verdict

TOLERANCE = 1e-5
STATUSES = ("converged", "boundary", "separated", "failed")
FAULTS = (
    "paths differ",
    "below the truth",
    "below a run from the truth",
    "below a fixed alpha",
    "wrong loglik",
    "unexplained NaN",
    "crashed",
)
FAILURE_TARGETS = {"constant": 1e-4, "design": 1e-3}
OTHER_FAMILIES_TARGET = 1e-3
PEER_COLUMNS = ("problems", "peer failed", "peer converged lower", "jaxcount lower")
# Of each batch: the members fitted singly too, and those that are fitted with each alpha held.
SINGLES, WITNESSES, ALPHAS = 2, 25, (1e-4, 1e-2, 0.3, 3)
MIN_PREDICTOR = -20.0  # a part that is absent has no finite coordinates on a log scale
MAX_EXAMPLE_COUNT = 200  # offenders kept for each fault


@dataclass
class Survey:
    """`tallies` counts statuses and faults for `"constant"` dispersion and for a `"design"`."""

    tallies: dict = field(default_factory=lambda: defaultdict(Counter))
    offenders: dict = field(default_factory=lambda: defaultdict(list))  # fault: [(model, y)]
    subset: list = field(default_factory=list)  # (model, y, loglik), for the peers

    def keep(self, fault, model, y):
        if len(self.offenders[fault]) < MAX_EXAMPLE_COUNT:
            self.offenders[fault].append((model, y))


def survey(family, problems, *, seed=1, size=250, subset=0, rows=ROWS, paths=("large batch",)):
    """Fit `problems` in batches of `size`, setting aside `subset` constant-dispersion ones."""
    result = Survey()
    starts = range(0, problems, size)
    quota = -(-3 * subset // len(starts))  # spread over the batches, half of which qualify
    for start in tqdm(starts, desc=family, disable=None, leave=False):
        rng = np.random.default_rng([seed, start])
        model, Y = random_batch(rng, family, min(size, problems - start), rows)
        kind = "design" if {"Z", "zero"} & set(model.arguments()) else "constant"
        flags, loglik = check(model, Y, paths)
        result.tallies[kind].update({"problems": len(Y)})
        for name, flag in flags.items():
            result.tallies[kind][name] += int(flag.sum())
            for i in np.flatnonzero(flag & (name in ("failed", *FAULTS))):
                result.keep(name, select_problems(model, i), Y[i].copy())
        if kind == "constant":
            for i in range(min(quota, len(Y), subset - len(result.subset))):
                result.subset.append((select_problems(model, i), Y[i].copy(), loglik[i]))
    return result


def check(model, Y, paths):
    """Fit a batch: a mask for each status and fault, and the log-likelihoods (NaN if failed)."""
    try:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            fits = _fit(model, Y, "small batch")
            differs, highest_held = _paths_differ(model, Y, fits, paths), _with_alpha_held(model, Y)
            from_truth = solve_from_truth(model, fits)
    except Exception:
        traceback.print_exc()
        return {"crashed": np.ones(len(Y), bool)}, np.full(len(Y), np.nan)
    flags = {status: np.array(fits.status == status) for status in STATUSES}
    loglik = np.where(flags["failed"], np.nan, fits.loglik)
    flags["no maximum"] = flags["failed"] & _unbounded(model)
    flags["failed"] &= ~flags["no maximum"]
    params = fits.params.to_numpy()
    missing = np.isnan(params) | np.isnan(fits.se.to_numpy())
    in_mean = missing[:, : model.designs["mean"].shape[-1]].any(axis=1)
    unexplained = (flags["converged"] & missing.any(axis=1)) | (flags["boundary"] & in_mean)
    with np.errstate(invalid="ignore"):
        error = np.abs(loglik - model.loglik(Y, np.where(np.isnan(params), 0, params)))
    return flags | {
        "paths differ": differs,
        "below a fixed alpha": loglik < highest_held - TOLERANCE,
        "below a run from the truth": loglik < from_truth - TOLERANCE,
        "below the truth": loglik < model.loglik(Y) - TOLERANCE,
        "wrong loglik": flags["converged"] & (error > TOLERANCE),
        "unexplained NaN": (unexplained & ~_aliased(model, Y))
        | (np.isnan(loglik) & ~flags["failed"] & ~flags["no maximum"]),
    }, loglik


def _fit(model, Y, path, **changes):
    with use_path(path):
        return jc.fit_many(Y, **model.arguments() | changes, progress=False)


def _paths_differ(model, Y, fits, paths):
    def differ(other, selected=slice(None)):
        difference = np.abs(np.asarray(other.loglik) - fits.loglik.to_numpy()[selected])
        return (difference > TOLERANCE) | (
            np.asarray(other.status) != fits.status.to_numpy()[selected]
        )

    is_different = np.any([differ(_fit(model, Y, path)) for path in paths], axis=0)
    for i in range(min(SINGLES, len(Y))):
        is_different[i] |= differ(jc.fit_arrays(Y[i], **select_problems(model, i).arguments()), i)
    return is_different


def _with_alpha_held(model, Y):
    """A lower bound on the maximum, from fits that have no search over alpha to get wrong."""
    highest, subset = np.full(len(Y), -np.inf), slice(WITNESSES)
    if "dispersion" in model.designs:
        fixed = [
            _fit(select_problems(model, subset), Y[subset], "small batch", Z=None, alpha=a)
            for a in ALPHAS
        ]
        highest[subset] = np.fmax.reduce([fits.loglik for fits in fixed])
    return highest


@np.errstate(all="ignore")
@jax.enable_x64(True)
def solve_from_truth(model, fits):
    """Return the log-likelihood at the local maximum that the true parameters lead to.

    It is NaN at a spike, which fits single rows and is no estimate. See docs/statuses.md.
    """
    problem = fits._results.regression.problem(fits._results.data.response)
    start = compute_start_values(problem.likelihood)
    truth = np.split(model.params, np.cumsum([X.shape[-1] for X in model.designs.values()]), -1)
    for part, (X, beta, at) in enumerate(zip(model.designs.values(), truth, problem.data.slices)):
        predictor = np.matvec(X, beta).clip(MIN_PREDICTOR if part else None)
        if problem.model.is_level(part):
            inverse_link = special.expit if list(model.designs)[part] == "zero" else np.exp
            value = inverse_link(predictor[:, :1])
            predictor = problem.model.links[part].predictor(value)
        start[:, at] = project(problem.data, part, predictor)
    solution = solve_with_line_search(problem, start)
    is_spike = np.zeros(len(start), bool)
    if any(not np.isin(X, (0, 1)).all() for X in list(model.designs.values())[1:]):
        is_spike = Steepness.of(problem).exceeds(solution.params) | solution.direction.any(axis=1)
        # A density is unbounded as an extreme row's variance shrinks, so no maximum is highest.
        is_spike |= model.family in CONTINUOUS
    return np.where(solution.failed | is_spike, np.nan, solution.loglik)


def compare_with_peers(result):
    """Yield each NB2 peer's name and tally on the survey's subset."""
    problems = [{"y": y, "mean": model.designs["mean"]} for model, y, _ in result.subset]
    for peer in [*(["glm.nb", "fastglm_nb"] if has_r() else []), "statsmodels"]:
        if peer == "statsmodels":
            answers = [statsmodels_fit(problem["y"], problem["mean"]) for problem in problems]
        else:
            answers = run_r("reliability", peer=peer, problems=problems)["answers"]
        histogram = Counter(problems=len(problems))
        for (model, y, loglik), answer in zip(result.subset, answers):
            params = answer["params"]
            gain = np.nan if params is None else model.loglik(y, np.array(params)) - loglik
            histogram["peer failed"] += not answer["converged"]
            histogram["peer converged lower"] += bool(answer["converged"] and gain < -TOLERANCE)
            if gain > TOLERANCE:
                histogram["jaxcount lower"] += 1
                result.keep(f"below {peer}", model, y)
        yield peer, histogram


def save(path, surveys):
    """Write the offenders as arrays named `family/fault/number/{y,truth,mean,dispersion,...}`."""
    arrays = {}
    for family, result in surveys.items():
        for fault, offenders in result.offenders.items():
            for i, (model, y) in enumerate(offenders):
                named = {"y": y, "truth": model.params, "trials": model.trials, **model.designs}
                prefix = f"{family}/{fault}/{i}"
                arrays |= {f"{prefix}/{k}": v for k, v in named.items() if v is not None}
    np.savez_compressed(path, **arrays)


def _aliased(model, Y):
    """A cell may be empty, and a hurdle's count part sees only the positive rows."""
    counted = (Y > 0) | (not model.family.startswith("hurdle"))
    seen = [X * counted[..., None] for part, X in model.designs.items() if part != "zero"]
    return np.any([np.linalg.matrix_rank(X) < X.shape[-1] for X in seen], axis=0)


def _unbounded(model):
    """A continuous likelihood is, where the mean can pass through a level's every response."""
    if model.family not in CONTINUOUS:
        return False
    dummies = model.designs["dispersion"][..., 1:]
    sizes = np.concatenate([dummies, 1 - dummies.sum(axis=-1, keepdims=True)], axis=-1).sum(axis=-2)
    is_factor = np.isin(dummies, (0, 1)).all()
    return is_factor & (sizes.min(axis=-1) <= model.designs["mean"].shape[-1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--problems", type=int, default=10**6, metavar="N", help="of each family")
    parser.add_argument("--family", nargs="+", choices=[*FAMILIES, "all"], default=["nb2"])
    parser.add_argument("--peers", type=int, default=2000, metavar="K", help="NB2 problems")
    parser.add_argument("--paths", nargs="+", choices=PATHS, default=["large batch"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--save", metavar="FILE.npz", help="write the offending problems here")
    args = parser.parse_args()

    print(environment(device(), peers=args.peers > 0))
    counts = ("problems", *STATUSES, "no maximum", *FAULTS)
    header("family", "dispersion and zero parts", *counts, "target")
    surveys = {}
    for family in FAMILIES if "all" in args.family else args.family:
        subset = args.peers if family == "nb2" else 0
        surveys[family] = survey(
            family, args.problems, seed=args.seed, subset=subset, paths=args.paths
        )
        for kind, histogram in sorted(surveys[family].tallies.items()):
            limit = FAILURE_TARGETS[kind] if family in ("poisson", "nb2") else OTHER_FAMILIES_TARGET
            met = histogram["failed"] <= limit * histogram["problems"] and not any(
                map(histogram.get, FAULTS)
            )
            target = verdict(f"no fault, 1 in {1 / limit:,.0f} failed", met)
            row(family, kind, *(histogram[name] for name in counts), target)
    if "nb2" in surveys and surveys["nb2"].subset:
        header("peer (NB2, constant dispersion)", *PEER_COLUMNS)
        for peer, histogram in compare_with_peers(surveys["nb2"]):
            row(peer, *(histogram[name] for name in PEER_COLUMNS))
    print(f"\nLog-likelihoods are compared with an independent reference, to {TOLERANCE:g}.")
    if args.save:
        save(args.save, surveys)
    sys.exit(any(set(result.offenders) - {"failed"} for result in surveys.values()))


if __name__ == "__main__":
    main()
