"""Time simulated tests, the case bootstrap and a batched method, each in a fresh process."""

import argparse

from ._process import has_r, run_python, run_r
from ._report import environment, header, row, verdict
from ._time_resampling import CHOICE, regression

#: The jobs that no peer does.
UNMATCHED = {
    "many_lrtests": "`lrtest`, 199 draws for each of 250 responses, n=10",
    "many_gofs": "`gof`, 199 draws for each of 250 responses, n=10",
    "wide_gof": "`gof`, 2,000 draws, counts near 15,000, n=500",
    "time_slugs_gof": "The README's `gof`, 10,000 draws",
    "time_batch_profiles": "Profile intervals of 1,000 fits, n=20",
    "time_own_family": "`bootstrap` of a family with no sampler, 20 draws, counts near 300, n=200",
    "time_mixed_reports": "`random_effects` and `anova` of a mixed fit, n=500",
}
R_REPLICATES = 1000


def measure(job, *args, cores=1):
    return run_python(f"_time_resampling.{job}", *args, cores=cores)["value"]


def compare(title, times, peer, peer_seconds, target):
    ratio = peer_seconds and peer_seconds / times["warm"]
    cells = (
        [peer, 1e3 * peer_seconds, ratio, verdict(target, ratio >= target)]
        if peer_seconds
        else [None] * 4
    )
    row(title, times["first"], 1e3 * times["warm"], *cells)


def in_r(work, scale, **task):
    replicates = int(R_REPLICATES * scale)
    return run_r("resampling", 1, work=work, replicates=replicates, **task)["seconds"]


def time_alone(job, args):
    compare(UNMATCHED[job], measure(job, args.scale), None, None, None)


def cases(_, args):
    y, X = regression(3)
    peer_seconds = has_r() and in_r("cases", args.scale, n=len(y), y=y, X=X)
    for cov in ("hessian", "sandwich"):
        title = f"A refit of resampled cases, n=500, {cov} errors"
        compare(title, measure("cases", args.scale, cov), "fastglm_nb", peer_seconds, 50)


def choose(_, args):
    times, title = (
        measure("choose", args.scale),
        "A replicate of choosing by AIC and testing, n=200",
    )
    compare(title, times, "fastglm", has_r() and in_r("choose", args.scale, **CHOICE), 25)
    compare(title, times, "its fits alone", times["fits"], round(1 / 1.3, 2))


def stopping(_, args):
    result = measure("stopping", args.scale, cores=2)
    title = "`lrtest`, `stop_after=10`, 10,000 responses, n=12, two cores"
    findings = f"least p {result['least']:.0e}; {result['level']:.1%} of true nulls have p ≤ 0.05"
    met = verdict("under 60 s", result["first"] < 60)
    row(f"{title} ({findings})", result["first"], *[None] * 4, met)


def time_checks(_, args):
    times = measure("check_cost", args.scale)
    compare("`check_fit`, 999 draws, n=500", times, "its bootstrap", times["bootstrap"], 0.33)
    if args.pasilla:
        times = measure("check_genes", args.scale, args.pasilla, cores=2)
        title = f"`check_fit`, 199 draws for each of {times['genes']:,} genes, two cores"
        row(title, times["first"], *[None] * 4, verdict("under 60 s", times["first"] < 60))


JOBS = dict.fromkeys(UNMATCHED, time_alone) | {
    "cases": cases,
    "checks": time_checks,
    "choose": choose,
    "stopping": stopping,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="job", help=f"all, or: {', '.join(JOBS)}")
    parser.add_argument("--scale", type=float, default=1.0, help="a share of each job, to try it")
    parser.add_argument("--pasilla", metavar="PATH", help="pasilla_gene_counts.tsv, for `checks`")
    args = parser.parse_args()
    if unknown := set(args.jobs) - set(JOBS):
        parser.error(f"unknown job {', '.join(sorted(unknown))}")
    print(environment(None, peers=True))
    header("Work", "First call (s)", "Warm (ms)", "Peer", "Peer (ms)", "Faster by", "Target")
    for job in args.jobs or JOBS:
        JOBS[job](job, args)


if __name__ == "__main__":
    main()
