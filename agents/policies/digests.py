"""Digests that tell one policy from another."""

import hashlib
from collections.abc import Callable
from numbers import Number
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from agents.contexts import inputs_for
from agents.masks import uses_action_masks
from agents.policies.user import UserPolicy


def agent_digest(policy: nn.Module) -> str:
    """Return a digest of a policy's layers and weights, and of its code if a user wrote it."""
    digest = hashlib.sha256(getattr(policy, "source", "").encode())
    for layer in list(policy.modules())[1:]:
        digest.update(type(layer).__name__.encode())
    for value in policy.state_dict().values():
        if isinstance(value, Tensor):
            digest.update(_bytes_of(value))
    if uses_action_masks(policy):
        digest.update(b"action masks")
    return digest.hexdigest()


def operations_digest(policy: UserPolicy, states: Tensor) -> str:
    """Return a digest of all that a policy does to `states`, to stand for code without a file.

    Unlike a digest of the outputs, it does not depend on how a CPU rounds.
    """
    with torch.no_grad(), _Operations() as operations:
        inputs = inputs_for(policy, states)
        _, memory = policy.unfloored(*inputs)
        if policy.is_recurrent:
            policy.unfloored(*inputs, memory)
    for layer in policy.modules():
        if isinstance(layer, torch.jit.ScriptModule) and hasattr(layer, "forward"):
            graph: Any = layer.inlined_graph  # TorchScript runs out of Python's sight.
            operations.log += [node.kind() for node in graph.nodes()]
            operations.log += [_constant(node) for node in graph.findAllNodes("prim::Constant")]
    operations.log.append(getattr(policy, "outputs_q_values", False))
    return hashlib.sha256(repr(operations.log).encode()).hexdigest()


class _Operations(TorchFunctionMode):
    """Logs each torch call. A tensor that an earlier call made appears as that call's number."""

    def __init__(self) -> None:
        super().__init__()
        self.log: list[Any] = []
        self.made_by: dict[int, tuple[int, int]] = {}
        self.kept: list[Any] = []  # So that no two tensors share an id.

    def __torch_function__(
        self, function: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = getattr(function, "__name__", "")
        self.log.append([name, self.describe(args), self.describe(sorted(kwargs.items()))])
        result = function(*args, **kwargs)
        self.kept.append(result)
        for place, part in enumerate(result if isinstance(result, tuple | list) else [result]):
            self.made_by[id(part)] = len(self.log), place
        return result

    def describe(self, value: Any) -> Any:
        """Return an argument of a torch call in a form that is the same in every process."""
        if isinstance(value, tuple | list):
            return [self.describe(part) for part in value]
        if isinstance(value, Tensor):
            return self.made_by.get(id(value)) or hashlib.sha256(_bytes_of(value)).hexdigest()
        is_plain = isinstance(value, Number | str | slice | torch.dtype)
        return repr(value) if is_plain else type(value).__name__  # Others' reprs hold addresses.


def _constant(node: Any) -> Any:
    """Return the value of a constant in a TorchScript graph."""
    value = node.output().toIValue()
    return _bytes_of(value) if isinstance(value, Tensor) else value


def _bytes_of(tensor: Tensor) -> bytes:
    return tensor.detach().cpu().double().numpy().tobytes()
