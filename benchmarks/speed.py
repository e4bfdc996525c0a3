"""Time jaxcount beside its peers on the same work, each in a fresh process pinned to one core."""

import argparse
import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ._cases import CASES, EDI, GROUPS
from ._process import CAN_PIN, HERE, ProcessError, has_r, run_python, run_r, run_script
from ._report import environment, header, row, verdict

BUDGET = 1.5  # seconds of warm work for a peer
GPU_SCALE = 100
STORED = 500  # responses handed to an R peer that does not draw its own
AGREEMENT = 2e-3  # in log-likelihood or an interval's end; gamlss stops at 1e-3 in deviance
PYTHON_PEERS = {
    "statsmodels": "statsmodels",
    "statsmodels formula": "statsmodels_formula",
    "vmap + jaxopt": "textbook",
}
COLUMNS = {
    "case": "Case",
    "contestant": "Fitter",
    "cold": "Cold (s)",
    "microseconds": "Warm (µs a replicate)",
    "megabytes": "Peak (MB)",
    "failures": "Failed",
    "ratio": "jaxcount is faster by",
    "verdict": "Target",
    "agreement": "Same answer",
}
NOTES = """
A replicate is a draw, a fit and its standard errors. For families other than Poisson and NB2 an
R peer refits stored responses, so only jaxcount pays for the draw. Peers start from the true
parameters where that is faster. Cold is the first call: for jaxcount the fit and all the draws,
for a peer one replicate or batch. In the fresh-process case both times cover the whole process.
Answers are compared by log-likelihood on responses that both sides fitted."""


def time_jaxcount(case, cores, gpu):
    scale, cores = (GPU_SCALE, None) if gpu else (1, cores)
    with TemporaryDirectory() as cache:
        for _ in range(1 + case.cached):
            result = run_python(
                f"_time_jaxcount.{case.work}", case, scale, cores=cores, cache=cache
            )
    return _flat(result)


def time_edi(case, responses, cores, python):
    model = case.model()
    task = {
        "family": model.family,
        "X": model.designs["mean"],
        "params": model.params,
        "work": case.work,
        "draws": case.draws,
        "budget": np.inf if case.work == "fresh" else BUDGET,
        "checked": () if responses is None else responses,
    }
    return run_script([python, HERE / "edi_peer.py"], task, cores)


def time_peer(case, peer, responses, cores, edi_python):
    if peer in EDI:
        return time_edi(case, responses, cores, edi_python)
    if peer in PYTHON_PEERS:
        function = f"_python_peers.{PYTHON_PEERS[peer]}"
        return _flat(run_python(function, case, responses, BUDGET, cores=cores))
    model, y = case.data()
    task = {"family": model.family, "trials": model.trials, **model.designs}
    if case.work in ("fit", "fit_many"):
        task["stored"] = np.atleast_2d(y)[: 4 * STORED].T
    else:
        task |= {"start": model.params, "observed": y}
        if model.family not in ("poisson", "nb2"):
            task["stored"] = model.draw(np.random.default_rng(3), STORED).T
    if responses is not None and case.work != "fit":
        task["checked"] = responses.T
    return run_r("speed", cores, peer=peer, work=case.work, draws=case.draws, budget=BUDGET, **task)


def agreement(case, result, peer_result):
    if "limits" in result:  # the mean's rows: the peer has another scale for the dispersion
        difference = np.abs(
            result["limits"][:-1] - np.array(peer_result["limits"], dtype=float)
        ).max()
        return f"{'yes' if difference < AGREEMENT else '**no**'} ({difference:.0e})"
    if "responses" not in result or "params" not in peer_result:
        return None
    model, gaps = case.model(), []
    for y, params, loglik, answer in zip(
        result["responses"], result["params"].copy(), result["loglik"], peer_result["params"]
    ):
        if answer is not None:
            params[: len(answer)] = answer  # a classical GLM has no likelihood estimate of alpha
            gaps.append(loglik - model.loglik(y, params))
    if not gaps:
        return "the peer gave none"
    if not np.min(gaps) > -AGREEMENT:
        return f"**no** ({np.min(gaps):.0e})"
    difference = np.abs(gaps).max()
    return f"{'yes' if difference < AGREEMENT else 'the peer stops lower'} ({difference:.0e})"


