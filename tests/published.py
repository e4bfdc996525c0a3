"""Published data sets, and comparison with printed figures."""

import os
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

#: These data sets have licences of their own, so they are kept beside the repository.
DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"


def read_mixed_data(name):
    """Read a data set that tests/r/export_data.R writes. Skip only if nobody named a directory."""
    directory = Path(os.environ.get("JAXCOUNT_TEST_DATA", DATA_DIRECTORY / "mixed"))
    if "JAXCOUNT_TEST_DATA" not in os.environ and not directory.exists():
        pytest.skip("JAXCOUNT_TEST_DATA must name the directory that tests/r/export_data.R fills")
    data = pd.read_csv(directory / f"{name}.csv")
    if name == "Salamanders":
        data["spp"] = pd.Categorical(data["spp"], data["spp"].unique())
        data["mined"] = pd.Categorical(data["mined"], ["yes", "no"])
    return data


def assert_printed(values, figures):
    """Each value matches its figure, of those in one string, to one unit in the last digit."""
    figures = [Decimal(figure) for figure in figures.split()]
    for value, figure in zip(np.ravel(values), figures, strict=True):
        unit = 10.0 ** figure.as_tuple().exponent
        assert abs(value - float(figure)) <= unit, f"{value} is not {figure}"


def read_r_data(name):
    """Return the data set that a script in tests/r calls `name`."""
    file_name = {"seeded": "mixed_data.csv", "seatbelts": "seatbelts.csv"}.get(name)
    if file_name is None:
        return read_mixed_data(name)
    return pd.read_csv(Path(__file__).parent / "r" / file_name)
