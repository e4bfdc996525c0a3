"""Random formulas span what R's model.matrix does, on the fitted rows and on new ones."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy

from jaxcount.design import from_formulas

R_DIRECTORY = Path(__file__).parents[1] / "r"
DATA = pd.read_csv(R_DIRECTORY / "formulas_data.csv").assign(y=1)
CASES = pd.read_csv(R_DIRECTORY / "formulas.csv")
FITTED = 90


def span(matrix):
    """As in formulas.R."""
    rows = np.arange(1, len(matrix) + 1)
    lengths = np.linalg.norm(matrix, axis=0)
    basis = scipy.linalg.orth(matrix[:, lengths > 0] / lengths[lengths > 0], rcond=1e-11)
    return basis.shape[1], np.sin(rows) @ basis @ basis.T @ np.cos(rows**2)


def build(right_side):
    return from_formulas({"mean": f"y ~ {right_side}"}, DATA[:FITTED])


def build_as_advised(right_side):
    try:
        return build(right_side)
    except ValueError as error:
        advice = re.search(r"Add '(\+ .*)' to the formula", str(error))
        assert advice, error
        assert not right_side.endswith(advice[1])
        return build_as_advised(f"{right_side} {advice[1]}")


@pytest.mark.parametrize("case", list(CASES.itertuples()), ids=lambda case: case.formula)
def test_span_is_rs_or_the_refusal_says_what_to_write(case):
    dataset = build_as_advised(case.formula)
    fitted = dataset.designs["mean"].matrix
    combined = np.vstack([fitted, dataset.encode_new_rows(DATA[FITTED:]).designs["mean"].matrix])
    if dataset.formulas["mean"] == f"y ~ {case.formula}":
        assert span(fitted) == pytest.approx((case.rank, case.probe), abs=1e-6)
        assert span(combined) == pytest.approx((case.rank_with_new, case.probe_with_new), abs=1e-6)
    else:
        assert span(combined)[0] >= case.rank_with_new
