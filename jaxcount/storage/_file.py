"""Writing and reading the file of a saved fit: JSON, compressed with gzip, which has a checksum."""

import gzip
import json
import os
import zlib
from collections.abc import Collection
from pathlib import Path
from uuid import uuid4

from .._choices import check_kind
from .._entry_point import entry_point
from ..families import FAMILIES, Bounded, Censored, Family
from ..fitting import Fit, Specification
from ._encoding import Record, build_template, describe_encoding
from ._loaded import LoadedFit, LoadedResults, describe_results
from ._values import decode_object, encode_value

_FORMAT, _VERSION = "jaxcount fit", 2
_MAX_TEXT_BYTES = 1 << 30


@entry_point
def save_fit(fit: Fit, path: str | os.PathLike[str]) -> None:
    """Write a fit to a small file that holds no rows of data, and that later releases can read.

    Args:
        fit: One fit.
        path: The file, which is replaced if it exists. It holds JSON, compressed with gzip.

    Returns:
        Nothing. `load_fit` reads the file.

    Examples:
        >>> jc.save_fit(jc.fit("slugs ~ field", jc.datasets.slugs()), "slugs.json.gz")
    """
    check_kind("save_fit", fit, Fit)
    if fit.status == "failed":
        raise ValueError("This fit failed, so it has no estimates to save.")
    results, path = fit._results, Path(path)
    record = {
        "format": _FORMAT,
        "version": _VERSION,
        "model": _describe_model(results.spec),
        "weights": results.weights,
        "encoding": describe_encoding(results.data),
        "results": describe_results(results),
    }
    if len(text := json.dumps(encode_value(record)).encode()) > _MAX_TEXT_BYTES:
        raise ValueError(
            f"Too large: this fit takes {len(text):,} bytes, above {_MAX_TEXT_BYTES:,}."
        )
    # An interrupted write must not destroy an earlier file.
    temporary_path = path.with_name(f".{uuid4().hex}.tmp")
    try:
        temporary_path.write_bytes(gzip.compress(text, mtime=0))
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


@entry_point
def load_fit(
    path: str | os.PathLike[str], *, family: Family | None = None, allow: Collection[str] = ()
) -> LoadedFit:
    """Read a fit that `save_fit` wrote. No code from the file is run.

    Args:
        path: The file.
        family: The fit's family, if it is your own.
        allow: The text of each expression in the formulas that is general Python code, such as
            `"I(x.map(len))"`. The error for a file that needs any lists them.

    Returns:
        A `LoadedFit`, which gives tables, predictions and intervals.

    Examples:
        >>> jc.save_fit(jc.fit("slugs ~ field", jc.datasets.slugs()), "slugs.json.gz")
        >>> jc.load_fit("slugs.json.gz").predict({"field": ["Rookery"]}).round(3).tolist()
        [2.275]
    """
    record = _read_record(path)
    try:
        spec = _build_specification(family, **record["model"])
        data = build_template(record["encoding"], [allow] if isinstance(allow, str) else allow)
        return LoadedFit(LoadedResults(spec, data, record["weights"], record["results"]))
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(f"{path} is damaged: it has a missing or invalid field.") from error


def _read_record(path: str | os.PathLike[str]) -> Record:
    try:
        with gzip.open(path) as file:
            # A longer text is cut off, and so is not JSON.
            record = json.loads(file.read(_MAX_TEXT_BYTES + 1), object_hook=decode_object)
        if record["format"] != _FORMAT:
            raise ValueError(f"its format is {record['format']!r}")
        is_later = record["version"] > _VERSION
    except (
        gzip.BadGzipFile,
        zlib.error,
        EOFError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"{path} is damaged, or was not written by save_fit: {error}") from error
    if is_later:
        raise ValueError(
            f"{path} has format version {record['version']}, and this jaxcount reads up to "
            f"{_VERSION}. Upgrade jaxcount."
        )
    return record


def _describe_model(spec: Specification) -> Record:
    family = spec.family
    links = {part: link.name for part, link in zip(family.parts, spec.model.links)}
    truncation = None
    if is_censored := isinstance(family, Censored):
        family = family.base
    if isinstance(family, Bounded):
        family, truncation = family.base, family.support(None)
    options = ("cov", "clustered", "weight_kind", "estimator", "small_sample", "nodes")
    return {
        "name": family.name,
        "is_censored": is_censored,
        "is_custom": type(family) is not type(builtin := FAMILIES.get(family.name))
        or family != builtin,
        "truncation": truncation,
        "link": links["mean"],
        "dispersion_link": links.get("dispersion", "log"),
        "alpha": None if spec.alpha is None else float(spec.alpha),
    } | {name: getattr(spec, name) for name in options}


def _build_specification(
    family: Family | None, name: str, is_custom: bool, **options: Record
) -> Specification:
    if (is_custom or family is not None) and getattr(family, "name", None) != name:
        raise ValueError(
            f"The fit's family is {name!r}. Give an instance of it as family= if it is your own, "
            "since a file holds no code, and otherwise leave out family=."
        )
    return Specification.build(family or name, **options)  # type: ignore[arg-type]
