"""A state's context is all that an agent acts on there, besides the frames.

That is the memory of a recurrent agent, the legal actions of one that uses its game's masks, and
the other entries of a `Dict` observation. Bound to a context, any policy is a function of the
frames alone.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from agents.masks import FLOOR, uses_action_masks
from explainers.errors import UnsupportedAgentError

Memory = Tensor | tuple[Tensor, ...] | None
"""Each tensor has the batch on its first axis. An episode starts with None."""


class Context(NamedTuple):
    """This is the context of one state. By default it is that of an episode's start."""

    memory: Memory = None
    """What the agent remembers of the earlier states, as a batch of one."""
    legal: Tensor | None = None
    """These (K,) booleans say which actions the game allows, if the agent heeds that."""
    others: dict[str, Tensor] | None = None
    """The other entries of the observation, each a batch of one. Images are still uint8."""


def is_recurrent(policy: nn.Module) -> bool:
    """Return whether the policy maps (frames, memory) to (outputs, memory)."""
    return getattr(policy, "is_recurrent", False)


def takes_others(policy: nn.Module) -> bool:
    """Return whether the policy takes the other entries of a `Dict`, just after the frames.

    `load_agent` gives such a policy the `first_others` of its game, which stand in by default.
    """
    return getattr(policy, "first_others", None) is not None


def needs_context(policy: nn.Module) -> bool:
    """Return whether the policy acts on more than the frames."""
    return bool(context_name(policy))


def context_name(policy: nn.Module) -> str:
    """Say what the policy acts on besides the frames, or "" if there is nothing."""
    if is_recurrent(policy):
        return "memory"
    if uses_action_masks(policy):
        return "legal actions"
    return "other observations" if takes_others(policy) else ""


def as_tensors(others: Mapping[str, np.ndarray] | None) -> dict[str, Tensor] | None:
    """Return the other entries of one observation as a context holds them."""
    if others is None:
        return None
    return {key: torch.tensor(values[None]) for key, values in others.items()}


def batch_of_others(others: Sequence[Mapping[str, Tensor]], states: Tensor) -> dict[str, Tensor]:
    """Return the entries of some contexts as a policy takes them with these states."""
    batch = {}
    for key in others[0]:
        values = _batched([each[key] for each in others], states)
        batch[key] = values / 255 if values.dtype == torch.uint8 else values
    return batch


def _batched(values: Sequence[Tensor], states: Tensor) -> Tensor:
    """Repeat each of some batches of one for an equal run of the states."""
    repeats = len(states) // len(values)
    return torch.cat(list(values)).to(states.device).repeat_interleave(repeats, dim=0)


def inputs_for(
    policy: Any, states: Tensor, contexts: Sequence[Context] = (Context(),)
) -> list[Any]:
    """Return what the policy takes before any memory: the states, and perhaps the other entries."""
    if not takes_others(policy):
        return [states]
    others = [context.others or policy.first_others for context in contexts]
    return [states, batch_of_others(others, states)]


def parts_of(memory: Memory) -> list[Tensor]:
    """List the tensors of a memory."""
    if memory is None:
        return []
    return [memory] if isinstance(memory, Tensor) else list(memory)


def respond(
    policy: nn.Module, states: Tensor, contexts: Sequence[Context]
) -> tuple[Tensor, Memory]:
    """Return the policy's outputs and next memory. Each context serves an equal run of `states`."""
    inputs = inputs_for(policy, states, contexts)
    memory: Memory = None
    if is_recurrent(policy):
        by_part = zip(*(parts_of(context.memory) for context in contexts), strict=True)
        parts = tuple(_batched(values, states) for values in by_part)
        if parts:
            memory = parts[0] if isinstance(contexts[0].memory, Tensor) else parts
        outputs, memory = policy(*inputs, memory)
    else:
        outputs = policy(*inputs)
    masks = [context.legal[None] for context in contexts if context.legal is not None]
    if masks:  # Half precision cannot hold the floor.
        outputs = outputs.float().masked_fill(~_batched(masks, states), FLOOR)
    return outputs, memory


def bind(policy: nn.Module, *contexts: Context) -> nn.Module:
    """Return the function of the frames that the policy is in these contexts.

    A policy that needs no context is returned as it is.
    """
    return Bound(policy, contexts) if needs_context(policy) else policy


class Bound(nn.Module):
    """This wrapper gives a policy the same contexts, whatever the frames show.

    One context serves any batch. With n of them, a batch is n equal runs, one in each context.
    With none, it refuses to answer until `in_contexts` lends it some.
    """

    wraps = "policy"

    def __init__(self, policy: nn.Module, contexts: Sequence[Context]) -> None:
        super().__init__()
        self.policy = policy
        self.contexts = contexts
        self.outputs_q_values = getattr(policy, "outputs_q_values", False)
        self.has_gradients = getattr(policy, "has_gradients", True)
        self.training = policy.training

    def forward(self, states: Tensor) -> Tensor:
        contexts = self.contexts
        if not contexts:
            needed = context_name(self.policy)
            raise UnsupportedAgentError(
                f"the agent needs each state's {needed}, and the fit asks it outside "
                "`with self.in_context(samples, numbers)`"
            )
        if len(states) % len(contexts):
            raise ValueError(
                f"A batch of {len(states)} cannot be shared among {len(contexts)} samples. Give "
                "equally many copies of each sample, one sample after another."
            )
        if len({context.memory is None for context in contexts}) == 1:
            return respond(self.policy, states, contexts)[0]
        # The first state of an episode has no memory, so it cannot share a call with later ones.
        outputs = []
        for run, context in zip(states.chunk(len(contexts)), contexts, strict=True):
            outputs.append(respond(self.policy, run, [context])[0])
        return torch.cat(outputs)


def contexts_of(policy: nn.Module) -> Sequence[Context]:
    """Return the contexts that a policy is bound to, if it needs any."""
    bound = _bound_in(policy)
    return bound.contexts if bound else ()


@contextmanager
def in_contexts(policy: nn.Module, contexts: Sequence[Context]) -> Iterator[None]:
    """Give other contexts for a while to the `Bound` inside a policy, if there is one."""
    bound = _bound_in(policy)
    if bound is None:
        yield
        return
    before = bound.contexts
    bound.contexts = contexts
    try:
        yield
    finally:
        bound.contexts = before


def _bound_in(policy: nn.Module) -> Bound | None:
    return next((module for module in policy.modules() if isinstance(module, Bound)), None)
