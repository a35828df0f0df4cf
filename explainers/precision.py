"""A policy that computes in fewer bits."""

import torch
from torch import Tensor, nn


class LowPrecision(nn.Module):
    """Computes in a lower precision, and answers in float32."""

    def __init__(self, policy: nn.Module, precision: str) -> None:
        super().__init__()
        self.policy, self.dtype = policy, getattr(torch, precision)

    def forward(self, states: Tensor) -> Tensor:
        with torch.autocast(states.device.type, self.dtype):
            return self.policy(states).float()
