"""Every way of fitting takes the same options."""

import inspect

import pytest

import jaxcount as jc
from jaxcount.fitting import FitOptions, Specification


@pytest.mark.parametrize("entry", [jc.fit, jc.fit_arrays, jc.fit_many, jc.Method])
def test_the_signature_shows_every_option_with_the_default_that_is_used(entry):
    shown = inspect.signature(entry).parameters
    assert set(FitOptions.__annotations__) <= set(shown)
    for name, used in inspect.signature(Specification.build).parameters.items():
        assert name not in shown or shown[name].default == used.default
    with pytest.raises(TypeError, match="Did you mean 'exposure'"):
        entry("y ~ x", exposures="e")
