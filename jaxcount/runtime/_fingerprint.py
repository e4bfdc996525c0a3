"""Hash an object by value, including any code of the user's that is reachable from it.

Pickling traverses the data. Functions, classes and modules, which pickle records by name alone,
are replaced by their code and by every value that the code refers to.
"""

import dis
import hashlib
import pickle
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

_TRUSTED_PACKAGES = frozenset({"jaxcount", "jax", "jaxlib", "equinox", "numpy", "pandas"})
_LIBRARY_DIRECTORIES = (
    sysconfig.get_path("stdlib"),
    site.getusersitepackages(),
    *site.getsitepackages(),
)
# Code that uses one of these names reads something that no traversal of its values can reach.
_EXTERNAL_INPUT = re.compile(
    r"read(_\w+|lines?)?|load(txt)?|genfromtxt|fromfile|getenv|eval|exec|globals|__import__"
    r"|import_module"
)
# Every SciPy distribution refers to it, and its state differs in every process.
_GLOBAL_GENERATOR = np.random.random.__self__
_WRITE_MODES = ("a", "ab", "w", "wb")
# Class attributes that change with the layout of the source, or that hold only bookkeeping.
_CLASS_METADATA = re.compile(r"__(dict|weakref|doc|firstlineno|annotat\w+|slotnames)__|_abc_impl")


class Fingerprint(NamedTuple):
    """`digest` is `None` if the code reads anything that cannot be hashed."""

    digest: str | None
    has_user_code: bool


def compute_fingerprint(value: object, *, hash_user_code: bool = True) -> Fingerprint:
    """Hash `value`. Without `hash_user_code`, the first code of the user's ends the traversal."""
    digest = hashlib.sha256()
    pickler = _ValuePickler(SimpleNamespace(write=digest.update), hash_user_code)
    try:
        pickler.dump(value)
    except Exception:  # pickling runs arbitrary __reduce__ methods
        return Fingerprint(None, has_user_code=True)
    return Fingerprint(digest.hexdigest(), pickler.has_user_code)


class _ValuePickler(pickle.Pickler):
    def __init__(self, file: Any, hash_user_code: bool) -> None:
        super().__init__(file, protocol=5)
        self.fast = True  # with a memo, equal values would differ by which objects they share
        self.hash_user_code, self.has_user_code = hash_user_code, False
        # The objects are kept so that their ids are not reused.
        self.visited: dict[int, tuple[int, object]] = {}

    def persistent_id(self, value: Any) -> object:
        """Return what is pickled instead of `value`, or `None` to pickle it as usual."""
        match value:
            case FunctionType() | type() | ModuleType():
                if id(value) in self.visited:
                    return self.visited[id(value)][0]
                self.visited[id(value)] = len(self.visited), value
                return self._describe_definition(value)
            case CodeType():
                names = value.co_names, value.co_varnames
                return sys.version, value.co_code, value.co_consts, value.co_exceptiontable, names
            case set() | frozenset():
                return sorted(value, key=repr)
            case MappingProxyType():
                return dict(value)
            case property():
                return value.fget, value.fset
            case cached_property():
                return [value.func]
        if value is _GLOBAL_GENERATOR:
            return "numpy.random"
        if callable(value) and hasattr(value, "__wrapped__"):  # as from jit, cache or staticmethod
            return type(value), value.__wrapped__
        return None

    def _describe_definition(self, value: FunctionType | type | ModuleType) -> object:
        module_name = _get_module_name(value)
        package, is_library = module_name.partition(".")[0], _is_library(module_name)
        if not (is_library and package in _TRUSTED_PACKAGES | sys.stdlib_module_names):
            self.has_user_code = True
            if not self.hash_user_code:
                raise pickle.PicklingError
        if is_library:
            name = getattr(value, "__qualname__", "")
            # A library's decorator can hold a user's function in its closure.
            closure = _get_closure(value) if isinstance(value, FunctionType) else []
            return module_name, name, _describe_library(module_name), closure
        if isinstance(value, FunctionType):
            return _describe_function(value)
        if isinstance(value, ModuleType):
            return {name: item for name, item in vars(value).items() if not name.startswith("__")}
        attributes = vars(value).items()
        return value.__bases__, [item for item in attributes if not _CLASS_METADATA.match(item[0])]


def _get_module_name(value: FunctionType | type | ModuleType) -> str:
    if isinstance(value, FunctionType):  # functools.wraps overwrites its __module__
        return value.__globals__.get("__name__", "__main__")
    return value.__name__ if isinstance(value, ModuleType) else value.__module__


def _is_library(module_name: str) -> bool:
    """Whether the module is installed, and so not the user's to edit."""
    package = module_name.partition(".")[0]
    if package in _TRUSTED_PACKAGES:
        return True
    module = sys.modules.get(package)
    spec = getattr(module, "__spec__", None) if module else find_spec(package)
    origin = getattr(spec, "origin", None) or ""
    is_installed = origin in ("built-in", "frozen") or origin.startswith(_LIBRARY_DIRECTORIES)
    return is_installed and package != "__main__"


def _describe_library(module_name: str) -> object:
    """Return what changes when the library is upgraded or reinstalled from other source."""
    package = module_name.partition(".")[0]
    if package in sys.stdlib_module_names:
        return None
    version = str(getattr(__import__(package), "__version__", ""))
    path = getattr(sys.modules.get(module_name), "__file__", None)
    return (
        version if package in _TRUSTED_PACKAGES or not path else (version, Path(path).read_bytes())
    )


def _get_closure(function: FunctionType) -> list[object]:
    values = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the variable is not yet assigned
            values.append(cell.cell_contents)
    return values


def _describe_function(function: FunctionType) -> list[object]:
    """Return the code of a user's function, and every value that it can read."""
    codes = list(_iterate_code(function.__code__))
    names = sorted({*code.co_names for code in codes})
    imports = [
        instruction.argval
        for code in codes
        for instruction in dis.get_instructions(code)
        if instruction.opname == "IMPORT_NAME"
    ]
    writes = any(mode in code.co_consts for code in codes for mode in _WRITE_MODES)
    reads_input = any(map(_EXTERNAL_INPUT.fullmatch, names)) or ("open" in names and not writes)
    if reads_input or not all(name and _is_library(name) for name in imports):
        raise pickle.PicklingError
    values: list[object] = [function.__code__, function.__defaults__, function.__kwdefaults__]
    values += [vars(function), *_get_closure(function)]
    values += [function.__globals__[name] for name in names if name in function.__globals__]
    # A library's module is hashed by its name, so the attributes that the code uses are added.
    modules = [value for value in values if isinstance(value, ModuleType)]
    for module in modules:
        attributes = [getattr(module, name) for name in names if name in vars(module)]
        modules += [
            item for item in attributes if isinstance(item, ModuleType) and item not in modules
        ]
        values += attributes
    return [*values, *(_describe_library(name.partition(".")[0]) for name in imports)]


def _iterate_code(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_code(constant)
