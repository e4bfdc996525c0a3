"""A loaded fit answers as the fit that was saved, and a file can neither leak rows nor run code."""

import gzip
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal, assert_series_equal

import jaxcount as jc
from jaxcount.runtime import SolverPlan, use_plan

FIXTURES = Path(__file__).parent


def generate_table(seed, row_count):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "x": rng.normal(size=row_count),
            "my z": rng.uniform(1, 9, row_count),
            "arm": rng.choice(["a", "b", "c"], row_count),
            "dose": pd.Categorical(rng.choice(["low", "high"], row_count), ["low", "high"], True),
            "site": rng.integers(12, size=row_count),
            "year": rng.choice(["first", "second", "third", "fourth"], row_count),
            "date": pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(row_count), "D"),
            "t": rng.uniform(1, 2, row_count),
            "m": rng.integers(3, 9, row_count),
            "secret": "private text",
        }
    )
    mean = np.exp(1 + 0.4 * data.x + 0.6 * np.sin(data.site) + 0.3 * (data.year == "first"))
    data["y"], data["s"] = rng.negative_binomial(4, 4 / (4 + mean)), rng.binomial(data.m, 0.4)
    data["v"], data["none_in_c"] = rng.normal(np.log(mean)), data.y * (data.arm != "c")
    return data.assign(twice=2 * data.x)


DATA, NEW = generate_table(1, 120), generate_table(2, 12)
NEW.loc[0, "x"], NEW.loc[1, "twice"] = np.nan, 5.0
MODELS = {
    "plain": ("y ~ x * arm + log(`my z`)", {"exposure": "t", "dispersion": "~ x"}),
    "stateful": (
        "y ~ scale(x) + poly(t, 2) + cr(`my z`, df=4) + cut(m, c(0, 5, 9)) + I(dose > 'low')"
        " + C(arm, contr.sum) + I((date - date.min()).dt.days) + ns(site, 2)",
        {},
    ),
    "smooth": ("y ~ arm + s(x, by=arm) + s(t, bs='cc', knots=[1, 2])", {"family": "poisson"}),
    "separated": ("none_in_c ~ arm * x + twice", {"family": "poisson"}),
    "quasi": ("y ~ x + offset(log(t))", {"family": "quasipoisson"}),
    "binomial": ("s ~ x + dose", {"family": "binomial", "trials": "m"}),
    "precision": ("v ~ x", {"family": "gaussian", "weights": "t", "weight_kind": "precision"}),
    "crossed": ("y ~ x + (1 + x | site) + (1 | year)", {"family": "poisson"}),
    "mixed": ("v ~ x + twice + (1 | site / arm)", {"family": "gaussian"}),
    "absorbed": ("y ~ x + C(site)", {}),
    "serial": ("y ~ x + ar1(0 + date | 1)", {"family": "poisson"}),
    "censored": ("y ~ x", {"family": "poisson", "censored": DATA.y > 6}),
    "factors": (
        "y ~ x + C(site) + C(m)",
        {"family": "poisson", "cov": "sandwich", "small_sample": False},
    ),
}


class Geometric(jc.families.CountFamily):
    parts = ("mean",)

    def log_prob(self, y, row):
        return y * row.log_mu - (y + 1) * jnp.log1p(row.mu)


def fit_model(name):
    formula, options = MODELS[name]
    absorbs = SolverPlan(min_absorbed_level_count=5, min_absorbed_dummy_cost=0)
    with use_plan(absorbs if name in ("absorbed", "factors") else SolverPlan()):
        return jc.fit(formula, DATA, **options)


def reload(fit, directory, **options):
    jc.save_fit(fit, directory / "fit")
    return jc.load_fit(directory / "fit", **options)


def rewrite(path, old, new):
    text = gzip.decompress(path.read_bytes()).decode()
    assert old in text
    path.write_bytes(gzip.compress(text.replace(old, new).encode()))


def assert_same_answers(loaded, fit, rtol):
    assert (loaded.status, loaded.nobs, loaded.formula) == (fit.status, fit.nobs, fit.formula)
    assert_allclose([loaded.rank, loaded.scale], [fit.rank, fit.scale], rtol)
    assert_frame_equal(loaded.table(0.9), fit.table(0.9), rtol=rtol)
    assert_frame_equal(loaded.cov, fit.cov, rtol=rtol)
    kinds = ["confidence"] + ["prediction"] * (not fit.family.quasi)
    is_mixed = "|" in fit.formula
    new = NEW.assign(site=NEW.site.where(NEW.index != 2, 99)) if is_mixed else NEW
    for random in ["conditional"] + ["zero", "marginal"] * is_mixed:
        rows = new if random == "conditional" else new.drop(columns=["site", "year"])
        assert_series_equal(*(x.predict(rows, random=random) for x in (loaded, fit)), rtol=rtol)
        for kind in kinds:
            assert_frame_equal(
                *(x.interval(rows, kind, random=random) for x in (loaded, fit)), rtol=rtol
            )
    if is_mixed:
        assert_frame_equal(loaded.random_effects(), fit.random_effects(), rtol=rtol)


