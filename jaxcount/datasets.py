"""Data to try things on."""

import numpy as np
import pandas as pd

_TILES_WITH_EACH_COUNT = {
    "Nursery": [25, 5, 2, 2, 2, 1, 1, 1, 0, 0, 1],
    "Rookery": [9, 9, 8, 5, 2, 4, 1, 0, 1, 1, 0],
}


def slugs() -> pd.DataFrame:
    """Counts of slugs under 40 tiles in each of two fields, from M. J. Crawley's *The R Book*.

    Returns:
        A row for each tile, with its `slugs` and its `field`.

    Examples:
        >>> jc.datasets.slugs().groupby("field")["slugs"].sum().to_dict()
        {'Nursery': 51, 'Rookery': 91}
    """
    fields = [
        pd.DataFrame({"slugs": np.repeat(np.arange(len(tiles)), tiles), "field": field})
        for field, tiles in _TILES_WITH_EACH_COUNT.items()
    ]
    return pd.concat(fields, ignore_index=True)
