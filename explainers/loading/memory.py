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
from functools import cached_property
from pkgutil import resolve_name
from types import CodeType, FunctionType, ModuleType
from typing import Any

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


def freeze(value: Any) -> tuple[bytes, str, bool]:
    """A pickle that loads without the user's modules, its digest, and if it holds their code."""
    contents = _Contents()
    total = hashlib.sha256()
    for part in contents.of(value):
        total.update(part if isinstance(part, bytes) else f"{part!r}\n".encode())
    registered = cloudpickle.list_registry_pickle_by_value()
    modules = [sys.modules[name] for name in contents.modules - registered - {"__main__"}]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(pickled := io.BytesIO()).dump(value)
        return pickled.getvalue(), total.hexdigest(), bool(contents.modules)
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A dataclass's fields say "no default" with one object, of which no copy would do."""
        if value is MISSING:
            return resolve_name, ("dataclasses:MISSING",)
        return super().reducer_override(value)


class _Contents:
    """Lists all that a value is made of, down to what libraries define."""

    def __init__(self) -> None:
        self.modules: set[str] = set()
        """The user's own, where something was found."""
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
            self._open.pop()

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
        # A decorator's wrapper borrows the module's name, so the globals say whose code it is.
        if not self._is_theirs(function.__globals__.get("__name__", "__main__")):
            return [function.__qualname__, getattr(function, "__wrapped__", None)]
        enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
        code = list(self._instructions(function.__code__, function.__globals__))
        return [code, enclosed, function.__defaults__, function.__kwdefaults__]

    def _instructions(self, code: CodeType, names: dict[str, Any]) -> Iterator[Any]:
        """By value, since a docstring shifts the numbers of the constants."""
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
