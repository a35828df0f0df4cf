"""These are the quantities that explainers attribute, in forms that keep their digits.

A logit alone says nothing about the choice, since adding one number to every logit changes no
action. The probability p does, but it rounds to 1 once the action's logit leads by 17 in float32,
or by 37 in float64. The log-odds never saturate, and p and ln p follow from them without loss.
"""

import torch
from torch import Tensor, nn

from explainers.errors import UnsupportedAgentError

MASKED_GAP = 5000
"""An output counts as masked if it is this far below both zero and its state's best output."""
MASKED_LOGIT = -1e8
"""This stands in for a logit of −inf, whose difference from itself would be NaN."""


def is_masked(logits: Tensor) -> Tensor:
    """Tell which of the (…,K) outputs belong to illegal actions, filled with −1e4, −inf or such."""
    logits = logits.detach()
    best = logits.amax(-1, keepdim=True)
    return (logits <= MASKED_LOGIT) | (logits < best.clamp(max=0) - MASKED_GAP)


def finite_logits(logits: Tensor) -> Tensor:
    """Return the logits in float64, with a finite number for each action masked by −inf."""
    return logits.double().masked_fill(logits.isneginf(), MASKED_LOGIT)


def log_odds(logits: Tensor, action: int) -> Tensor:
    """Return the action's (…) log-odds ln p/(1−p), in float64, from (…,K) logits."""
    logits = finite_logits(logits)
    is_own = torch.arange(logits.shape[-1], device=logits.device) == action
    return logits[..., action] - logits.masked_fill(is_own, -torch.inf).logsumexp(-1)


def probability_drop(before: Tensor, after: Tensor) -> Tensor:
    """Return p(before) − p(after) from log-odds. Near 1, the complements are subtracted."""
    near_one = (-after).sigmoid() - (-before).sigmoid()
    return torch.where(before > 0, near_one, before.sigmoid() - after.sigmoid())


def differentiable_logits(policy: nn.Module, states: Tensor) -> Tensor:
    """Return the logits of states that require gradients, or refuse a policy that gives none."""
    if not all(getattr(module, "has_gradients", True) for module in policy.modules()):
        raise UnsupportedAgentError("the agent has no gradients")
    logits = policy(states.clone())  # The policy may write to its input.
    if not logits.requires_grad:
        raise UnsupportedAgentError(
            "the agent gives no gradients (it is quantized, detaches its output or runs under "
            "no_grad)"
        )
    return logits
