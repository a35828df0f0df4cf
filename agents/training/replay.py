"""The latest steps of every copy of a game, kept on the learner's device."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Batch:
    """B steps, each with what followed in the next n, or up to the end of its episode."""

    states: Tensor
    actions: Tensor
    returns: Tensor
    """The discounted sum of those rewards."""
    later_states: Tensor
    discounts: Tensor
    """Of the value of `later_states`; 0 if the episode ended first."""


class Replay:
    """A ring of `length` steps of each copy. States overlap, so each keeps only its newest frame.

    `like` is one (copies,C,H,W) step of states, on the device to use.
    """

    def __init__(self, length: int, like: Tensor, n: int, gamma: float) -> None:
        copies, stack, height, width = like.shape
        self.length, self.copies, self.stack, self.n, self.gamma = length, copies, stack, n, gamma
        self.added = 0
        with like.device:
            self.frames = torch.empty(length, copies, height, width, dtype=torch.uint8)
            self.shown = torch.empty(length, copies, stack, dtype=torch.bool)
            """False for the black frames that stand before the start of a game."""
            self.actions = torch.empty(length, copies, dtype=torch.long)
            self.rewards = torch.empty(length, copies)
            self.ended = torch.empty(length, copies, dtype=torch.bool)
            self.clock = torch.tensor(0)
            """`added`, where a CUDA graph can read it."""
            self.back, self.ahead = torch.arange(1 - stack, 1), torch.arange(n)
        self.weights = gamma**self.ahead

    def add(self, states: Tensor, actions: Tensor, rewards: Tensor, ended: Tensor) -> None:
        """One step of every copy: the states, and what followed from them."""
        row = self.added % self.length
        self.frames[row] = states[:, -1]
        self.shown[row] = states.flatten(2).amax(2) > 0
        self.actions[row] = actions
        self.rewards[row].copy_(rewards, non_blocking=True)
        self.ended[row].copy_(ended, non_blocking=True)
        self.added += 1
        self.clock.fill_(self.added)

    def sample(self, size: int) -> Batch:
        """Uniformly, among the steps whose earlier frames and next n steps are all in the ring."""
        oldest = (self.clock - self.length).clamp(min=0) + self.stack - 1
        choices = self.clock - self.n - oldest
        times = oldest + torch.randint(2**31, (size,), device=self.clock.device) % choices
        copies = torch.randint(self.copies, (size,), device=self.clock.device)
        following = (times[:, None] + self.ahead) % self.length, copies[:, None]
        ended = self.ended[following].long()
        same_episode = ended.cumsum(1) == ended
        return Batch(
            states=self._states(times, copies),
            actions=self.actions[times % self.length, copies],
            returns=(self.weights * same_episode * self.rewards[following]).sum(1),
            later_states=self._states(times + self.n, copies),
            discounts=self.gamma**self.n * (ended.sum(1) == 0),
        )

    def _states(self, times: Tensor, copies: Tensor) -> Tensor:
        frames = self.frames[(times[:, None] + self.back) % self.length, copies[:, None]]
        return frames * self.shown[times % self.length, copies][..., None, None]
