"""An agent with compound actions is explained as a choice among its commonest combinations."""

import math
from collections import Counter
from dataclasses import dataclass
from itertools import product
from typing import Self

import numpy as np
import torch
from gymnasium.spaces import MultiBinary, MultiDiscrete
from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from agents.errors import AgentError
from agents.masks import raise_to_floor

MAX_COMBINATIONS = 64


@dataclass(frozen=True)
class Parts:
    """A compound action has a value for each part, and a policy gives their logits side by side."""

    sizes: tuple[int, ...]
    """How many values each part has."""
    one_logit: bool = False
    """Whether each part is a button, with one logit for pressing it."""

    @classmethod
    def of(cls, space: MultiDiscrete | MultiBinary, masked: bool = False) -> Self:
        """Describe a space. A `masked` policy has two logits for a button, so as to mask either."""
        if isinstance(space, MultiBinary):
            return cls((2,) * space.shape[0], one_logit=not masked)
        return cls(tuple(space.nvec.tolist()))

    @property
    def outputs(self) -> int:
        """How many outputs a policy has."""
        return len(self.sizes) if self.one_logit else sum(self.sizes)

    def split(self, outputs: Tensor) -> tuple[Tensor, ...]:
        """Return each part's (…,size) logits, from a policy's outputs."""
        if self.one_logit:
            return torch.stack([torch.zeros_like(outputs), outputs], dim=-1).unbind(-2)
        return outputs.split(self.sizes, dim=-1)

    def greedy(self, outputs: Tensor) -> np.ndarray:
        """Return the (…,D) action that has the likeliest value of each part."""
        return torch.stack([part.argmax(-1) for part in self.split(outputs)], dim=-1).numpy()


def parts_of_action(policy: nn.Module) -> Parts | None:
    """Return the parts of a policy's actions if they are compound, as `load_agent` found."""
    return getattr(policy, "action_parts", None)


class Combinations(BaseModel):
    """These are the compound actions that are explained, as a test set stores them."""

    model_config = ConfigDict(frozen=True)

    sizes: list[PositiveInt]
    one_logit: bool
    actions: list[list[NonNegativeInt]]
    """(K,D)"""
    greedy_share: float
    """The share of the held-out states whose greedy action is among them."""

    @model_validator(mode="after")
    def _is_a_choice(self) -> Self:
        if len({tuple(action) for action in self.actions}) < max(2, len(self.actions)):
            raise ValueError("there must be two or more combinations, all different")
        for action in self.actions:
            if any(value >= size for value, size in zip(action, self.sizes, strict=True)):
                raise ValueError("each value must be one of its part's")
        return self

    @classmethod
    def of(cls, parts: Parts, greedy: np.ndarray, played: np.ndarray, held_out: np.ndarray) -> Self:
        """Take every combination if there are few enough, and otherwise the commonest.

        The (n,D) actions that are `greedy` on the training states come first, and then any others
        that were `played` in those episodes. `held_out` are the greedy actions on other states.
        """
        if math.prod(parts.sizes) <= MAX_COMBINATIONS:
            chosen = list(product(*map(range, parts.sizes)))
        else:
            ranked = dict.fromkeys([*_by_frequency(greedy), *_by_frequency(played)])
            chosen = list(ranked)[:MAX_COMBINATIONS]
        if len(chosen) < 2:
            raise AgentError(
                f"The agent takes the action {list(chosen[0])} in every state, so there is no "
                "choice to explain. Check its weights and its preprocessing."
            )
        return cls(
            sizes=list(parts.sizes),
            one_logit=parts.one_logit,
            actions=sorted(map(list, chosen)),
            greedy_share=float(np.mean([tuple(action) in chosen for action in held_out.tolist()])),
        )

    @property
    def names(self) -> list[str]:
        return [f"({', '.join(map(str, action))})" for action in self.actions]


def _by_frequency(actions: np.ndarray) -> list[tuple[int, ...]]:
    counts = Counter(map(tuple, actions.astype(int).tolist()))
    return [action for action, _ in counts.most_common()]


class CombinedChoice(nn.Module):
    """This wrapper turns the logits of a policy's parts into (B,K) logits of its combinations."""

    wraps = "policy"

    def __init__(self, policy: nn.Module, combinations: Combinations) -> None:
        super().__init__()
        self.policy = policy
        self.parts = Parts(tuple(combinations.sizes), combinations.one_logit)
        starts = np.cumsum(combinations.sizes) - combinations.sizes
        self.columns = nn.Buffer(torch.tensor(starts + combinations.actions))
        """(K,D): where each combination's values lie among those of all the parts."""
        self.has_gradients = getattr(policy, "has_gradients", True)
        self.training = policy.training

    def forward(self, states: Tensor) -> Tensor:
        by_part = self.parts.split(self.policy(states).float())
        log_probabilities = torch.cat([logits.log_softmax(1) for logits in by_part], dim=1)
        return raise_to_floor(log_probabilities[:, self.columns].sum(2))
