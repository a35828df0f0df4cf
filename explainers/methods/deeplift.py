"""DeepLIFT with the Rescale rule, from Shrikumar et al., "Learning Important Features Through
Propagating Activation Differences".

As the paper advises for a softmax, it explains the action's logit less the mean of all logits.

On a chain of layers it gives the map of Captum's `DeepLift`. It does not call that, which silently
breaks the rule on `x.relu()`, on residual blocks and on overlapping max-pools.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from explainers.base import Explainer
from explainers.methods.interception import ACTIVATIONS, Intercepted, require_python
from explainers.targets import require_gradients

UNCHANGED = 1e-7


class DeepLift(Explainer):
    """Shares out the change from the reference among the pixels, layer by layer."""

    title = "DeepLIFT"
    stochastic = False
    signed = True
    citation = """@inproceedings{shrikumar2017learning,
  title={Learning Important Features Through Propagating Activation Differences},
  author={Shrikumar, Avanti and Greenside, Peyton and Kundaje, Anshul},
  booktitle={ICML}, year={2017}}"""

    @torch.enable_grad()
    def explain(self, state: Tensor, action: int) -> Tensor:
        require_python(self.policy, "deeplift")
        reference = self.reference(state)
        pair = torch.stack([state, reference]).detach().requires_grad_()
        rules = _Rules()
        with Intercepted(rules):
            logits = self.policy(pair.clone())
        scores = self.scores(require_gradients(logits).double(), action)
        (multipliers,) = torch.autograd.grad(scores[0], pair)
        shares = (multipliers[0] * (state - reference)).detach().double()
        missing = abs(shares.sum() - (scores[0] - scores[1]))
        if missing > 4 * rules.epsilon**0.5 * (shares.abs().sum() + logits.abs().max()):
            raise ValueError(
                "DeepLIFT's shares do not add up to the change in the policy's output, so the "
                "policy has an operation for which it has no rule, such as attention, a gate or "
                "layer normalisation. Use integrated-gradients, and leave deeplift out."
            )
        return shares.mean(0)

    def scores(self, logits: Tensor, action: int) -> Tensor:
        return logits[:, action] - logits.mean(1)


def rescale(inputs: Tensor, outputs: Tensor) -> Tensor:
    """The outputs of a state and its reference, with Δoutput/Δinput as their gradient.

    Where the input is unchanged, they keep their own gradient, which is that ratio's limit.
    """
    input_change, output_change = (pair.detach() - _partner(pair) for pair in (inputs, outputs))
    changed = input_change.abs() > UNCHANGED
    slopes = torch.where(changed, output_change / input_change, 0)
    return torch.where(changed, outputs.detach() + slopes * (inputs - inputs.detach()), outputs)


def rescale_max_pool(inputs: Tensor, *settings: Any, **keywords: Any) -> Tensor:
    """A window's change goes to its largest input, whether the state or the reference has it."""
    outputs, places = F.max_pool2d(inputs, *settings, **keywords | {"return_indices": True})
    of_state, of_reference = outputs.chunk(2)
    in_state, in_reference = places.chunk(2)
    winners = torch.where(of_state >= of_reference, in_state, in_reference).repeat(2, 1, 1, 1)
    largest = inputs.flatten(2).gather(2, winners.flatten(2)).view(outputs.shape)
    return rescale(largest, outputs)


class _Rules:
    """Runs each nonlinear call of the policy under its rule."""

    def __init__(self) -> None:
        self.epsilon = 0.0
        """That of the coarsest type in which the policy computes."""

    def __call__(self, name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if name == "max_pool2d" and _depends_on_state(args):
            return rescale_max_pool(*args, **kwargs)
        if name in ACTIVATIONS and _depends_on_state(args):
            inputs, copy = args[0], args[0].clone()
            outputs = function(copy, *args[1:], **kwargs)
            in_place = outputs is copy
            return inputs.copy_(rescale(inputs, outputs)) if in_place else rescale(inputs, outputs)
        result = function(*args, **kwargs)
        if torch.is_tensor(result) and result.is_floating_point():
            self.epsilon = max(self.epsilon, torch.finfo(result.dtype).eps)
        return result


def _partner(pair: Tensor) -> Tensor:
    """Swaps the state's half of the first axis with the reference's."""
    return pair.detach().roll(len(pair) // 2, dims=0)


def _depends_on_state(args: Any) -> bool:
    return bool(args) and args[0].requires_grad
