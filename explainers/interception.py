"""DeepLIFT, Grad-CAM and the gradients watch the torch functions that a policy calls.

Hooks on layers miss `x.relu()` and `F.conv2d`, and cannot tell two uses of one layer apart.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from explainers.errors import UnsupportedAgentError

ACTIVATIONS = {
    *("relu", "relu6", "leaky_relu", "prelu", "rrelu", "elu", "selu", "celu", "gelu", "silu"),
    *("mish", "hardswish", "hardtanh", "hardsigmoid", "softplus", "softsign", "tanh", "sigmoid"),
    *("log_sigmoid", "hardshrink", "softshrink", "tanhshrink", "threshold"),
    *("clamp", "clamp_min", "clamp_max", "clip", "maximum", "minimum", "fmax", "fmin"),
}
ALIASES = {
    "truediv": "div",
    "true_divide": "div",
    "divide": "div",
    "multiply": "mul",
    "subtract": "sub",
}


@dataclass(frozen=True)
class Call:
    """This is one call of a torch function, which has not been made yet."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @cached_property
    def name(self) -> str:
        """Return one name for every spelling: `relu` for `F.relu`, `relu_` and `relu.default`."""
        name = self.function.__name__.partition(".")[0].strip("_")
        if name in ("max", "min") and len(self.tensors) == 2:
            return f"{name}imum"
        return ALIASES.get(name, name)

    @cached_property
    def tensors(self) -> list[Tensor]:
        """List the tensors among the arguments, in order."""
        return tensors_in([*self.args, *self.kwargs.values()])

    def takes(self, tensor: Tensor | None) -> bool:
        """Tell whether this very tensor is among the arguments."""
        return any(given is tensor for given in self.tensors)

    def replacing(self, old: Tensor, new: Tensor) -> "Call":
        """Return the same call with another tensor in place of one argument."""
        args = tuple(new if given is old else given for given in self.args)
        kwargs = {key: new if given is old else given for key, given in self.kwargs.items()}
        return Call(self.function, args, kwargs)

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)


class Intercepted(TorchFunctionMode):
    """In this context, `handler(call)` runs in place of each call of a torch function."""

    def __init__(self, handler: Callable[[Call], Any]) -> None:
        super().__init__()
        self.handler = handler

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self.handler(Call(func, args, kwargs or {}))


def tensors_in(values: Iterable[Any]) -> list[Tensor]:
    """List the tensors among some values, and in the lists and tuples that they hold."""
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, list | tuple):
            tensors += tensors_in(value)
    return tensors


def require_python(policy: nn.Module, method: str) -> None:
    """Refuse TorchScript, which calls its functions where they cannot be intercepted."""
    if any(isinstance(module, torch.jit.ScriptModule) for module in policy.modules()):
        raise UnsupportedAgentError(
            f"the agent is TorchScript, whose layers {method} cannot see (give the nn.Module that "
            "it was made from)"
        )
