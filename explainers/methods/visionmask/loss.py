"""The paper's loss. Its λL2 is the optimiser's weight decay, and no part of this."""

import torch
from torch import Tensor


def loss_terms(
    own: Tensor, rival: Tensor, kept: Tensor, removed: Tensor, actions: Tensor
) -> dict[str, Tensor]:
    """Return the four unweighted terms, each a mean over the batch.

    `own` is the action's (B,…,H,W) mask, the paper's m. `rival` is the maximum of the other
    actions' masks, the paper's n. `kept` and `removed` are the agent's (B,K) logits on
    overlay(s, m) and on overlay(s, 1−m).
    """
    log_kept = kept.log_softmax(1)
    log_removed = removed.log_softmax(1)
    action_count = kept.shape[1]
    return {
        "action": -log_kept.gather(1, actions[:, None]).mean() / action_count,
        "entropy": (log_removed.exp() * log_removed).mean(),
        "area": own.mean() + rival.mean(),
        "smooth": total_variation(own) + total_variation(rival),
    }


def total_variation(masks: Tensor) -> Tensor:
    """Return the mean over the pixels of their absolute steps to the right and downwards."""
    across = torch.diff(masks, dim=-1).abs().sum()
    down = torch.diff(masks, dim=-2).abs().sum()
    return (across + down) / masks.numel()
