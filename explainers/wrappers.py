"""Modules that only pass their input on to others."""

from typing import TypeGuard

from torch import nn


def is_sequence(module: nn.Module) -> TypeGuard[nn.Sequential]:
    """Whether `module` is an `nn.Sequential`, or a subclass that is called in the same way."""
    cls = type(module)
    methods = ("__call__", "__iter__", "forward")
    return all(getattr(cls, name, None) is getattr(nn.Sequential, name) for name in methods)


def delegate_of(module: nn.Module) -> nn.Module | None:
    """The child that the module's own class names in `delegates_to`.

    A class that names one promises to return just what that child returns, whenever the child is
    a plain chain. A subclass does not inherit the promise.
    """
    name = vars(type(module)).get("delegates_to")
    return module.get_submodule(name) if name else None
