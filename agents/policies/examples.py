"""The few inputs on which a policy is tried as it loads."""

from typing import NamedTuple, Self

import torch
from gymnasium import Env
from torch import Tensor

from agents.contexts import as_tensors, batch_of_others
from agents.references import to_float


class Examples(NamedTuple):
    """These are a game's first state and two of noise, whose means and spreads all differ."""

    states: Tensor
    first_others: dict[str, Tensor] | None
    """The other entries of that first observation, as a context holds them, if it is a `Dict`."""
    image: str
    """The key of the states in such an observation."""

    @classmethod
    def of(cls, env: Env) -> Self:
        first = to_float(env.reset(seed=0)[0])
        return cls.around(
            first, as_tensors(getattr(env, "others", None)), getattr(env, "image", "")
        )

    @classmethod
    def around(cls, state: Tensor, others: dict[str, Tensor] | None, image: str) -> Self:
        """Make the examples from any one observation of the game."""
        noise = torch.rand(2, *state.shape, generator=torch.Generator().manual_seed(0))
        return cls(torch.stack([state, noise[0], noise[1] / 4]), others, image)

    def is_image(self, key: str) -> bool:
        """Return whether the entry of an agent's `Dict` is given to it as an image in [0,1]."""
        others = self.first_others or {}
        return key not in others or others[key].dtype == torch.uint8

    @property
    def others(self) -> dict[str, Tensor] | None:
        """The same entries as a policy takes them, for each of the states."""
        if self.first_others is None:
            return None
        return batch_of_others([self.first_others], self.states)
