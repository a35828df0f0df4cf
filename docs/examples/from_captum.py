"""A method of Captum's that draws random numbers, as an explainer."""

import numpy as np
import torch
from captum.attr import GradientShap

from explainers import Explainer, log_odds


class GradShap(Explainer):
    signed = True

    def explain(self, state, action):
        torch.manual_seed(self.seed)  # Captum draws from both of these global generators.
        np.random.seed(self.seed)
        method = GradientShap(lambda states: log_odds(self.policy(states), action))
        return method.attribute(state[None], self.reference(state)[None], n_samples=20)[0]
