"""Sparse responses, an alpha for each response, and shared dispersions."""

import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, sparse, stats

import jaxcount as jc
from benchmarks._genes import Experiment, discoveries
from jaxcount.inference import PILOT_ALPHA, _shrinkage
from jaxcount.runtime import SolverPlan, use_plan

GENES = Experiment.simulate(300, 3, "lognormal", seed=5)
COUNTS, X = GENES.counts, GENES.design
PASILLA = Path(__file__).parents[3] / "shared" / "data" / "pasilla_gene_counts.tsv"


def shared(counts=COUNTS, design=X, **options):
    return jc.fit_many(counts, design, exposure=GENES.depth, share_dispersion=True, **options)


@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_sparse_responses_give_the_dense_results(form):
    table = {"x": [0, 1, np.nan, 0, 1, 1]}
    stored = form(COUNTS[:40].astype(np.float32))
    actual, dense = (jc.fit_many(Y, "~ x", data=table) for Y in (stored, COUNTS[:40]))
    stored.data[:] = 0
    pd.testing.assert_frame_equal(actual.table(), dense.table())
    for attribute in ("deviance", "null_deviance", "aic"):
        assert_allclose(getattr(actual, attribute), getattr(dense, attribute))
    assert_allclose(actual.update("~ 1").loglik, dense.update("~ 1").loglik)
    assert_allclose(actual.residuals("pearson"), dense.residuals("pearson"))
    assert_allclose(actual[3].simulate(2, seed=1), dense[3].simulate(2, seed=1))


@use_plan(SolverPlan(max_chunk_elements=1 << 14))
def test_sparse_responses_are_never_dense_whole(monkeypatch):
    monkeypatch.setattr("jaxcount.runtime._batches._count_threads", lambda: 1)
    rng = np.random.default_rng(1)
    Y = sparse.random_array((400, 2000), density=0.02, rng=rng).ceil()
    design = np.column_stack([np.ones(2000), np.arange(2000) % 2])

    def analyse(Y):
        alpha = np.full(Y.shape[0], 0.5)
        null, full = (jc.fit_many(Y, design[:, :p], alpha=alpha) for p in (1, 2))
        return jc.lrtest(null, full), jc.wald(full, "x1"), full.table(), full.deviance, full[0]

    analyse(Y)  # compiles
    tracemalloc.start()
    analyse(Y)
    maximum = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert maximum < 400 * 2000 * 8
    fits = jc.fit_many(Y.tocsr()[:16], design, alpha=0.5)
    monkeypatch.setattr("jaxcount.design._limits.MAX_BATCH_CELLS", 1000)
    for full_result in (fits.predict, fits.residuals, fits.leverage):
        with pytest.raises(ValueError, match="Too large"):
            full_result()


@pytest.mark.parametrize(
    ("value", "message"), [(np.nan, "missing"), (np.inf, "infinite"), (-1, "whole"), (0.5, "whole")]
)
def test_a_bad_sparse_value_is_named(value, message):
    counts = COUNTS.astype(float)
    counts[250, 4] = value
    with pytest.raises(ValueError, match=f"{message}.* for response 250 in row 4"):
        jc.fit_many(sparse.csr_array(counts), X)


def test_sparse_responses_of_the_wrong_shape_or_size_are_refused():
    with pytest.raises(ValueError, match=r"adata\.X\.T"):
        jc.fit_many(sparse.csr_array(COUNTS.T), "~ x", data={"x": X[:, 1]})
    with pytest.raises(ValueError, match="Too large"):
        jc.fit_many(sparse.coo_array((10**6, 10**6)), np.ones(10**6))


@settings(derandomize=True, deadline=None, max_examples=5)
@given(st.lists(st.sampled_from([0.0, 0.01, 0.3, 4.0]), min_size=3, max_size=3))
def test_each_response_is_fitted_at_its_own_alpha(alphas):
    fits = jc.fit_many(COUNTS[:3], X, alpha=alphas)
    assert_allclose(fits.alpha, alphas)
    for fit, y, alpha in zip(fits, COUNTS, alphas):
        alone = jc.fit_arrays(y, X, alpha=alpha)
        assert str(fit.summary()) == str(alone.summary())
        assert_allclose(fit.residuals("pearson"), alone.residuals("pearson"), atol=1e-8)


@pytest.mark.parametrize("resample", ["parametric", "cases"])
def test_a_bootstrap_keeps_each_responses_alpha(resample):
    fits = jc.fit_many(sparse.csr_array(COUNTS[:2]), X[:, :1], alpha=[0.1, 0.7])
    refits = jc.bootstrap(fits, 3, resample=resample, seed=1)
    assert_allclose(refits.alpha, np.repeat([0.1, 0.7], 3))
    assert_allclose(refits.deviance.iloc[4], refits[4].deviance)
    assert refits[4].alpha == 0.7


def test_the_tabulated_likelihood_is_cox_and_reids():
    counts = np.array([[5, 19, 8, 40, 22, 71], [0, 0, 0, 3, 9, 1]])
    fits = jc.fit_many(counts, X, exposure=GENES.depth, alpha=PILOT_ALPHA)
    actual = _shrinkage.compute_adjusted_likelihoods(fits._results.regression.problem(1.0 * counts))

    def of_group(y, depth, alpha):
        rate = optimize.brentq(lambda r: ((y - r * depth) / (1 + alpha * r * depth)).sum(), 0, 1e3)
        mu = rate * depth
        information = (mu * (1 + alpha * y) / (1 + alpha * mu) ** 2).sum()
        loglik = stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mu)).sum()
        return loglik - np.log(information) / 2

    for y, values in zip(counts, actual):
        groups = [item for item in (np.s_[:3], np.s_[3:]) if y[item].any()]
        alphas = np.exp(_shrinkage._NODES[:11])
        exact = [sum(of_group(y[at], GENES.depth[at], alpha) for at in groups) for alpha in alphas]
        assert np.ptp(values[:11] - exact) < 0.02


