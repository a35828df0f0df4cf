"""A policy that cannot see part of the screen."""

import torch
from torch import Tensor, nn


class Blinded(nn.Module):
    """Sees the (C,H,W) `image` wherever the (H,W) `hidden` is true: those pixels have no effect."""

    hidden: Tensor
    image: Tensor

    def __init__(self, policy: nn.Module, hidden: Tensor, image: Tensor) -> None:
        super().__init__()
        self.policy = policy
        self.register_buffer("hidden", hidden)
        self.register_buffer("image", image)

    def cover(self, states: Tensor) -> Tensor:
        """What the policy sees of one state or a batch."""
        return torch.where(self.hidden, self.image, states)

    def forward(self, states: Tensor) -> Tensor:
        return self.policy(self.cover(states))
