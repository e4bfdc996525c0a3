"""Every public name has a usable docstring, whose examples run and print what they show."""

import doctest
import importlib
import inspect
import pkgutil
import re
from enum import Enum

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import jaxcount as jc

MODULES = [module_info.name for module_info in pkgutil.walk_packages(jc.__path__, "jaxcount.")]
EXAMPLES = [
    doc_test
    for name in MODULES
    for doc_test in doctest.DocTestFinder().find(
        importlib.import_module(name), globs={"jc": jc, "np": np, "pd": pd}
    )
    if doc_test.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_example_prints_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("Agg")
    outcome = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(example)
    plt.close("all")
    assert not outcome.failed


def public_objects():
    """Functions and classes, with the classes' methods and properties."""
    yield jc.datasets.slugs
    for item in (getattr(module, name) for module in (jc, jc.plot) for name in module.__all__):
        if callable(item):
            yield item
        # A distribution's methods are SciPy's, and its class says so.
        if inspect.isclass(item) and item is not jc.Distribution:
            for name, attribute in inspect.getmembers(item):
                if not name.startswith("_") and home(attribute).startswith("jaxcount."):
                    yield attribute


def function_of(attribute):
    return (
        attribute.fget
        if isinstance(attribute, property)
        else getattr(attribute, "__func__", attribute)
    )


def home(attribute):
    function = function_of(attribute)
    return function.__module__ if inspect.isfunction(function) or inspect.isclass(function) else ""


PUBLIC = {
    function_of(module_info).__qualname__ + " in " + home(module_info): module_info
    for module_info in public_objects()
}


@pytest.mark.parametrize("member", PUBLIC.values(), ids=PUBLIC)
def test_a_public_docstring_has_the_arguments_the_result_and_an_example(member):
    text = inspect.cleandoc(member.__doc__ or "")
    assert text
    if isinstance(member, property) or (
        inspect.isclass(member) and issubclass(member, Enum | Warning)
    ):
        return
    prose, _, example = text.partition("Examples:")
    assert ">>>" in example
    if inspect.isclass(member) and "Args:" not in prose:  # a result, which users do not build
        return
    assert inspect.isclass(member) or "Returns:" in prose
    function = member.__init__ if inspect.isclass(member) else member
    arguments = inspect.signature(inspect.unwrap(function_of(function))).parameters.values()
    names = {item.name for item in arguments if item.kind != item.VAR_KEYWORD} - {"self", "cls"}
    assert not [name for name in names if not re.search(rf"`{name}=?`|\b{name}:", prose)]
