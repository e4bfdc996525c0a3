"""The ways to fit, the pure log-likelihood, and the second solver."""

import io

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from hard_cases import N, assert_at_maximum, design, draw_nb2, nb2, nb2_maximum, sample
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import jaxcount as jc

DATA = sample()
Y, X, Z = DATA["y"].to_numpy(), design("x", DATA).to_numpy(), design("z", DATA).to_numpy()
EXPECTED = nb2_maximum(Y, X, Z)


def test_loglik_under_the_users_transformations():
    with jax.enable_x64():
        params = jnp.asarray(EXPECTED.params)
        assert jax.jit(jc.loglik)(params, Y, X, Z) == pytest.approx(EXPECTED.loglik, abs=1e-9)
        assert_allclose(jax.jit(jax.grad(jc.loglik))(params, Y, X, Z), 0, atol=1e-7)
        hessian = jax.jit(jax.hessian(jc.loglik))(params, Y, X, Z)
        combined = jax.jit(jax.vmap(lambda y: jc.loglik(params, y, X, Z)))(np.stack([Y, Y + 1]))
    assert_allclose(np.sqrt(np.diag(np.linalg.inv(-np.asarray(hessian)))), EXPECTED.se, rtol=1e-6)
    assert_allclose(combined, nb2(EXPECTED.mu, EXPECTED.alpha).logpmf([Y, Y + 1]).sum(axis=1))


def test_loglik_follows_the_callers_precision_and_takes_offsets_and_weights():
    value = jax.jit(jc.loglik)([1.0, 0.5, -1.0], Y, X, offset=Z[:, 1], weights=DATA["t"].to_numpy())
    expected = DATA["t"] @ nb2(np.exp(X @ [1, 0.5] + Z[:, 1]), np.exp(-1)).logpmf(Y)
    assert value.dtype == jnp.float32
    assert value == pytest.approx(expected, rel=1e-5)
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        jc.loglik([1.0, 0.5], Y, X)


def test_the_two_solvers_agree():
    pytest.importorskip("jaxopt")
    assert_at_maximum(jc.fit_arrays(Y, X, Z, solver="lbfgs"), EXPECTED)
    assert_at_maximum(jc.fit_arrays(Y, X, solver="lbfgs"), nb2_maximum(Y, X))
    assert jc.fit("y ~ 1", {"y": [3, 4, 5] * 10}, solver="lbfgs").status == "boundary"


@pytest.mark.parametrize("table", [dict, polars.DataFrame, pyarrow.table])
def test_every_kind_of_table_gives_the_same_fit(table):
    columns = {name: DATA[name].tolist() for name in DATA}
    fit = jc.fit("y ~ x + g", table(columns), dispersion="~ z")
    assert_at_maximum(fit, nb2_maximum(Y, design("x + g", DATA), Z))
    assert_allclose(fit.predict(table(columns)), fit.predict())


CSV = DATA[["y", "x", "g"]].round(3).to_csv(index=False)
SAVED_WAYS = {
    "empty rows": (CSV.replace("\n", "\n,,\n\n", 3), None),
    "byte order mark": ("\ufeff" + CSV.replace("\n", "\r\n"), None),
    "spaces after commas": (CSV.replace(",", ", "), "' x'"),
    "one label with a space": (CSV.replace(",a\n", ",a \n", 1), "'a '"),
    "one label in capitals": (CSV.replace(",b\n", ",B\n", 1), "'B'"),
    "capital headers": (CSV.replace("y,x,g", "Y,X,G"), "'[YXG]'"),
    "decimal commas": (DATA[["y", "x", "g"]].to_csv(index=False, decimal=","), "'x'.*decimal"),
    "semicolons": (CSV.replace(",", ";"), "y;x;g"),
    "a dash for no value": (CSV + "3,-,a\n", "'-'"),
}


@pytest.mark.parametrize("variant", SAVED_WAYS)
def test_a_saved_table_gives_the_clean_fit_or_names_the_cause(variant):
    text, cause = SAVED_WAYS[variant]
    clean, saved = (pd.read_csv(io.BytesIO(item.encode())) for item in (CSV, text))
    if cause:
        with pytest.raises(ValueError, match=cause):
            jc.fit("y ~ x + g", saved)
    else:
        assert_at_maximum(jc.fit("y ~ x + g", saved), nb2_maximum(Y, design("x + g", clean)))


def test_each_response_may_have_its_own_design():
    rng = np.random.default_rng(1)
    designs = np.stack([np.ones((2500, N)), rng.normal(size=(2500, N))], axis=2)
    responses = draw_nb2(rng, np.exp(designs @ [1.5, 0.5]), 0.5)
    fits = jc.fit_many(responses, designs)
    for i in (0, 2499):
        expected = nb2_maximum(responses[i], designs[i])
        assert_allclose(
            fits.table().loc[i, ["estimate", "se"]].T, [expected.params, expected.se], 1e-4
        )
        assert_at_maximum(fits[i - 2500], expected)


