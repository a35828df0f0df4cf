"""Counting the states that a policy is asked about."""

from collections.abc import Callable
from typing import Any, Self

from torch import Tensor, nn

from explainers.blinding import Blinded
from explainers.precision import LowPrecision
from explainers.wrappers import delegate_of, is_sequence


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
    delegate = delegate_of(policy)
    inner = policy if delegate is None else delegate
    if is_sequence(inner) and type(inner[-1]) is nn.Linear:
        uses = [module for _, module in inner.named_modules(remove_duplicate=False)]
        if uses.count(inner[-1]) == 1:
            return inner[-1]
    return policy
