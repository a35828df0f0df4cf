"""The attention mask of a Mask A3C agent, as an explainer. docs/plugins.md shows how to run it."""

import torch
from torch.nn import functional as F

from explainers import Explainer, UnsupportedAgentError


class OwnAttention(Explainer):
    """The map is the mask that the agent lays over its own features, whatever the action."""

    title = "Own attention"
    stochastic = False
    outputs_mask = True

    @torch.no_grad()
    def explain(self, state, action):
        self.policy(state[None])  # This runs the network, with the memory that it had here.
        mask = getattr(self.network, "attention", None)
        if not torch.is_tensor(mask):
            raise UnsupportedAgentError("the agent keeps no tensor called `attention`")
        return F.interpolate(mask, state.shape[1:], mode="bilinear")[0, 0].clamp(0, 1)