def test_groups_that_want_different_alphas_get_the_higher_peak():
    rng, busy = np.random.default_rng(0), np.arange(N) < 16
    mu = np.where(busy, *np.exp([rng.uniform(4, 10, (400, 1)), rng.uniform(-1, 2, (400, 1))]))
    alpha = np.where(busy, *np.exp([rng.uniform(-8, -2, (400, 1)), rng.uniform(-1, 3, (400, 1))]))
    responses = draw_nb2(rng, mu, alpha)
    means = np.where(busy, *(responses[:, g].mean(axis=1, keepdims=True) for g in (busy, ~busy)))
    grid = [nb2(means, a).logpmf(responses).sum(axis=1) for a in np.geomspace(1e-5, 30, 25)]
    fits = jc.fit_many(responses, np.column_stack([np.ones(N), busy]))
    assert (fits.loglik > np.max(grid, axis=0) - 1e-5).all()


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.permutations(range(N)), st.floats(-1e3, 1e3), st.floats(-6, 6))
def test_row_order_and_units_do_not_change_the_fit(order, shift, log_scale):
    moved = np.column_stack([X[:, 0], 10**log_scale * (X[:, 1] + shift)])
    fit = jc.fit_arrays(Y[order], moved[order], Z[order])
    assert fit.loglik == pytest.approx(EXPECTED.loglik, abs=1e-7)
    assert_allclose(fit.predict(), EXPECTED.mu[order], rtol=1e-6)


def test_summary_shows_the_variance_and_both_scales():
    text = str(jc.fit("slugs ~ field", jc.datasets.slugs()).summary())
    for words in (
        "mu + alpha * mu^2",
        "1.27238",
        "theta = 1/alpha 0.785931",
        "field[T.Rookery]",
        "-142.6750",
    ):
        assert words in text


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"family": "poisson", "dispersion": "~ z"}, "no dispersion"),
        ({"zero": "~ 1"}, "no zero"),
        ({"alpha": 1, "dispersion": "~ z"}, "fixed"),
        ({"alpha": -1}, "alpha"),
        ({"link": "logit"}, "link"),
        ({"link": "identity", "exposure": "t"}, "log link"),
        ({"trials": 100}, "binomial"),
        ({"family": "binomial"}, "trials"),
        ({"family": "truncated_nb2"}, "from 1"),
        ({"family": "gamma"}, "positive"),
        ({"weights": np.zeros(N)}, "weights"),
        ({"cluster": "g", "cov": "hessian"}, "sandwich"),
        ({"cluster": np.ones(N)}, "two clusters"),
    ],
)
def test_options_that_do_not_suit_the_model(options, words):
    with pytest.raises(ValueError, match=words):
        jc.fit("y ~ x", DATA, **options)


def test_a_batch_is_indexed_by_name_or_position():
    fits = jc.fit_many(pd.DataFrame([Y + 1, Y], ["other", "ours"]), X, Z)
    assert_at_maximum(fits["ours"], EXPECTED)
    assert_at_maximum(fits[1], EXPECTED)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: jc.fit("y ~ x + x^2", DATA), r"I\(x\^2\)"),
        (lambda: jc.fit("y ~ x", DATA, family="nbinom2"), "mean 'nb2'"),
        (lambda: jc.fit_many(Y[None], X, dispersion=Z), "mean 'Z'"),
        (lambda: jc.fit(DATA, "y ~ x"), "formula comes first"),
        (lambda: jc.fit("y ~ x", DATA).confint(0.05), "coverage"),
        (lambda: jc.fit("y ~ x", pd.read_csv(io.StringIO("Title,,\n" + CSV))), "skiprows"),
    ],
)
def test_habits_from_elsewhere_get_the_remedy(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_a_negative_mean_for_new_rows_is_refused():
    fit = jc.fit("y ~ x", DATA, link="identity")
    with pytest.raises(ValueError, match=r"impossible mean.*row 1\b"):
        fit.predict({"x": [0.0, -50.0]})


def test_a_name_that_several_responses_share_chooses_none_of_them():
    Y = pd.DataFrame([[1, 2, 3], [4, 5, 6], [7, 8, 9]], index=["twin", "twin", "single"])
    fits = jc.fit_many(Y, np.ones((3, 1)), family="poisson")
    assert fits["single"].params.item() == pytest.approx(np.log(8))
    with pytest.raises(ValueError, match="Several responses are named 'twin'"):
        fits["twin"]
