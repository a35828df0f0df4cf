"""These modules wrap a policy, and these functions look through the wrappers or count queries."""

import copy
from collections.abc import Callable, Collection
from typing import Any, Self, TypeGuard

import torch
from torch import Tensor, nn

from explainers.targets import MASKED_LOGIT, is_masked


class Blinded(nn.Module):
    """This wrapper makes a policy blind to some pixels.

    Wherever the (H,W) `hidden` is true, the policy sees the (C,H,W) `image` in place of the state.
    """

    wraps = "policy"
    hidden: Tensor
    image: Tensor

    def __init__(self, policy: nn.Module, hidden: Tensor, image: Tensor) -> None:
        super().__init__()
        self.policy = policy
        self.register_buffer("hidden", hidden)
        self.register_buffer("image", image)

    def cover(self, states: Tensor) -> Tensor:
        """Return what the policy sees of one state or a batch."""
        return torch.where(self.hidden, self.image, states)

    def forward(self, states: Tensor) -> Tensor:
        return self.policy(self.cover(states))


class LowPrecision(nn.Module):
    """This wrapper runs a policy in a lower precision, and answers in float32."""

    wraps = "policy"

    def __init__(self, policy: nn.Module, precision: str) -> None:
        super().__init__()
        self.policy = policy
        self.dtype = getattr(torch, precision)

    def forward(self, states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, self.dtype):
            return self.policy(states).float()


class Tempered(nn.Module):
    """This wrapper turns a policy's Q-values into logits, by dividing them by a temperature."""

    wraps = "policy"

    def __init__(self, policy: nn.Module, temperature: float) -> None:
        super().__init__()
        self.policy = policy
        self.temperature = temperature
        self.has_gradients = getattr(policy, "has_gradients", True)
        self.training = policy.training

    def forward(self, states: Tensor) -> Tensor:
        return tempered(self.policy(states), self.temperature)


def tempered(values: Tensor, temperature: float) -> Tensor:
    """Return (…,K) Q-values over a temperature. A masked action stays masked at any."""
    if temperature == 1:
        return values
    logits = values.float() / temperature
    masked = is_masked(values)
    return logits.masked_fill(masked, MASKED_LOGIT) if masked.any() else logits


def is_sequence(module: nn.Module) -> TypeGuard[nn.Sequential]:
    """Tell whether a module is an `nn.Sequential`, or a subclass that is called the same way."""
    cls = type(module)
    methods = ("__call__", "__iter__", "forward")
    return all(getattr(cls, name, None) is getattr(nn.Sequential, name) for name in methods)


def delegate_of(module: nn.Module) -> nn.Module | None:
    """Return the child that the module's own class names in `delegates_to`, or None.

    A class that names one promises to return just what that child returns, whenever the child is a
    plain chain. A subclass does not inherit the promise.
    """
    name: Any = module.delegates_to if "delegates_to" in vars(type(module)) else None
    return module.get_submodule(name) if name else None


def network_of(policy: nn.Module) -> nn.Module:
    """Return the user's own module, from inside the wrappers around it.

    A wrapper's class names the child that it wraps in `wraps`, or in `delegates_to`.
    """
    name = getattr(type(policy), "wraps", None) or getattr(type(policy), "delegates_to", None)
    return network_of(policy.get_submodule(name)) if name else policy


def sharing_weights(policy: nn.Module, but: Collection[nn.Module] = ()) -> nn.Module:
    """Return a copy of a policy's layers that has its very weights, `but` for those of some."""
    own = {id(weights) for layer in but for weights in layer.parameters()}
    shared = {id(weights): weights for weights in policy.parameters() if id(weights) not in own}
    return copy.deepcopy(policy, shared)


class QueryCounter:
    """This forward hook counts states. Copies of a policy share it, so their queries count too."""

    def __init__(self) -> None:
        self.states = 0

    def __call__(self, module: nn.Module, inputs: Any, outputs: Tensor) -> None:
        self.states += len(outputs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def count_queries(policy: nn.Module) -> Callable[[], int]:
    """Start counting the states that a policy is given. Return a function that reads the count."""
    counter = QueryCounter()
    _last_module(policy).register_forward_hook(counter)
    return lambda: counter.states


def _last_module(policy: nn.Module) -> nn.Module:
    """Return the innermost module that answers each query once.

    A hook there also counts the queries of a caller that runs the layers one by one.
    """
    if type(policy) in (Blinded, LowPrecision, Tempered):
        return _last_module(policy.get_submodule("policy"))
    delegate = delegate_of(policy)
    inner = policy if delegate is None else delegate
    if is_sequence(inner) and type(inner[-1]) is nn.Linear:
        uses = [module for _, module in inner.named_modules(remove_duplicate=False)]
        if uses.count(inner[-1]) == 1:
            return inner[-1]
    return policy