def contest(name, peers, all_cores, gpu, edi_python):
    """Yield jaxcount's record and then each peer's."""
    case = CASES[name]
    cores = None if all_cores else 1
    result = _attempt(time_jaxcount, case, cores, gpu)
    yield _record(name, "jaxcount", result)
    if result is None:
        return
    for peer in {"none": (), "target": case.peers, "all": case.peers + case.others}[peers]:
        if not (edi_python if peer in EDI else peer in PYTHON_PEERS or has_r()):
            continue
        peer_result = _attempt(time_peer, case, peer, result.get("responses"), cores, edi_python)
        record = _record(name, peer, peer_result)
        if peer_result:
            ratio = record["microseconds"] / _record(name, "jaxcount", result)["microseconds"]
            record |= {"ratio": ratio, "agreement": agreement(case, result, peer_result)}
            if peer in case.peers and case.target:
                met = ratio >= case.target
                record |= {"target": case.target, "verdict": verdict(f"{case.target:.3g}", met)}
        yield record


def typical(rounds):
    """Of several contests, the one with the median ratio: a shared machine's speed drifts.

    A contest in which anything crashed is reported instead.
    """

    def ratio_or_time(records):
        return records[:2][-1].get("ratio") or records[0].get("microseconds", 0)

    crashed = [records for records in rounds if any("cold" not in record for record in records)]
    return crashed[0] if crashed else sorted(rounds, key=ratio_or_time)[(len(rounds) - 1) // 2]


def _flat(result):
    return result.pop("value") | result


def _attempt(function, *args):
    try:
        return function(*args)
    except ProcessError as error:
        print(error, file=sys.stderr)
        return None


def _record(name, contestant, result):
    case = CASES[name]
    record = {"name": name, "case": case.title, "contestant": contestant}
    if result is None:
        return record | {"verdict": "**did not run**"}
    if case.work in ("fresh", "grid"):
        wall = result["wall"] - result.get("tuning", 0)  # a peer's choice of start is not charged
        result = result | {"cold": wall, "seconds": wall / case.draws}
    return record | {
        **{key: result[key] for key in ("cold", "megabytes", "failed", "replicates")},
        "microseconds": 1e6 * result["seconds"],
        "failures": f"{result['failed']:,} of {result['replicates']:,}",
        "verdict": result.get("note"),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    known = ", ".join([*GROUPS, *CASES])
    parser.add_argument("cases", nargs="*", metavar="case", help=f"all by default, or: {known}")
    parser.add_argument("--peers", choices=["none", "target", "all"], default="target")
    parser.add_argument("--rounds", type=int, default=1, help="report each case's median round")
    parser.add_argument("--all-cores", action="store_true", help="pin nobody")
    parser.add_argument(
        "--edi-python", type=Path, metavar="FILE", help="a Python that has edi-kernels"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the rows here")
    args = parser.parse_args()
    names = [name for supplied in args.cases or GROUPS for name in GROUPS.get(supplied, [supplied])]
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown case {', '.join(sorted(unknown))}; choose from {known}")

    gpu = run_python("_report.device")["value"]
    constrained = "Peers on one core." if gpu else "One core each."
    machine = environment(gpu, peers=args.peers != "none")
    machine += f" {constrained if CAN_PIN and not args.all_cores else 'Not pinned.'}"
    print(machine)
    header(*COLUMNS.values())
    records = []
    for name in names:
        options = args.peers, args.all_cores, gpu, args.edi_python
        rounds = [list(contest(name, *options)) for _ in range(args.rounds)]
        for record in typical(rounds):
            row(*map(record.get, COLUMNS))
            records.append(record)
            if args.json:
                args.json.write_text(json.dumps({"machine": machine, "rows": records}, indent=1))
    print(NOTES)
    sys.exit(any("cold" not in record for record in records))


if __name__ == "__main__":
    main()
