"""An agent with continuous actions is explained as a choice among its typical actions."""

from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, FiniteFloat, PositiveFloat, model_validator
from torch import Tensor, nn

from agents.errors import AgentError

if TYPE_CHECKING:
    from gymnasium.spaces import Box

SAME_ACTION_DECIMALS = 5
"""Scaled actions that agree to this many decimals differ only by rounding."""
ENOUGH_VARIANCE = 0.95
MAX_FOUND = 16
"""By default there are the fewest centres that hold that share of the variance, up to this many."""


def is_continuous(policy: nn.Module) -> bool:
    """Return whether the policy's outputs are the actions themselves, as `load_agent` found."""
    return getattr(policy, "is_continuous", False)


class TypicalActions(BaseModel):
    """These are the k-means centres of an agent's actions, as a test set stores them."""

    model_config = ConfigDict(frozen=True)

    centres: list[list[FiniteFloat]]
    """(K,D), in the game's units."""
    half_ranges: list[PositiveFloat]
    """(D,): each dimension is divided by this before any distance is taken."""
    variance_share: float
    """The share of the scaled actions' variance that the centres hold."""

    @model_validator(mode="after")
    def _is_a_choice(self) -> Self:
        if len({tuple(centre) for centre in self.centres}) < max(2, len(self.centres)):
            raise ValueError("there must be two or more centres, all different")
        if any(len(centre) != len(self.half_ranges) for centre in self.centres):
            raise ValueError("each centre must have a value for each dimension")
        return self

    @classmethod
    def of(cls, actions: np.ndarray, space: "Box", count: int | None = None) -> Self:
        """Find `count` centres of (n,D) actions, or fewer if there are fewer distinct actions.

        By default it finds no more than it needs, since several in one clump of actions would be
        told apart by noise alone.
        """
        if count is None:
            for fewest in range(2, MAX_FOUND + 1):
                typical = cls.of(actions, space, fewest)
                if typical.variance_share >= ENOUGH_VARIANCE:
                    break
            return typical

        from sklearn.cluster import KMeans
        from threadpoolctl import threadpool_limits

        half_ranges = (space.high.astype(float) - space.low) / 2
        scaled = actions / half_ranges
        distinct = len(np.unique(scaled.round(SAME_ACTION_DECIMALS), axis=0))
        if distinct < 2:
            raise AgentError(
                f"The agent takes the action {actions[0].tolist()} in every state, so there is no "
                "choice to explain. Check its weights and its preprocessing."
            )
        with threadpool_limits(1):  # Threads would sum in no fixed order.
            found = KMeans(min(count, distinct), n_init=10, random_state=0).fit(scaled)
        return cls(
            centres=sorted((found.cluster_centers_ * half_ranges).tolist()),
            half_ranges=half_ranges.tolist(),
            variance_share=1 - found.inertia_ / np.square(scaled - scaled.mean(0)).sum(),
        )

    @property
    def sigma(self) -> float:
        """It is half the median distance from a scaled centre to its nearest."""
        scaled = np.array(self.centres) / self.half_ranges
        distances = np.linalg.norm(scaled[:, None] - scaled, axis=2)
        np.fill_diagonal(distances, np.inf)
        return float(np.median(distances.min(1))) / 2

    @property
    def names(self) -> list[str]:
        """Each action is named by its values, with as many decimals as tell them all apart."""
        for decimals in range(2, 18):
            names = []
            for centre in self.centres:
                values = ", ".join(f"{value:z.{decimals}f}" for value in centre)
                names.append(f"({values})")
            if len(set(names)) == len(names):
                break
        return names


class TypicalChoice(nn.Module):
    """This wrapper turns a policy's (B,D) actions into (B,K) logits of its typical actions."""

    wraps = "policy"

    def __init__(self, policy: nn.Module, typical: TypicalActions) -> None:
        super().__init__()
        self.policy = policy
        self.centres = nn.Buffer(torch.tensor(typical.centres))
        self.widths = nn.Buffer(torch.tensor(typical.half_ranges) * typical.sigma)
        self.has_gradients = getattr(policy, "has_gradients", True)
        self.training = policy.training

    def forward(self, states: Tensor) -> Tensor:
        offsets = (self.policy(states)[:, None] - self.centres) / self.widths
        return -offsets.square().sum(2) / 2
