"""These are the quantities that explainers attribute, in forms that keep their digits.

A logit alone says nothing about the choice, since adding one number to every logit changes no
action. The probability p does, but it rounds to 1 once the action's logit leads by 17 in float32,
or by 37 in float64. The log-odds never saturate, and p and ln p follow from them without loss.
"""

import torch
from torch import Tensor


def log_odds(logits: Tensor, action: int) -> Tensor:
    """Return the action's (…) log-odds ln p/(1−p), in float64, from (…,K) logits."""
    logits = logits.double()
    others = torch.arange(logits.shape[-1], device=logits.device) != action
    return logits[..., action] - logits[..., others].logsumexp(-1)


def probability_drop(before: Tensor, after: Tensor) -> Tensor:
    """Return p(before) − p(after) from log-odds. Near 1, the complements are subtracted."""
    near_one = (-after).sigmoid() - (-before).sigmoid()
    return torch.where(before > 0, near_one, before.sigmoid() - after.sigmoid())


def require_gradients(logits: Tensor) -> Tensor:
    """Return the logits, or raise an error if they do not lead back to the states."""
    if not logits.requires_grad:
        raise ValueError(
            "The policy gives no gradients: it is quantized, detaches its output or runs under "
            "no_grad. Give a differentiable one, or leave the gradient methods out."
        )
    return logits
