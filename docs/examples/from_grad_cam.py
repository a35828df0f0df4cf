"""A method of pytorch-grad-cam's (`pip install grad-cam`), as an explainer."""

from pytorch_grad_cam import HiResCAM
from torch import nn

from explainers import Explainer, log_odds


class HiRes(Explainer):
    stochastic = False

    def explain(self, state, action):
        *_, layer = (each for each in self.policy.modules() if isinstance(each, nn.Conv2d))
        inputs = state[None].clone().requires_grad_()  # The policy's weights are frozen.
        with HiResCAM(self.policy, [layer]) as method:  # The block removes its hooks.
            return method(inputs, [lambda logits: log_odds(logits, action)])[0]
