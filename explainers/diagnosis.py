"""This module describes an error that a plugin raised: where, and what commonly causes it."""

import linecache
import sysconfig
import traceback
from pathlib import Path
from types import FrameType

import torch

OWN_PACKAGES = {"agents", "bench", "explainers"}
LIBRARY_FOLDERS = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
GRADIENT_HINT = (
    "The policy is frozen, so nothing has gradients until you ask. Call requires_grad_() on a "
    "copy of the state, and pass that copy to the policy."
)


def describe_error(error: BaseException, plugin: type | None = None) -> str:
    """Return sentences that give the error, the user's line that raised it, and any hint.

    `plugin` is the user's class. Its package counts as the user's code even if it is installed.
    """
    calls = list(traceback.walk_tb(error.__traceback__))
    description = f"It raised {error!r}"
    for frame, number in reversed(calls):
        if _is_users_code(frame, plugin):
            filename = frame.f_code.co_filename
            description += f" at {Path(filename).name}:{number}"
            line = linecache.getline(filename, number, frame.f_globals).strip()
            if line:
                description += f", in `{line}`"
            break
    if any(_differentiates_a_constant(frame) for frame, _ in calls):
        return f"{description}. {GRADIENT_HINT}"
    return f"{description}."


def _is_users_code(frame: FrameType, plugin: type | None) -> bool:
    """Tell whether a call runs in the user's code, and not in ours or a library's."""
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    if package in OWN_PACKAGES:
        return False
    if plugin and package == plugin.__module__.partition(".")[0]:
        return True
    filename = frame.f_code.co_filename
    if filename.startswith("<frozen"):
        return False
    return not any(Path(filename).is_relative_to(folder) for folder in LIBRARY_FOLDERS)


def _differentiates_a_constant(frame: FrameType) -> bool:
    """Tell whether a call gave autograd a tensor that does not require gradients."""
    if frame.f_code not in (torch.autograd.backward.__code__, torch.autograd.grad.__code__):
        return False
    for parameter in ("tensors", "outputs", "inputs"):
        given = frame.f_locals.get(parameter)
        values = given if isinstance(given, list | tuple) else [given]
        if any(isinstance(value, torch.Tensor) and not value.requires_grad for value in values):
            return True
    return False
