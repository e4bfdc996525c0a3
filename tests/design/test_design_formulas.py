"""Formulas give the right columns, on training rows and on new ones."""

import pickle
import subprocess
import sys

import formulaic
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from jaxcount.design import from_formulas

X = np.arange(1, 25)
DATA = pd.DataFrame(
    {"y": X % 5, "x": X, "t": X / 4 + 1, "g": list("abc") * 8, "h": list("uuvv") * 6}
)


def mean_design(formula, data=DATA, **options):
    return from_formulas({"mean": formula}, data, **options).designs["mean"]


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x^2)", X**2),
        ("I((x + 1)^2 + 1)", (X + 1) ** 2 + 1),
        ("I(x^(-1))", 1 / X),
        ("I(x ** 20)", X.astype(float) ** 20),
        ("sqrt(x)", np.sqrt(X)),
        ("log(x, base=2)", np.log2(X)),
        ("np.log(x)", np.log(X)),
        ("I((x > 2) + (x > 4))", 1.0 * (X > 2) + (X > 4)),
        ("I(g == 'a')", X % 3 == 1),
        ("ifelse(x > 3, x, 0)", X * (X > 3)),
    ],
)
def test_expression_has_its_value_and_keeps_its_name(term, expected):
    design = mean_design(f"y ~ {term}")
    assert design.terms == ("Intercept", term)
    assert_allclose(design.matrix[:, 1], expected)


TERMS = ["x", "t", "g", "C(h)", "x:t", "g:h", "x*g", "g/x", "poly(t, 2)", "C(g, Sum)", "0"]
TERMS += ["bs(x, df=4)", "cr(t, df=3, constraints='center')", "scale(x):h", "(x + t + h)^2"]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.sampled_from(TERMS), min_size=1, max_size=3))
def test_agrees_with_formulaic_on_training_and_new_rows(terms):
    reference = " + ".join(terms)
    expected = formulaic.model_matrix(reference, DATA)
    dataset = from_formulas({"mean": f"y ~ {reference}"}, DATA)
    assert dataset.designs["mean"].terms == tuple(expected.columns)
    assert_allclose(dataset.designs["mean"].matrix, expected.to_numpy(float), atol=1e-12)
    new = dataset.encode_new_rows(DATA.iloc[[9, 3]]).designs["mean"]
    assert_allclose(new.matrix, expected.to_numpy(float)[[9, 3]], atol=1e-12)


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("median.income", "median.income"),
        ("plot area", "`plot area`"),
        ("plot area", "Q('plot area')"),
        ("densité", "densité"),
        ("densite\u0301", "densité"),
        ("\u00b5g", "\u00b5g"),
        ("class", "class"),
        ("log", "log"),
    ],
)
def test_unusual_names(name, written):
    design = mean_design(f"y ~ {written} + log({written})", DATA.rename(columns={"x": name}))
    assert design.terms[2] == f"log({written})"
    assert_allclose(design.matrix[:, 1:], np.c_[X, np.log(X)])


def test_factors_as_in_r():
    assert mean_design("y ~ factor(y)").terms[1] == "factor(y)[T.1]"
    assert mean_design("y ~ as.factor(h)").terms[1] == "factor(h)[T.v]"
    assert mean_design("y ~ relevel(h, ref='v')").terms[1].endswith("[T.u]")
    assert mean_design("y ~ factor(h, levels=c('v', 'u'))").terms[1].endswith("[T.u]")


def test_dot_leaves_out_columns_with_another_role():
    assert mean_design("y ~ . - h", exposure="t", cluster="g").terms == ("Intercept", "x")
    assert mean_design("y ~ . - g - h + offset(log(t))").terms == ("Intercept", "x")


