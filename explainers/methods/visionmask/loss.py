"""The paper's loss. Its λL2 is the optimiser's weight decay, and no part of this."""

import torch
from torch import Tensor


def loss_terms(
    m: Tensor, n: Tensor, kept: Tensor, removed: Tensor, actions: Tensor
) -> dict[str, Tensor]:
    """The four unweighted terms, each a mean over the batch.

    `m` is the action's (B,H,W) mask and `n` the maximum of the other actions' masks. `kept` and
    `removed` are the (B,K) logits on overlay(s, m) and on overlay(s, 1−m).
    """
    log_p, log_q = kept.log_softmax(1), removed.log_softmax(1)
    return {
        "action": -log_p.gather(1, actions[:, None]).mean() / kept.shape[1],
        "entropy": (log_q.exp() * log_q).mean(),
        "area": m.mean() + n.mean(),
        "smooth": total_variation(m) + total_variation(n),
    }


def total_variation(masks: Tensor) -> Tensor:
    """The absolute differences to the right and lower neighbours, summed, per pixel."""
    steps = torch.diff(masks, dim=-1).abs().sum() + torch.diff(masks, dim=-2).abs().sum()
    return steps / masks.numel()
