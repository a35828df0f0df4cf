"""What an agent expects, as a choice between "lower" and "higher" that any explainer can take."""

from typing import Any, Self

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn
from torch.nn import functional as F

from agents.compound import parts_of_action
from agents.contexts import is_recurrent
from agents.errors import AgentError

NAMES = ["lower", "higher"]
HIGHER = NAMES.index("higher")


class NoValueError(AgentError):
    """The agent has no value of a state."""


def no_value(name: str) -> NoValueError:
    return NoValueError(
        f"{name} has no value of a state: it is no Q-network, and has no critic of states. Give a "
        "module of your own a method value(frames), or explain the action."
    )


class ValueScale(BaseModel):
    """The log-odds of "higher" are (V − median) / deviation."""

    model_config = ConfigDict(frozen=True)

    median: float = Field(allow_inf_nan=False)
    deviation: float = Field(gt=0, allow_inf_nan=False)
    critic: str = ""
    """The digest of the critic that these are of."""

    @classmethod
    def of(cls, values: np.ndarray, critic: str) -> Self:
        """Find the scale of a critic's values on the training states."""
        if not np.ptp(values) > 0:
            raise AgentError(
                "The agent's value is the same in every training state, so there is nothing to "
                "explain. Check that its critic was trained and saved."
            )
        return cls(median=float(np.median(values)), deviation=float(values.std()), critic=critic)


class Value(nn.Module):
    """This wrapper gives the (B,1) value of a critic, or the largest output of a Q-network."""

    wraps = "policy"

    def __init__(self, policy: nn.Module) -> None:
        super().__init__()
        self.policy = policy
        self.parts = next(filter(None, map(parts_of_action, policy.modules())), None)

    def forward(self, states: Tensor) -> Tensor:
        outputs = self.policy(states)
        by_part = self.parts.split(outputs) if self.parts else [outputs]
        # DeepLIFT has a rule for this way of writing a maximum.
        maxima = [F.max_pool2d(each[:, None, None], (1, each.shape[1])) for each in by_part]
        return torch.cat(maxima, dim=1).sum(1)[:, 0]


class ValueChoice(nn.Sequential):
    """This turns a critic or a Q-network into the (B,2) logits of "lower" and "higher".

    A critic that is a plain chain stays one, and so keeps the fast paths.
    """

    wraps = "0"

    def __init__(self, policy: nn.Module, scale: ValueScale) -> None:
        head = nn.Linear(1, 2, device="meta")
        halves = torch.tensor([-0.5, 0.5]) / scale.deviation
        head.load_state_dict(
            {"weight": halves[:, None], "bias": -halves * scale.median}, assign=True
        )
        super().__init__(values_of(policy), head.requires_grad_(False))
        self.training = head.training = self[0].training = policy.training


def values_of(policy: nn.Module) -> nn.Module:
    """Return a function from frames to (B,1) values, given a critic that needs no context."""
    return Value(policy) if getattr(policy, "outputs_q_values", False) else policy


class OwnValue(nn.Module):
    """This runs the method `value` of a user's module, which takes what its `forward` takes."""

    is_critic = True
    wraps = "module"

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module: Any = module
        self.is_recurrent = is_recurrent(module)
        self.has_gradients = getattr(module, "has_gradients", True)
        self.forgets_at_lost_life = getattr(module, "forgets_at_lost_life", False)

    def forward(self, frames: Tensor, *context: Any) -> Any:
        values = self.module.value(frames.clone(), *context).reshape(len(frames), -1)
        if not self.is_recurrent:
            return values
        _, memory = self.module(frames, *context)
        return values, memory
