"""A quick slice of benchmarks/sweep.py: random ordinary analyses, through every operation."""

from itertools import product

import pytest
from conftest import IS_FULL
from numpy.testing import assert_allclose

import jaxcount as jc
from benchmarks._analyses import COMBINED_KINDS, KINDS, generate_analysis
from benchmarks._paths import PATHS, use_path
from benchmarks.sweep import run_analysis
from jaxcount.runtime import run_compiled

SEED = 2027
CASES = [
    *((family, "plain") for family in ("poisson", "nb2", "binomial") for _ in range(4)),
    *((family, "plain") for family in ("hurdle_poisson", "quasipoisson", "gamma", "gaussian")),
    *(("poisson", kind) for kind in ("random intercept", "random slope", "clustered", "firth")),
    ("zi_poisson", "second design"),
    ("nb2", "second design"),
    ("nb2", "reml"),
    ("poisson", "large factor"),
]
# At most two of each case. The random slope takes a minute, and another runs below.
QUICK_INDICES = [
    i for i, case in enumerate(CASES) if CASES[:i].count(case) < 2 and case[1] != "random slope"
]
SLOW_KINDS = ("random intercept + second design", "random intercept + smooth")
# Each pair takes seconds, so by default a kind with latent terms gets only two paths or one.
KINDS_AND_PATHS = (
    [*product([*KINDS, *COMBINED_KINDS], PATHS)]
    if IS_FULL
    else [
        *product(["plain", "reml", "firth"], PATHS),
        *product(["clustered", "random intercept", "large factor"], ["large batch", "accelerator"]),
        *product([kind for kind in COMBINED_KINDS if kind not in SLOW_KINDS], ["large batch"]),
        ("random slope", "large batch"),
    ]
)


@pytest.mark.parametrize("index", range(len(CASES)) if IS_FULL else QUICK_INDICES)
def test_analysis_has_no_fault(index):
    family, kind = CASES[index]
    analysis = generate_analysis(SEED, index, family=family, kind=kind)
    assert run_analysis(analysis)[1] == {}, str(analysis)


@pytest.mark.parametrize(("kind", "path"), KINDS_AND_PATHS)
def test_analysis_has_no_fault_on_each_execution_path(kind, path):
    family = "gaussian" if "second design" in kind else "poisson"
    analysis = generate_analysis(SEED, 100, family=family, kind=kind)
    with use_path(path, traces_latent=IS_FULL):
        assert run_analysis(analysis)[1] == {}, str(analysis)


@pytest.mark.parametrize(
    ("family", "kind", "path"),
    [("poisson", "random intercept", "accelerator"), ("gaussian", "reml", "specialised")],
)
def test_traced_bootstrap_with_latent_terms_equals_the_hosts(family, kind, path, monkeypatch):
    analysis = generate_analysis(SEED, 100, family=family, kind=kind)
    options = analysis.options | ({"nodes": 1} if "random" in kind else {})
    fit = jc.fit(analysis.formula, analysis.data, **options)
    expected, statuses = jc.bootstrap(fit, 40, seed=1), []

    def record_statuses(*args, **options):
        results = run_compiled(*args, **options)
        statuses.extend(results[3][:40].tolist())
        return results

    monkeypatch.setattr("jaxcount.solver._traced.run_compiled", record_statuses)
    with use_path(path, traces_latent=True):
        refits = jc.bootstrap(fit, 40, seed=1)
    assert statuses.count(jc.Status.converged) >= 30
    assert_allclose(refits.params, expected.params, rtol=1e-5, atol=1e-6)
    assert_allclose(refits.se, expected.se, rtol=1e-3)


def test_row_with_an_infinite_dispersion_draws_only_zeros():
    analysis = generate_analysis(6067, 2167)  # zi_nb1, whose first row separates the dispersion
    with pytest.warns(jc.SeparationWarning):
        fit = jc.fit(analysis.formula, analysis.data, **analysis.options)
    assert not fit.simulate(200, seed=1)[:, : analysis.data.w[0]].any()
