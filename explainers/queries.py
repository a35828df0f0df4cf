"""Counting the states that a policy is asked about."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn

from explainers.blinding import Blinded
from explainers.precision import LowPrecision


class QueryCounter:
    """A forward hook. Copies of a policy share it, so their queries count too."""

    def __init__(self) -> None:
        self.states = 0

    def __call__(self, module: nn.Module, inputs: Any, outputs: Tensor) -> None:
        self.states += len(outputs)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def count_queries(policy: nn.Module) -> Callable[[], int]:
    """Start counting the states that pass through `policy`. The result reads the count."""
    counter = QueryCounter()
    _exit_of(policy).register_forward_hook(counter)
    return lambda: counter.states


def _exit_of(policy: nn.Module) -> nn.Module:
    """The innermost module that answers each query once, even for a caller that runs the layers."""
    if type(policy) is Blinded or type(policy) is LowPrecision:
        return _exit_of(policy.policy)
    if isinstance(policy, nn.Sequential) and type(policy).forward is nn.Sequential.forward:
        uses = [module for _, module in policy.named_modules(remove_duplicate=False)]
        if type(policy[-1]) is nn.Linear and uses.count(policy[-1]) == 1:
            return policy[-1]
    return policy