@pytest.mark.parametrize("scatter", ["lognormal", "inverse chi-square"])
def test_sharing_holds_the_level_at_three_against_three(scatter):
    experiment = Experiment.simulate(10_000, 3, scatter, seed=7)
    p_values = experiment.p_values()
    assert 0.04 < (p_values[~experiment.changed] < 0.05).mean() < 0.06
    true, false = experiment.score(p_values)
    assert true > 500
    assert false <= 0.06


def test_shared_tests_are_at_the_larger_fits_dispersions_and_agree():
    full = shared()
    test, wald = jc.lrtest(shared(design=X[:, :1]), full), jc.wald(full, "x1")
    null = jc.fit_many(COUNTS, X[:, :1], exposure=GENES.depth, alpha=full.alpha)
    assert_allclose(test.statistic, 2 * (full.loglik - null.loglik), atol=1e-6)
    assert_allclose(test.p_value, stats.f.sf(test.statistic, *test.df))
    assert_allclose(jc.lrtest(null, full).p_value, test.p_value)
    assert_allclose(jc.lrtest(null[7], full[7]).p_value, test.p_value[7])
    assert_allclose(jc.anova(shared(sparse.csr_array(COUNTS))).p_value, test.p_value)
    assert_allclose(wald.df[1], test.df[1])
    assert_allclose(wald.p_value, full.table().xs("x1", level="term").p_value)
    limits = full[7].confint(1 - test.p_value[7], method="profile").loc["mean", "x1"]
    assert limits.abs().min() < 1e-4
    for refused in (lambda: jc.lrtest(null, full, draws=9), lambda: jc.compare({1: null, 2: full})):
        with pytest.raises(ValueError, match="share_dispersion"):
            refused()


def test_responses_of_zeros_and_aliased_columns_do_not_move_the_others():
    padded = shared(np.vstack([COUNTS, 0 * COUNTS]), X[:, [0, 1, 1]])
    assert_allclose(padded.alpha[:300], shared().alpha, rtol=0.02)


def test_the_prior_and_the_data_add_their_degrees_of_freedom():
    rng = np.random.default_rng(3)
    alpha = 0.01 * 10 / rng.chisquare(10, (5000, 1))
    counts = rng.negative_binomial(1 / alpha, 1 / (1 + alpha * 1e5), (5000, 6))
    df = jc.wald(jc.fit_many(counts, X, share_dispersion=True), "x1").df[1]
    assert df.median() == pytest.approx(10 + 4, rel=0.15)


@pytest.mark.skipif(not PASILLA.exists(), reason="needs the pasilla counts")
def test_gof_runs_on_pasilla_genes_of_every_magnitude():
    counts = pd.read_csv(PASILLA, sep="\t", index_col=0)
    counts = counts.iloc[counts.sum(axis=1).argsort()[::-20]]
    design = np.column_stack([np.ones(7), [0, 0, 1, 1, 0, 1, 1], [0, 0, 0, 0, 1, 1, 1]])
    fits = jc.fit_many(counts, design)
    assert jc.gof(fits, 9, seed=1).p_value.between(0.1, 1).all()
    assert all(0.1 <= jc.gof(fits.iloc[i], 9, seed=1).p_value <= 1 for i in range(0, 600, 15))


@pytest.mark.skipif(not PASILLA.exists(), reason="needs the pasilla counts")
def test_pasilla_gives_most_of_edgers_genes():
    counts = pd.read_csv(PASILLA, sep="\t", index_col=0).loc[lambda c: c.sum(axis=1) >= 30]
    design = np.column_stack([np.ones(7), [0, 0, 1, 1, 0, 1, 1], [0, 0, 0, 0, 1, 1, 1]])
    depth = np.array([14.239, 22.055, 8.097, 9.310, 20.300, 9.415, 10.268])
    actual = discoveries(Experiment(counts.to_numpy(), design, depth, None).p_values())
    edger = pd.read_csv(Path(__file__).parents[1] / "r" / "pasilla.csv").gene
    assert edger.isin(counts.index[actual]).mean() > 0.9
    assert actual.sum() < 1.2 * len(edger)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"alpha": [0.1, 0.2]}, "each of the 300"),
        ({"alpha": np.r_[np.ones(299), np.nan]}, "position 299"),
        ({"alpha": np.ones(300), "family": "poisson"}, "no dispersion"),
        ({"share_dispersion": True, "family": "zi_nb2"}, "family='zi_nb2'"),
        ({"share_dispersion": True, "alpha": 0.1}, "alpha="),
        ({"share_dispersion": True, "Z": X}, "design for the dispersion"),
        ({"share_dispersion": True, "X": np.eye(6)}, "no replicates"),
        ({"share_dispersion": True, "Y": COUNTS[:5]}, "10 or more"),
    ],
)
def test_what_cannot_be_shared_or_held_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        jc.fit_many(**{"Y": COUNTS, "X": X} | options)