def test_offsets_add_up_within_their_own_part():
    formulas = {"mean": "y ~ offset(log(t))", "dispersion": "offset(x)"}
    dataset = from_formulas(formulas, DATA, offset="x", exposure="t")
    for item in (dataset, dataset.encode_new_rows(DATA)):
        assert_allclose(item.designs["mean"].offset, 2 * np.log(DATA.t) + X)
        assert_array_equal(item.designs["dispersion"].offset, X)
    assert dataset.variables == {"mean": ("t",), "dispersion": ("x",)}


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(x - 2)", r"log\(x - 2\)' is not finite in rows 0 and 1\."),
        ("y ~ poly(x % 3, 3)", "distinct values, 3"),
        ("y ~ X", "Did you mean 'x'"),
        ("y ~ log(tt)", "Did you mean 't'"),
        ("y ~ sqr(x)", "Did you mean 'sqrt'"),
        ("y ~ log(g)", r"Could not evaluate log\(g\)"),
        ("y ~ plot area", "`plot area`"),
        ("y ~ x + 1 | g", "random term in brackets"),
        ("y ~ x:offset(t)", "on its own"),
        ("y ~ x - offset(t)", "on its own"),
        ("y ~ 2:x", r"in I\(\)"),
        ("y ~ x +", "Could not read"),
        ("y ~ log(x", "Could not read"),
        ("y ~ ", "empty"),
        ("~ x", "needs one response"),
        ("cbind(y, x) ~ t", "trials="),
    ],
)
def test_mistakes_are_explained(formula, message):
    with pytest.raises(ValueError, match=message):
        mean_design(formula)


def test_new_rows_reuse_what_was_learned():
    formulas = {"mean": "y ~ bs(x, df=4) + I(t - t.mean()) + g", "dispersion": "~ bs(x, df=5)"}
    dataset = from_formulas(formulas, DATA)
    new = dataset.encode_new_rows(DATA.iloc[:3])
    for part, design in dataset.designs.items():
        assert_allclose(new.designs[part].matrix, design.matrix[:3])
    assert np.isfinite(dataset.with_values("x", X + 0.01).designs["mean"].matrix).all()


def test_new_rows_with_gaps_hold_nan():
    dataset = from_formulas({"mean": "y ~ x + g"}, DATA)
    frame = pd.DataFrame({"x": [1, None, 3], "g": ["c", "a", None]}, index=[7, 7, 2])
    new = dataset.encode_new_rows(frame)
    assert_array_equal(new.designs["mean"].matrix, [[1, 1, 0, 1], [np.nan] * 4, [np.nan] * 4])
    assert new.index.tolist() == [7, 7, 2]
    assert dataset.encode_new_rows(frame[:0]).designs["mean"].matrix.shape == (0, 4)


def test_unseen_level_is_named():
    with pytest.raises(ValueError, match="level of 'g' in row 1: 'z'"):
        from_formulas({"mean": "y ~ g"}, DATA).encode_new_rows({"g": ["a", "z"]})


def test_array_offset_belongs_to_the_training_rows():
    dataset = from_formulas({"mean": "y ~ g"}, DATA, offset=X, trials=9)
    with pytest.raises(ValueError, match="Give offset="):
        dataset.encode_new_rows(DATA)
    new = dataset.encode_new_rows({"g": "b"}, offset=[2])
    assert (new.designs["mean"].offset.tolist(), new.trials.tolist()) == ([2], [9])
    changed = dataset.with_values("g", "c").designs["mean"]
    assert_array_equal(changed.offset, X)
    assert_array_equal(changed.matrix, [[1, 0, 1]] * 24)


def test_pickle_opens_in_a_new_process():
    dataset = from_formulas({"mean": "y ~ bs(x, df=4) + C(g, Sum) + scale(t)"}, DATA)
    script = (
        "import pickle, sys, numpy; d = pickle.load(sys.stdin.buffer);"
        "new = d.encode_new_rows(d.frame[:2]).designs['mean'].matrix;"
        "assert numpy.allclose(new, d.designs['mean'].matrix[:2])"
    )
    subprocess.run([sys.executable, "-c", script], input=pickle.dumps(dataset), check=True)
