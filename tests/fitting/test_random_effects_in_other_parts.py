"""Random effects in the formulas of the zeros and the dispersion."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import jaxcount as jc

NODES, NODE_WEIGHTS = special.roots_hermitenorm(60)
NODE_WEIGHTS /= NODE_WEIGHTS.sum()


@pytest.fixture(scope="module")
def data():
    rng, site = np.random.default_rng(3), np.arange(14).repeat(25)
    x, (mean_effects, other_effects) = rng.normal(size=len(site)), rng.normal(size=(2, 14))[:, site]
    counts = 1 + rng.poisson(np.exp(0.8 + 0.3 * x + 0.5 * mean_effects))
    is_zero = rng.random(len(site)) < special.expit(other_effects - 0.5)
    value = rng.normal(x + mean_effects, np.exp(0.4 * other_effects))
    return pd.DataFrame(
        {"y": counts * ~is_zero, "value": value, "x": x, "site": site, "arm": site % 2}
    )


@pytest.fixture(scope="module")
def hurdle(data):
    return jc.fit("y ~ x + (1 | site)", data, family="hurdle_poisson", zero="~ arm + (1 | site)")


def test_hurdle_equals_its_two_separate_mixed_models(data, hurdle):
    zeros = jc.fit("I(1 * (y == 0)) ~ arm + (1 | site)", data, family="binomial", nodes=1)
    counts = jc.fit("y ~ x + (1 | site)", data[data.y > 0], family="truncated_poisson", nodes=1)
    assert hurdle.loglik == pytest.approx(zeros.loglik + counts.loglik, abs=1e-7)
    columns = ["estimate", "se", "df"]
    assert_allclose(hurdle.table().loc["zero", columns], zeros.table().loc["mean", columns], 1e-4)
    assert_allclose(hurdle.params["mean"], counts.params["mean"], 1e-5)
    components, effects = hurdle.variance_components(), hurdle.random_effects()
    assert_allclose(components.loc["site (zero)"], zeros.variance_components(), 1e-4)
    assert_allclose(effects.loc["site (zero)"], zeros.random_effects(), 1e-4, 1e-6)
    for random in ("conditional", "marginal"):
        positive, zero = (fit.interval(data[:3], random=random) for fit in (counts, zeros))
        interval = hurdle.interval(data[:3], random=random)
        assert_allclose(interval.estimate, (1 - zero.estimate) * positive.estimate, 1e-5)
        se = np.hypot((1 - zero.estimate) * positive.se, positive.estimate * zero.se)
        assert_allclose(interval.se, se, 0.03)  # the small-sample scales differ slightly
        assert_allclose(hurdle.predict(data[:3], "zero", random=random), zero.estimate, 1e-5)


def test_simulated_zeros_vary_between_sites_as_the_fit_says(data, hurdle):
    sd = hurdle.variance_components()["sd"]["site (zero)"].item()
    p = special.expit(hurdle.params["zero", "Intercept"] + sd * NODES)
    mean, square = NODE_WEIGHTS @ p, NODE_WEIGHTS @ p**2
    fractions = (hurdle.simulate(4000, seed=1)[:, :25] == 0).mean(axis=1)
    assert fractions.mean() == pytest.approx(mean, abs=0.015)
    assert fractions.var() == pytest.approx(square - mean**2 + (mean - square) / 25, rel=0.1)


def test_hurdle_works_with_tests_resampling_and_studies(hurdle):
    plain_zeros = hurdle.update(zero="~ arm")
    ratio = 2 * (hurdle.loglik - plain_zeros.loglik)
    assert jc.lrtest(plain_zeros, hurdle).p_value == pytest.approx(stats.chi2.sf(ratio, 1) / 2)
    assert not jc.bootstrap(hurdle, 19, seed=1).status.eq("failed").any()
    assert np.isfinite(jc.effects(hurdle, "arm").se).all()
    assert np.isfinite(hurdle.residuals(seed=1)).all()
    study = jc.study(jc.Scenario.from_fit(hurdle), replicates=8, seed=1)
    assert "log_sd(Intercept | site (zero))" in study.performance().to_string()


def test_random_mean_and_dispersion_give_the_laplace_approximation(data):
    fit = jc.fit(
        "value ~ x + (1 | site)",
        data,
        family="gaussian",
        dispersion="~ (1 | site)",
        small_sample=False,
    )

    def integrate_site(rows, params):
        (intercept, slope, log_alpha), sds = params[:3], np.exp(params[3:])

        def differentiate(effects):
            residuals = rows.value.to_numpy() - intercept - slope * rows.x.to_numpy() - effects[0]
            precision, count = np.exp(-log_alpha - effects[1]), len(residuals)
            value = (
                -stats.norm.logpdf(residuals, 0, precision**-0.5).sum()
                - stats.norm.logpdf(effects, 0, sds).sum()
            )
            total, squares = precision * residuals.sum(), precision * residuals @ residuals
            gradient = np.array([-total, (count - squares) / 2]) + effects / sds**2
            return (
                value,
                gradient,
                np.array([[count * precision, total], [total, squares / 2]]) + np.diag(sds**-2),
            )

        mode = optimize.minimize(lambda u: differentiate(u)[:2], np.zeros(2), jac=True, tol=1e-10).x
        value, _, hessian = differentiate(mode)
        return -value - np.linalg.slogdet(hessian / (2 * np.pi))[1] / 2

    def compute_loglik(params):
        return sum(integrate_site(rows, params) for _, rows in data.groupby("site"))

    params = fit.params.to_numpy()
    assert fit.loglik == pytest.approx(compute_loglik(params), abs=1e-6)
    # Along a column of the covariance over its se, the log-likelihood is -t^2 / 2 at the maximum.
    for column in (0.05 * fit.cov / fit.se).to_numpy().T[[0, 2, 4]]:
        lower, upper = (compute_loglik(params + sign * column) - fit.loglik for sign in (-1, 1))
        assert_allclose([lower + upper, upper - lower], [-(0.05**2), 0], atol=3e-5)
