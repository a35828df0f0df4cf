"""Explainers and metrics need logits of a few actions. This turns any outputs into those."""

from typing import Literal, Self

import numpy as np
import torch
from gymnasium.spaces import Box
from pydantic import BaseModel, ConfigDict, Field
from scipy.optimize import brentq
from torch import Tensor, nn

from agents.compound import Combinations, CombinedChoice, Parts
from agents.continuous import TypicalActions, TypicalChoice
from agents.errors import AgentError
from agents.values import ValueChoice, ValueScale
from explainers.targets import is_masked
from explainers.wrappers import Tempered

TOP_PROBABILITY = 0.75
"""A Q-network is explained at the temperature where this is its mean top probability."""


def _is_none(value: object) -> bool:
    return value is None


class Choice(BaseModel):
    """This is what an agent is explained as a choice among. A plain policy network needs none."""

    model_config = ConfigDict(frozen=True)

    typical_actions: TypicalActions | None = Field(default=None, exclude_if=_is_none)
    """They stand for continuous actions."""
    combinations: Combinations | None = Field(default=None, exclude_if=_is_none)
    """They stand for compound actions."""
    temperature: float = Field(default=1, gt=0, allow_inf_nan=False, exclude_if=lambda t: t == 1)
    """A Q-network's outputs are divided by this."""
    value: ValueScale | None = Field(default=None, exclude_if=_is_none)
    """It is there if the agent's value is explained, and then nothing else applies."""

    @classmethod
    def of(
        cls,
        actions: int | Box | Parts,
        outputs: np.ndarray,
        played: np.ndarray,
        held_out: np.ndarray,
        typical_actions: int | Literal["auto"] = "auto",
        temperature: float | Literal["auto"] = 1,
    ) -> Self:
        """Find the choice from the agent's `outputs` on the training states.

        `played` are its actions in those episodes, and `held_out` its outputs on other states.
        """
        if isinstance(actions, Box):
            count = None if typical_actions == "auto" else typical_actions
            return cls(typical_actions=TypicalActions.of(outputs, actions, count))
        combinations = None
        values = torch.tensor(outputs)
        if isinstance(actions, Parts):
            others = actions.greedy(torch.tensor(held_out))
            combinations = Combinations.of(actions, actions.greedy(values), played, others)
            values = CombinedChoice(nn.Identity(), combinations)(values)
        if temperature == "auto":
            temperature = fitted_temperature(values)
        return cls(combinations=combinations, temperature=temperature)

    def head(self, policy: nn.Module) -> nn.Module:
        """Return a function from frames to (B,K) logits, given a policy that needs no context."""
        if self.value:
            return ValueChoice(policy, self.value)
        if self.temperature != 1:
            policy = Tempered(policy, self.temperature)
        if self.combinations:
            return CombinedChoice(policy, self.combinations)
        if self.typical_actions:
            return TypicalChoice(policy, self.typical_actions)
        return policy

    def labels(self, outputs: np.ndarray) -> list[int]:
        """Return the greedy choice for each of an agent's outputs."""
        return self.head(nn.Identity())(torch.tensor(outputs)).argmax(1).tolist()


def fitted_temperature(q_values: Tensor) -> float:
    """Return the temperature at which (n,K) Q-values have the mean top probability that we fix.

    It counts the states with one best action among several legal ones. In any other, no temperature
    gives that probability.
    """
    values = q_values.double().masked_fill(is_masked(q_values), -torch.inf)
    gaps = values - values.amax(1, keepdim=True)
    margins = -gaps.topk(2).values[:, 1]
    has_choice = (margins > 0) & margins.isfinite()
    if not has_choice.any():
        raise AgentError(
            "The agent's best Q-values tie in every state, so there is no choice to explain. "
            "Check its weights and its preprocessing."
        )
    gaps, margins = gaps[has_choice], margins[has_choice]

    def excess(log_temperature: float) -> float:
        probabilities = (gaps / np.exp(log_temperature)).softmax(1)
        return float(probabilities.amax(1).mean()) - TOP_PROBABILITY

    # The top probability is nearly 1 at the first of these, and under 0.74 at the second.
    bracket = np.log(float(margins.min()) / 20), np.log(float(margins.max()))
    return float(np.exp(brentq(excess, *bracket)))
