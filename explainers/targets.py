"""What explainers attribute, in forms that keep their digits when the agent is very sure.

A logit alone says nothing about the choice, since adding one number to every logit changes no
action. The probability p does, but it rounds to 1 once the action's logit leads by 17 in float32,
or by 37 in float64. The log-odds never saturate, and p and ln p follow from them without loss.
"""

import torch
from torch import Tensor


def log_odds(logits: Tensor, action: int) -> Tensor:
    """(…,K) logits to the action's (…) ln p/(1−p), in float64."""
    logits = logits.double()
    others = torch.arange(logits.shape[-1], device=logits.device) != action
    return logits[..., action] - logits[..., others].logsumexp(-1)


def probability_drop(before: Tensor, after: Tensor) -> Tensor:
    """p(before) − p(after), from log-odds. Near 1, it subtracts the complements."""
    near_one = (-after).sigmoid() - (-before).sigmoid()
    return torch.where(before > 0, near_one, before.sigmoid() - after.sigmoid())


def require_gradients(logits: Tensor) -> Tensor:
    """The logits of states that require gradients, if the policy passed those on."""
    if not logits.requires_grad:
        raise ValueError(
            "The policy gives no gradients: it is quantized, detaches its output or runs under "
            "no_grad. Give a differentiable one, or leave the gradient methods out."
        )
    return logits
