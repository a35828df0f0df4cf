"""Grad-CAM is from Selvaraju et al. (2017), "Visual Explanations from Deep Networks via
Gradient-based Localization".

It explains the action's log-odds, whose gradient is a positive multiple of the log-probability's.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from explainers.base import Explainer
from explainers.errors import UnsupportedAgentError
from explainers.fast.layouts import sized_convolutions, with_channels_last
from explainers.interception import ACTIVATIONS, Call, Intercepted, require_python
from explainers.targets import differentiable_logits, log_odds

CONVOLUTIONS = {"conv2d", "convolution"}
BEFORE_ACTIVATION = {
    *("batch_norm", "group_norm", "layer_norm", "instance_norm", "max_pool2d", "avg_pool2d"),
    *("add", "mul", "dropout", "dropout2d", "contiguous", "clone", "flatten", "view", "reshape"),
    *("sub", "div", "to", "float", "double", "half", "bfloat16"),
}
SELECTIONS = {"where", "masked_fill", "mul"}
"""Functions with which a ReLU can be written out, as in `x * (x > 0)`."""
ROUNDING = 1e-6
CLEAR_EFFECT = 0.01
"""Rounding does not move the log-odds by this much."""


class GradCam(Explainer):
    """The map is a convolution's rectified outputs, weighted by their mean gradients."""

    title = "Grad-CAM"
    version = 3
    stochastic = False
    citation = """@inproceedings{selvaraju2017gradcam,
  title={{Grad-CAM}: Visual Explanations from Deep Networks via Gradient-based Localization},
  author={Selvaraju, Ramprasaath R. and Cogswell, Michael and Das, Abhishek and
    Vedantam, Ramakrishna and Parikh, Devi and Batra, Dhruv},
  booktitle={ICCV}, year={2017}}"""

    @dataclass(frozen=True)
    class Options:
        layer: int = -1
        """Which of the convolutions that the action depends on, in the order that they run,
        counted as in a Python list."""

    @torch.enable_grad()
    def explain(self, state: Tensor, action: int) -> Tensor:
        number = self.options.layer
        from_the_end = number < 0
        count = -number if from_the_end else number + 1
        with sized_convolutions(state):
            layers = list(islice(self._features_and_gradients(state, action, from_the_end), count))
        if not layers:
            raise UnsupportedAgentError(
                "the agent's action depends on no convolution, which Grad-CAM needs"
            )
        if len(layers) < count:
            raise ValueError(
                f"The action depends on {len(layers)} convolutions, so none is number {number}. "
                "Set gradcam.layer, or leave gradcam out."
            )
        features, gradients = layers[-1]
        weighted = gradients.mean((2, 3), keepdim=True) * features
        coarse = weighted.sum((0, 1), keepdim=True).relu()
        return F.interpolate(coarse, state.shape[1:], mode="bilinear")[0, 0]

    def _features_and_gradients(
        self, state: Tensor, action: int, from_the_end: bool
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the (n,channels,h,w) features and gradients of each convolution that matters.

        n is 1, unless the policy passes the frames through it as a batch.
        """
        require_python(self.policy, self.title)
        logits, outputs = with_channels_last(self._record, state.detach()[None], self.policy)
        score = log_odds(logits, action)
        for output in reversed(outputs) if from_the_end else outputs:
            gradient = _gradient(score, output.tensor)
            if gradient is None or _only_shifts(output.tensor, gradient, logits[:, action]):
                continue
            yield output.unflattened(output.tensor), output.unflattened(gradient)

    def _record(self, states: Tensor) -> tuple[Tensor, list["_Output"]]:
        """Return the policy's logits, and the output of each convolution on the way to them."""
        recorder = _Recorder()
        with Intercepted(recorder):
            return differentiable_logits(self.policy, states.requires_grad_()), recorder.outputs


def _only_shifts(features: Tensor, gradient: Tensor, logit: Tensor) -> bool:
    """Tell whether features add the same to every logit, as a dueling network's value branch does.

    They are connected to the log-odds then, but their `gradient` is only rounding.
    """
    if (gradient * features.detach()).abs().sum() > CLEAR_EFFECT:  # This spares a second gradient.
        return False
    return bool(gradient.abs().sum() < ROUNDING * _gradient(logit, features).abs().sum())


def _gradient(value: Tensor, features: Tensor) -> Any:
    """Return a value's gradient, or None if it does not depend on the features."""
    return torch.autograd.grad(value, features, retain_graph=True, allow_unused=True)[0]


@dataclass
class _Output:
    """This holds what a convolution's output has become, and its last shape with four axes."""

    tensor: Tensor
    shape: torch.Size
    before_activation: Tensor | None = None
    """What the activation was given, once there has been one."""

    def unflattened(self, values: Tensor) -> Tensor:
        return values.detach().reshape(self.shape).double()

    def follow(self, call: Call, result: Tensor) -> None:
        """Move on to the result of a call that took `tensor`, unless the activation is complete."""
        if self.before_activation is not None:
            if call.name == "mul" and call.takes(self.before_activation):  # As in x·sigmoid(x).
                self._move_to(result)
        elif call.name in ACTIVATIONS or (call.name in SELECTIONS and _takes_a_condition(call)):
            inputs = self.tensor
            if self._move_to(result):
                self.before_activation = inputs
        elif call.name in BEFORE_ACTIVATION:
            self._move_to(result)

    def _move_to(self, result: Tensor) -> bool:
        """Take the result as the output if it holds the same channels, and say whether it does."""
        if not result.requires_grad:
            return False
        if result.ndim == 4 and result.shape[:2] == self.shape[:2] and _is_spatial(result):
            self.shape = result.shape
        elif result.shape != (self.shape[0], self.shape[1:].numel()):
            return False
        self.tensor = result
        return True


class _Recorder:
    """This follows each convolution's output up to its activation, or as far as it goes."""

    def __init__(self) -> None:
        self.outputs: list[_Output] = []

    def __call__(self, call: Call) -> Any:
        result = call.run()
        if call.name in CONVOLUTIONS and result.requires_grad and _is_spatial(result):
            self.outputs.append(_Output(result, result.shape))
            return result
        for output in self.outputs:
            if call.takes(output.tensor):
                output.follow(call, result)
        return result


def _takes_a_condition(call: Call) -> bool:
    """Tell whether a call has a boolean operand with a value for each of its features."""
    largest = max(tensor.numel() for tensor in call.tensors)
    return any(tensor.dtype == torch.bool and tensor.numel() == largest for tensor in call.tensors)


def _is_spatial(features: Tensor) -> bool:
    """Tell whether the features have several positions, without which they locate nothing."""
    return features.ndim == 4 and features.shape[2:].numel() > 1