@pytest.mark.filterwarnings("ignore::jaxcount.SeparationWarning")
@pytest.mark.parametrize("name", MODELS)
def test_loaded_fit_answers_as_the_original_and_as_a_stored_file(name, tmp_path):
    fit = fit_model(name)
    assert_same_answers(reload(fit, tmp_path), fit, 1e-12)
    [path] = FIXTURES.glob(f"version_*/{name}.json.gz")
    assert_same_answers(jc.load_fit(path), fit, 1e-3)


def test_clustered_fit_keeps_its_table_and_its_standard_errors(tmp_path):
    fit = jc.fit("y ~ x + arm", DATA, family="poisson", cluster="site")
    loaded = reload(fit, tmp_path)
    assert_frame_equal(loaded.table(), fit.table())
    actual, expected = (x.interval(NEW.dropna()) for x in (loaded, fit))
    assert_allclose(actual["se"], expected["se"])
    assert_allclose(actual["upper"], expected["upper"], rtol=0.05)


def test_fit_to_matrices_predicts_from_matrices(tmp_path):
    design = np.c_[np.ones(len(DATA)), DATA.x]
    fit = jc.fit_arrays(DATA.y, design, exposure=DATA.t.to_numpy())
    loaded = reload(fit, tmp_path)
    assert_frame_equal(*(x.interval(design[:3], exposure=2) for x in (loaded, fit)))
    assert_frame_equal(*(x.probabilities(design[:3], range(4), exposure=2) for x in (loaded, fit)))
    with pytest.raises(ValueError, match="exposure= for the new rows"):
        loaded.predict(design[:3])


def test_file_holds_no_rows_and_does_not_grow_with_them(tmp_path):
    texts = []
    for data in (DATA, generate_table(1, 12_000)):
        jc.save_fit(jc.fit("y ~ x + arm + (1 | site)", data, family="poisson"), tmp_path / "fit")
        texts.append(gzip.decompress((tmp_path / "fit").read_bytes()).decode())
    assert len(texts[1]) < 1.2 * len(texts[0]) < 20_000
    assert "secret" not in texts[0] and "private" not in texts[0]
    assert not any(f"{abs(value):.10f}"[:-1] in texts[0] for value in DATA.x)
    assert json.loads(texts[0])["version"] == 2


def test_what_needs_the_data_is_refused(tmp_path):
    loaded = reload(fit_model("plain"), tmp_path)
    with pytest.raises(ValueError, match="no rows of data"):
        loaded.predict()
    with pytest.raises(ValueError, match="Give counts="):
        loaded.probabilities(NEW)
    with pytest.raises(TypeError, match="not LoadedFit"):
        jc.bootstrap(loaded, 9)


def test_own_family_and_own_code_must_be_supplied(tmp_path):
    fit = jc.fit("y ~ I(year.map(str).str.len())", DATA, family=Geometric())
    with pytest.raises(ValueError, match=r"'Geometric'.*family="):
        reload(fit, tmp_path)
    with pytest.raises(ValueError, match=r"allow=\['I\(year.map"):
        reload(fit, tmp_path, family=Geometric())
    loaded = reload(fit, tmp_path, family=Geometric(), allow=["I(year.map(str).str.len())"])
    assert_series_equal(loaded.predict(NEW), fit.predict(NEW))


@pytest.mark.parametrize(
    "code", ["I(x.to_csv('out'))", "I(np.load('out'))", "I(x.__class__)", "I(x.agg('to_csv', 0))"]
)
def test_code_in_an_edited_file_is_not_run(code, tmp_path):
    jc.save_fit(jc.fit("y ~ log(t) + x", DATA), tmp_path / "fit")
    rewrite(tmp_path / "fit", "~ log(t)", f"~ {code}")
    with pytest.raises(ValueError, match="general Python code"):
        jc.load_fit(tmp_path / "fit")


def test_damaged_or_later_file_is_refused(tmp_path):
    path, content = tmp_path / "fit", (FIXTURES / "version_1" / "plain.json.gz").read_bytes()
    flipped = content[:200] + bytes([content[200] ^ 1]) + content[201:]
    for damaged in (content[:-9], flipped, b"", b"y,x\n1,2\n", gzip.compress(b"[1]")):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged"):
            jc.load_fit(path)
    for old, new, message in [
        ('"version": 1', '"version": 3', "Upgrade"),
        ("strata", "a", "damaged"),
    ]:
        path.write_bytes(content)
        rewrite(path, old, new)
        with pytest.raises(ValueError, match=message):
            jc.load_fit(path)


def test_fit_that_cannot_be_saved_leaves_an_earlier_file(tmp_path):
    (path := tmp_path / "fit").write_text("earlier")
    with pytest.raises(ValueError, match="depends on the fitted rows"):
        jc.save_fit(jc.fit("y ~ I(x.rank())", DATA), path)
    assert path.read_text() == "earlier"
    assert [*tmp_path.iterdir()] == [path]
