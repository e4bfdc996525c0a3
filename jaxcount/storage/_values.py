"""Python values to JSON values and back. A type that JSON lacks is an object with one `$` key."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
import pandas as pd

_DTYPES = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}
_DECODERS: dict[str, Callable[[Any], Any]] = {
    "$array": lambda x: np.array(x["values"], _DTYPES[x["kind"]]).reshape(x["shape"]),
    "$tuple": tuple,
    "$set": set,
    "$pairs": dict,
    "$timestamp": pd.Timestamp,
    "$duration": pd.Timedelta,
    "$period": lambda x: pd.Period(ordinal=x[0], freq=x[1]),
    "$date": date.fromisoformat,
}


def encode_value(value: Any) -> Any:
    """Return `value` in JSON's types. A named tuple or dataclass gives its fields by name."""
    match value:
        case datetime() | np.datetime64():
            return {"$timestamp": pd.Timestamp(value).isoformat()}
        case timedelta() | np.timedelta64():
            return {"$duration": pd.Timedelta(value).isoformat()}
        case pd.Period():
            return {"$period": [value.ordinal, value.freqstr]}
        case date():
            return {"$date": value.isoformat()}
        case np.generic():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case np.ndarray() if value.dtype.kind in _DTYPES:
            array = {
                "kind": value.dtype.kind,
                "shape": value.shape,
                "values": value.ravel().tolist(),
            }
            return {"$array": array}
        case list():
            return [*map(encode_value, value)]
        case tuple() if hasattr(value, "_asdict"):
            return encode_value(value._asdict())
        case tuple():
            return {"$tuple": encode_value([*value])}
        case set():
            return {"$set": encode_value(sorted(value))}
        case Mapping() if all(isinstance(key, str) and key not in _DECODERS for key in value):
            return {key: encode_value(item) for key, item in value.items()}
        case Mapping():
            return {"$pairs": [encode_value([*pair]) for pair in value.items()]}
        case _ if is_dataclass(value):
            return {field.name: encode_value(getattr(value, field.name)) for field in fields(value)}
    raise TypeError(
        f"This fit cannot be saved: its formula has a level or a summary of type "
        f"{type(value).__name__}. Compute that term as a column of numbers or text, and fit again."
    )


def decode_object(pairs: dict[str, Any]) -> Any:
    """The `object_hook` that reverses `encode_value`, but leaves records as dicts."""
    if len(pairs) == 1 and (key := next(iter(pairs))) in _DECODERS:
        return _DECODERS[key](pairs[key])
    return pairs
