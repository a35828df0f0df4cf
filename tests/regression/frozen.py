from pathlib import Path

from safetensors.torch import load_file

import explainers

WEIGHTS = Path(__file__).with_name("visionmask.safetensors")


class Frozen(explainers.Explainer):
    """VisionMask on a state dict that commit c660b4b saved. Unlike a fit, it does not drift."""

    stochastic = False
    outputs_mask = True

    def __init__(self, policy, reference, **rest):
        super().__init__(policy, reference, **rest)
        self.fitted = explainers.create("visionmask", policy, reference)
        self.fitted.load_state_dict(load_file(WEIGHTS))

    def explain(self, state, action):
        return self.fitted.explain(state, action)
