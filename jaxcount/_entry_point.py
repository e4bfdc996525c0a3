"""What every public function and method does when it is called."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Unpack, get_args, get_origin

from ._choices import check_choice

_call_token = ContextVar[object]("call_token")


def get_call_token() -> object:
    """Return an object that identifies the innermost public call, or a new one outside any.

    A user's code can read anything, and that can change between calls. So every cache key that
    involves such code includes this token.
    """
    return _call_token.get(object())


@contextmanager
def start_call() -> Iterator[None]:
    """Give the enclosed code a new call token."""
    with _call_token.set(object()):
        yield


def entry_point[**Arguments, Result](
    function: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Give each call a new call token, and name the nearest valid keyword if one is misspelt.

    `**options: Unpack[SomeTypedDict]` stands for that dict's keys, which `help` then shows. Each
    is declared as `Annotated[type, default]`.
    """
    signature = inspect.signature(function, annotation_format=Format.FORWARDREF)
    parameters = [*_unpack_options(parameter) for parameter in signature.parameters.values()]
    names = [parameter.name for parameter in parameters if parameter.name != "self"]

    @wraps(function)
    def call(*args: Arguments.args, **options: Arguments.kwargs) -> Result:
        for name in options:
            check_choice("option", name, names, TypeError)
        with start_call():
            return function(*args, **options)

    call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


def _unpack_options(parameter: inspect.Parameter) -> Iterator[inspect.Parameter]:
    if get_origin(parameter.annotation) is not Unpack:
        yield parameter
        return
    for name, declaration in get_args(parameter.annotation)[0].__annotations__.items():
        annotation, default = get_args(declaration)
        yield inspect.Parameter(
            name, parameter.KEYWORD_ONLY, default=default, annotation=annotation
        )
