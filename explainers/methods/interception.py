"""DeepLIFT and Grad-CAM watch the torch functions that a policy calls.

Hooks on layers miss `x.relu()` and `F.conv2d`, and cannot tell two uses of one layer apart.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

ACTIVATIONS = {
    *("relu", "relu6", "leaky_relu", "prelu", "elu", "selu", "celu", "gelu", "silu", "mish"),
    *("hardswish", "hardtanh", "hardsigmoid", "softplus", "tanh", "sigmoid", "clamp", "clamp_min"),
}
Handler = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Intercepted(TorchFunctionMode):
    """In this context, `handler(name, function, args, kwargs)` runs in place of each function.

    The name is `relu` for `F.relu`, `Tensor.relu_` and an exported graph's `relu.default` alike.
    """

    def __init__(self, handler: Handler) -> None:
        super().__init__()
        self.handler = handler

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = func.__name__.partition(".")[0].strip("_")
        return self.handler(name, func, args, kwargs or {})


def require_python(policy: nn.Module, method: str) -> None:
    """Refuse TorchScript, which calls its functions where they cannot be intercepted."""
    if any(isinstance(module, torch.jit.ScriptModule) for module in policy.modules()):
        raise ValueError(
            f"{method} cannot see the layers of a TorchScript policy. Give the nn.Module that it "
            f"was made from, or leave {method} out."
        )
