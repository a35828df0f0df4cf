"""Classes and agents that are handed over as objects, from a script or a notebook.

No file says what such an object does, so its digest is of the object itself: its code, and every
value that the code refers to.
"""

import dis
import hashlib
import io
import sys
from collections.abc import Iterator
from dataclasses import MISSING
from functools import cached_property, partial
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

from explainers.loading.digests import module_digest
from explainers.loading.modules import importable, is_local

PLAIN = (type(None), type(...), bool, int, float, complex, str, bytes, torch.dtype, torch.device)
BOOKKEEPING = {
    "__doc__",
    "__module__",
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__slotnames__",
    "__dataclass_params__",
    "_abc_impl",
}
"""What Python keeps in a class besides its behaviour."""


class Frozen(NamedTuple):
    """An object, ready to be sent to a worker."""

    pickled: bytes
    """It loads without the user's modules."""
    contents: str
    outline: str
    has_own_code: bool


class _Detail(NamedTuple):
    """A part that is in the digest of the contents, but not in that of the outline."""

    value: Any


def freeze(value: Any) -> Frozen:
    """Pickle an object and take its digests."""
    lister = _Contents()
    contents = hashlib.sha256()
    outline = hashlib.sha256()
    for part in lister.of(value):
        encoded = part if isinstance(part, bytes) else f"{part!r}\n".encode()
        contents.update(encoded)
        if not isinstance(part, _Detail):
            outline.update(encoded)

    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in lister.modules - registered - {"__main__"}]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    pickled = io.BytesIO()
    try:
        _Pickler(pickled).dump(value)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
    has_own_code = bool(lister.modules)
    return Frozen(pickled.getvalue(), contents.hexdigest(), outline.hexdigest(), has_own_code)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Keep one object by reference. A dataclass's fields say "no default" with it."""
        if value is MISSING:
            return resolve_name, ("dataclasses:MISSING",)
        return super().reducer_override(value)


class _Contents:
    """This lists all that a value is made of, down to what libraries define."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        """The user's own modules in which something was found."""
        self._open: list[int] = []
        self._definitions: set[int] = set()

    def of(self, value: Any) -> Iterator[Any]:
        if type(value) in PLAIN:
            yield value
        elif id(value) in self._open or id(value) in self._definitions:
            yield "again", getattr(value, "__name__", "")
        else:
            if isinstance(value, type | FunctionType | ModuleType):
                self._definitions.add(id(value))
            self._open.append(id(value))
            yield type(value).__name__
            parts = self._parts(value)
            yield len(parts)
            for part in parts:
                yield from self.of(part)
            for detail in self._details(value):
                yield from map(_Detail, self._apart().of(detail))
            self._open.pop()

    def _details(self, value: Any) -> list[Any]:
        """Return what else decides what a function or a wrapper of one does."""
        if isinstance(value, partial):
            return [value.func, value.args, value.keywords]
        if isinstance(value, FunctionType) and not self._is_theirs(_home_of(value)):
            return [value.__module__]
        if isinstance(value, FunctionType):
            return list(_names_in(value.__code__))
        return []

    def _apart(self) -> "_Contents":
        """Return a lister for details, which leaves this one's memory as it is."""
        lister = _Contents()
        lister.modules = self.modules
        lister._open = self._open.copy()
        return lister

    def _parts(self, value: Any) -> list[Any]:
        match value:
            case torch.Tensor():
                return [value.dtype, value.detach().cpu().double().numpy()]
            case np.ndarray() if value.dtype != object:
                return [value.dtype.str, value.shape, value.tobytes()]
            case dict():
                return list(value.items())
            case list() | tuple():
                return list(value)
            case set() | frozenset():
                return sorted(value, key=repr)
            case ModuleType() if self._is_theirs(value.__name__):
                return [item for item in vars(value).items() if not item[0].startswith("__")]
            case ModuleType():
                return [value.__name__]
            case type() if self._is_theirs(value.__module__):
                own = [item for item in vars(value).items() if item[0] not in BOOKKEEPING]
                return [value.__name__, value.__bases__, *own]
            case type():
                return [value.__module__, value.__qualname__]
            case FunctionType():
                return self._function(value)
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget, value.fset]
            case cached_property():
                return [value.func]
        if wrapped := getattr(value, "__wrapped__", None):
            return [wrapped]
        try:
            recipe = value.__reduce_ex__(4)
        except TypeError:  # Such as a lock. cloudpickle says so if it cannot send one either.
            return []
        if isinstance(recipe, str):
            return [recipe]
        return [list(part) if isinstance(part, Iterator) else part for part in recipe]

    def _function(self, function: FunctionType) -> list[Any]:
        if not self._is_theirs(_home_of(function)):
            return [function.__qualname__, getattr(function, "__wrapped__", None)]
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        code = list(self._instructions(function.__code__, function.__globals__))
        return [code, enclosed, function.__defaults__, function.__kwdefaults__]

    def _instructions(self, code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
        """List the instructions by value, since a docstring renumbers the constants."""
        for step in dis.get_instructions(code):
            yield step.opname
            if isinstance(step.argval, CodeType):
                yield from self._instructions(step.argval, names)
                continue
            yield step.argval
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield names.get(step.argval)
            elif step.opname == "IMPORT_NAME" and is_local(importable(step.argval.split(".")[0])):
                yield module_digest(step.argval)

    def _is_theirs(self, name: str) -> bool:
        module = sys.modules.get(name)
        if module is None:
            return True
        if name == "__main__" or is_local(getattr(module, "__spec__", None)):
            self.modules.add(name)
            return True
        return False


def _home_of(function: FunctionType) -> str:
    """Return the name of a function's module. A decorator's wrapper borrows `__module__`."""
    return function.__globals__.get("__name__", "__main__")


def _names_in(code: CodeType) -> Iterator[Any]:
    """List what the instructions do not show: the parameters, and the keywords of calls."""
    yield code.co_varnames, code.co_argcount, code.co_kwonlyargcount, code.co_exceptiontable
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
    for step in dis.get_instructions(code):
        if step.opname == "KW_NAMES" and step.arg is not None:
            yield code.co_consts[step.arg]
