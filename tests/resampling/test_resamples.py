"""Bootstraps of cases and clusters, of batches, and BCa intervals."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hard_cases import N, design, nb2_maximum, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import jaxcount as jc
from benchmarks._paths import use_path
from jaxcount.fitting import fit_dataset
from jaxcount.resampling._resamples import Copies

DATA = sample().assign(
    site=np.arange(N) ** 2 % 23, whole=np.resize([2, 0, 1, 3], N), w=np.resize([0.5, 0, 2, 1.2], N)
)


def expand_resamples(data, times):
    """The resample as a table, in which each copy of a site has its own label."""
    rows = data.loc[data.index.repeat(times)]
    return rows.assign(site=rows["site"] * 100 + rows.groupby(level=0).cumcount()).reset_index()


@pytest.mark.parametrize("path", ["small batch", "large batch"])
def test_a_case_refit_is_the_maximum_of_its_rows(path):
    with use_path(path):
        refits = jc.bootstrap(jc.fit("y ~ x", DATA), 40, resample="cases", seed=1)
    assert (refits.resamples().sum(axis=1) == N).all()
    for i in (0, 39):
        rows = expand_resamples(DATA, refits.resamples()[i])
        expected = nb2_maximum(rows["y"], design("x", rows))
        assert_allclose(refits.params.loc[i], expected.params, atol=1e-6)
        assert refits.loglik[i] == pytest.approx(expected.loglik, abs=1e-7)


@pytest.mark.parametrize(
    ("options", "scheme"),
    [
        ({"cov": "sandwich"}, "cases"),
        ({"family": "quasipoisson"}, "cases"),
        ({"family": "quasipoisson", "weights": "w", "weight_kind": "precision"}, "cases"),
        ({"family": "poisson", "weights": "w", "weight_kind": "precision"}, "cases"),
        ({"weights": "w", "weight_kind": "sampling"}, "cases"),
        ({"weights": "whole", "weight_kind": "frequency", "cov": "sandwich"}, "cases"),
        ({"cluster": "site"}, "clusters"),
        ({"cluster": "site", "weights": "w", "weight_kind": "sampling"}, "clusters"),
        ({"cluster": "site", "weights": "whole", "weight_kind": "frequency"}, "clusters"),
    ],
)
def test_the_default_suits_the_fit_and_each_refit_is_that_of_its_table(options, scheme):
    refits = jc.bootstrap(jc.fit("y ~ x", DATA, **options), 12, seed=2)
    assert refits.resample == scheme
    rows = expand_resamples(DATA, refits.resamples()[11])
    expected = jc.fit("y ~ x", rows.assign(whole=1) if scheme == "cases" else rows, **options)
    assert_allclose(refits.table().loc[11].iloc[:, :6], expected.table().iloc[:, :6], 1e-5, 1e-8)
    assert_allclose(refits[11].table(), expected.table(), 1e-5, 1e-8)
    assert_allclose([refits.deviance[11], refits[11].deviance], expected.deviance, 1e-6)
    assert refits.df_resid[11] == refits[11].df_resid == expected.df_resid


def test_units_are_drawn_evenly_and_a_replicate_depends_on_its_number_alone():
    fit = jc.fit("y ~ x", DATA, family="poisson", weights="whole")
    times = jc.bootstrap(fit, 500, resample="cases", seed=3).resamples()
    used = DATA["whole"].to_numpy() > 0
    assert not times[:, ~used].any()
    assert stats.chisquare(times.sum(axis=0)[used], 500 * DATA["whole"][used]).pvalue > 0.01
    assert_array_equal(jc.bootstrap(fit, 7, resample="cases", seed=3).resamples(), times[:7])


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 4), min_size=1, max_size=12), st.integers(0, 99))
def test_each_copy_of_a_cluster_is_a_whole_cluster(codes, seed):
    codes = np.array(codes)
    times = np.random.default_rng(seed).integers(0, 4, (3, 5))[:, codes] + (codes == codes[0])
    for custom, rows, cluster, present in zip(times, *Copies.build(times, codes)):
        assert_array_equal(np.bincount(rows[present], minlength=len(codes)), custom)
        for label in np.unique(cluster[present]):
            copy = rows[present & (cluster == label)]
            assert_array_equal(copy, np.flatnonzero(codes == codes[copy[0]]))


@pytest.mark.parametrize("rare", ["a", "z"], ids=["the reference", "another"])
def test_a_lost_level_gives_nan_and_not_another_contrast(rare):
    data = DATA.assign(y=DATA["y"] + 1, k=[rare, *np.resize(["m", "n"], N - 1)])
    refits = jc.bootstrap(jc.fit("y ~ x + k", data, family="quasipoisson"), 60, seed=1)
    lost, params = refits.resamples()[:, 0] == 0, refits.params["mean"]
    unknown = params.columns != "x" if rare == "a" else params.columns.str.contains("z")
    assert_array_equal(params.isna(), np.outer(lost, unknown))
    i = int(lost.argmax())
    expected = jc.fit(
        "y ~ x + k", expand_resamples(data, refits.resamples()[i]), family="quasipoisson"
    )
    assert params["x"][i] == pytest.approx(expected.params["mean", "x"])
    assert_allclose(refits.predict(data[:3]).loc[i], [np.nan, *expected.predict(data[1:3])])
    assert np.isfinite(refits.interval(data[:3])["upper"]).tolist() == [False, True, True]


@pytest.mark.parametrize("cluster", [None, "site"])
def test_bca_is_scipys_on_the_same_resamples(cluster):
    fit = jc.fit("y ~ g", DATA, family="poisson", cov="sandwich", cluster=cluster)
    refits, in_b = jc.bootstrap(fit, 499, seed=4), (DATA["g"] == "b").to_numpy()
    units = np.arange(N) if cluster is None else pd.factorize(DATA[cluster])[0]

    def ratio(times):
        b, a = (np.average(DATA["y"], weights=times * rows) for rows in (in_b, DATA["g"] == "a"))
        return b / a

    def scipys(function):
        values = np.array([function(times) for times in refits.resamples()])
        return stats.bootstrap(
            (np.unique(units),),
            lambda taken: function(np.bincount(taken, minlength=N)[units]),
            n_resamples=0,
            bootstrap_result=SimpleNamespace(bootstrap_distribution=values),
            confidence_level=0.9,
        ).confidence_interval

    assert_allclose(refits.confint(0.9, "bca").iloc[1], scipys(lambda t: np.log(ratio(t))), 1e-6)
    actual = refits.confint(0.9, "bca", of=lambda params: {"ratio": np.exp(params.iloc[1])})
    assert_allclose(actual.loc["ratio"], scipys(ratio), 1e-6)


def test_parametric_bca_of_a_poisson_mean_is_close_to_the_exact_mid_p_interval():
    """With a total of 30, the acceleration is 1 / (6 sqrt 30)."""
    fit = jc.fit("y ~ 1", {"y": [4, 7, 6, 5, 8]}, family="poisson")
    refits = jc.bootstrap(fit, 30_000, seed=1)
    [(_, acceleration)] = refits._results.compute_accelerations(np.exp)
    assert acceleration == pytest.approx(1 / (6 * 30**0.5), abs=0.006)
    bounds = 5 * np.exp(refits.confint(method="bca").iloc[0])
    assert_allclose(bounds, stats.gamma(30.5).ppf([0.025, 0.975]), atol=1)


def test_functions_of_the_parameters():
    refits = jc.bootstrap(jc.fit("y ~ x", DATA), 99, seed=1)
    percentiles = refits.confint(method="percentile")
    pd.testing.assert_frame_equal(
        refits.confint(0.95, "percentile", of=np.exp), np.exp(percentiles)
    )
    studentized = refits.confint(method="studentized").loc["mean"]
    assert_allclose(refits.confint(of=np.exp).loc["mean"], np.exp(studentized))
    doubled = refits.confint(method="basic", of=lambda params: 2 * params["mean", "x"])
    assert_allclose(doubled.loc[0], 2 * refits.confint(method="basic").loc["mean", "x"])
    with pytest.raises(ValueError, match="Leave out method="):
        refits.confint(method="studentized", of=np.exp)


@pytest.mark.parametrize("own_weights", [False, True])
@pytest.mark.parametrize("resample", ["parametric", "cases", "clusters"])
def test_each_response_of_a_batch_has_the_bootstrap_that_it_would_have_alone(resample, own_weights):
    rng = np.random.default_rng(1)
    Y, exposure = pd.DataFrame(rng.poisson(6, (4, N))), rng.uniform(1, 2, (4, N))
    weights = np.array([np.roll(DATA["whole"] > 0, i) * (1.0 + i // 3) for i in range(4)])

    def refits_of(subset):
        options = {"family": "poisson", "cluster": "site" if resample == "clusters" else None}
        fits = jc.fit_many(Y[subset], "~ x", data=DATA, exposure=exposure[subset], **options)
        if own_weights:  # as a study's replicates can have
            spec, data = fits._results.spec, replace(fits._results.data, weights=weights[subset])
            fits = fit_dataset(replace(spec, weight_kind="frequency"), data)
        return jc.bootstrap(fits, 39, resample=resample, seed=5)

    full_result, alone = refits_of(slice(4)), refits_of(slice(2, 3))
    assert full_result.params.index.names == ["response", "replicate"]
    assert_allclose(full_result.se.loc[2], alone.se, 1e-6)
    for method in ("percentile", "studentized", "bca"):
        assert_allclose(
            full_result.confint(method=method).loc[2], alone.confint(method=method), 1e-5
        )
    assert_allclose(full_result.interval().loc[2], alone.interval(), 1e-6)
    assert_allclose(full_result[2 * 39 + 5].deviance, alone[5].deviance, 1e-6)


@pytest.mark.parametrize("resample", ["parametric", "cases"])
@pytest.mark.parametrize("options", [{"alpha": [0.1, 0.4, 2]}, {"family": "gaussian"}, {}])
def test_the_refits_of_a_small_batch_keep_their_own_options_and_corrections(options, resample):
    Y = np.random.default_rng(2).negative_binomial(3, 0.2, (3, 12))
    refits = jc.bootstrap(
        jc.fit_many(Y, "~ x", data=DATA[:12], **options), 5, resample=resample, seed=1
    )
    assert_allclose(
        refits.table().iloc[-len(refits.labels) :, :6], refits[14].table().iloc[:, :6], 1e-6
    )
    assert refits.alpha[2, 4] == pytest.approx(options.get("alpha", [refits[14].alpha])[-1])
