"""A user's own module, as the benchmark calls it."""

import copy
from contextlib import suppress
from typing import Any, Self

import torch
from torch import Tensor, nn

from agents.compound import Parts
from agents.contexts import Memory, inputs_for, is_recurrent, takes_others
from agents.errors import AgentError
from agents.masks import raise_to_floor, uses_action_masks
from agents.policies.networks import Network
from explainers.errors import UnsupportedAgentError


class UserPolicy(nn.Module):
    """Wraps a user's module, so that it answers in (B,K) and may write to its input."""

    delegates_to = "module"  # If that is a plain chain, `Overlays` may run its layers directly.

    def __init__(self, module: nn.Module, source: str = "") -> None:
        super().__init__()
        self.module = module.cpu()
        self.source = source
        """A digest of the module's code."""
        self.outputs_q_values = getattr(module, "outputs_q_values", False)
        self.input_shape = module.input_shape if isinstance(module, Network) else None
        self.has_gradients = getattr(module, "has_gradients", True)
        self.uses_action_masks = uses_action_masks(module)
        self.is_recurrent = is_recurrent(module)
        self.forgets_at_lost_life = getattr(module, "forgets_at_lost_life", False)
        self.is_continuous = False
        self.action_parts: Parts | None = None
        self.first_others: dict[str, Tensor] | None = None
        """`load_agent` sets these three, since the game decides them."""
        self.training = False
        for layer in module.modules():
            if isinstance(layer, nn.DataParallel):
                layer.device_ids = []  # It then runs wherever its weights are.
        with suppress(NotImplementedError):  # An exported module keeps the mode of its export.
            module.eval()

    def train(self, mode: bool = True) -> Self:
        """Note the mode, but leave the user's module in eval mode."""
        self.training = mode
        return self

    def forward(self, states: Tensor, *context: Any) -> Any:
        """Return the outputs, and with them the next memory if the module is recurrent.

        The `context` is the other entries of the observation and then the memory, if it takes them.
        """
        outputs, memory = self.unfloored(states, *context)
        if isinstance(outputs, Tensor):
            outputs = raise_to_floor(outputs)
        return (outputs, memory) if self.is_recurrent else outputs

    def unfloored(self, states: Tensor, *context: Any) -> tuple[Tensor, Memory]:
        """Return the outputs, in which a masked action may still be at −inf, and any memory."""
        if states.requires_grad and torch.is_grad_enabled() and not self.has_gradients:
            raise UnsupportedAgentError("the agent has no gradients")
        memory = None
        if self.is_recurrent:
            if states.is_cuda:
                allow_cudnn_backward(self.module)
            if len(context) == takes_others(self):
                context = (*context, None)
            outputs, memory = _pair(self.module(states.clone(), *context))
        else:
            outputs = self.module(states.clone(), *context)
        if not isinstance(outputs, Tensor):
            return outputs, memory  # `check_policy` refuses it.
        if outputs.ndim == 1 and len(states) == 1:  # The module squeezes.
            outputs = outputs[None]
        is_narrow = outputs.dtype in (torch.float16, torch.bfloat16)
        return outputs.float() if is_narrow else outputs, memory


def allow_cudnn_backward(module: nn.Module) -> None:
    """Put recurrent layers in the training mode that cuDNN's gradients need, without dropout."""
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):
            layer.train()
            layer.dropout = 0.0


def _pair(returned: Any) -> tuple[Any, Memory]:
    """Return a recurrent module's outputs and memory, with any sequence made a plain tuple."""
    if not (isinstance(returned, tuple | list) and len(returned) == 2):
        return returned, None  # `check_policy` refuses it.
    outputs, memory = returned
    return outputs, tuple(memory) if isinstance(memory, tuple | list) else memory


def match_precision(policy: UserPolicy, states: Tensor) -> None:
    """Give float32 weights to a module of another precision, unless it casts its own input."""
    if all(weights.dtype == torch.float32 for weights in policy.parameters()):
        return
    try:
        policy(*inputs_for(policy, states))
    except Exception:  # `check_policy` reports it, if the precision was not the cause.
        policy.float()


def copy_of(module: nn.Module, name: str) -> nn.Module:
    """Return a deep copy. Results that the module keeps, as `weight_norm` does, are detached."""
    results = {}
    for layer in module.modules():
        for value in vars(layer).values():
            if isinstance(value, Tensor) and not value.is_leaf:
                results[id(value)] = value.detach().clone()
    try:
        with torch.no_grad():  # Or TorchScript's copied weights would hang on the originals.
            return copy.deepcopy(module, results)
    except Exception as error:
        raise AgentError(
            f"{name} cannot be copied ({error}), and each explainer needs a copy of its own. "
            "Keep files, locks and environments out of the module."
        ) from error
