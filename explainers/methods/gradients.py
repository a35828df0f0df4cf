"""These methods differentiate the agent's preference for the action. They give Captum's maps."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import Field
from scipy.special import roots_legendre
from torch import Tensor, nn

from explainers.base import Explainer
from explainers.fast.layouts import quick_gradients, sized_convolutions, with_channels_last
from explainers.targets import differentiable_logits, finite_logits, is_masked, log_odds

BATCH = 64
Target = Literal["log_probability", "log_odds", "logit"]
"""These are the action's ln p, its ln p/(1−p), and its logit less the mean of the legal ones."""


class Gradient(Explainer):
    """The map is the absolute gradient of the action's log-probability at the state.

    It is from Simonyan et al. (2014), "Deep Inside Convolutional Networks".
    """

    title = "Gradient"
    version = 2
    stochastic = False
    citation = """@inproceedings{simonyan2014deep,
  title={Deep Inside Convolutional Networks: Visualising Image Classification Models and
    Saliency Maps},
  author={Simonyan, Karen and Vedaldi, Andrea and Zisserman, Andrew},
  booktitle={ICLR Workshop}, year={2014}}"""

    @dataclass(frozen=True)
    class Options:
        frames: bool = False
        """Whether to give a (C,H,W) map, which tells the frames apart."""

    def explain(self, state: Tensor, action: int) -> Tensor:
        sizes = gradient_sum(self.policy, state[None], action, "log_probability").abs()
        return sizes if self.options.frames else sizes.mean(0)


class InputXGradient(Explainer):
    """The map is the change from the reference, times the gradient of the log-odds at the state.

    It is from Shrikumar et al. (2016), "Not Just a Black Box". They measure the input from zero,
    which is our reference `black`.
    """

    title = "Input × Gradient"
    stochastic = False
    signed = True
    averages_channels = True
    citation = """@misc{shrikumar2016not,
  title={Not Just a Black Box: Learning Important Features Through Propagating Activation
    Differences},
  author={Shrikumar, Avanti and Greenside, Peyton and Shcherbina, Anna and Kundaje, Anshul},
  year={2016}, eprint={1605.01713}, archivePrefix={arXiv}}"""
    Options = Gradient.Options  # type: ignore[assignment]

    def explain(self, state: Tensor, action: int) -> Tensor:
        slopes = gradient_sum(self.policy, state[None], action, "log_odds")
        shares = slopes * (state - self.reference(state))
        return shares if self.options.frames else shares.mean(0)


class SmoothGrad(Explainer):
    """The map is the gradient's size, averaged over noisy copies of the state.

    It is from Smilkov et al. (2017), "SmoothGrad: removing noise by adding noise".
    """

    title = "SmoothGrad"
    citation = """@misc{smilkov2017smoothgrad,
  title={{SmoothGrad}: removing noise by adding noise},
  author={Smilkov, Daniel and Thorat, Nikhil and Kim, Been and Vi{\\'e}gas, Fernanda and
    Wattenberg, Martin},
  year={2017}, eprint={1706.03825}, archivePrefix={arXiv}}"""
    check_options = {"samples": 8}  # noqa: RUF012

    @dataclass(frozen=True)
    class Options:
        samples: Annotated[int, Field(ge=1, le=10_000)] = 50
        noise: Annotated[float, Field(gt=0, le=1)] = 0.15
        """σ of the Gaussian noise, for states in [0,1]."""
        absolute: Literal["each", "mean"] = "each"
        """Whether the absolute value is taken of each gradient, or of their mean."""
        frames: bool = False
        """Whether to give a (C,H,W) map, which tells the frames apart."""

    def explain(self, state: Tensor, action: int) -> Tensor:
        options = self.options
        random = torch.Generator().manual_seed(self.seed).get_state().numpy().tobytes()
        total = torch.zeros_like(state, dtype=torch.float64)
        for batch in torch.arange(options.samples).split(BATCH):
            noise, random = _normal_noise(random, (len(batch), *state.shape))
            noisy = noise.to(state).mul(options.noise).add_(state.detach())
            absolute = options.absolute == "each"
            total += gradient_sum(self.policy, noisy, action, "log_probability", absolute=absolute)
        sizes = total.abs() / options.samples
        return sizes if self.options.frames else sizes.mean(0)


@lru_cache(maxsize=1)
def _normal_noise(generator_state: bytes, shape: tuple[int, ...]) -> tuple[Tensor, bytes]:
    """Return noise, and its CPU generator's next state. One batch of it serves every state."""
    generator = torch.Generator().set_state(torch.tensor(list(generator_state), dtype=torch.uint8))
    return torch.randn(shape, generator=generator), generator.get_state().numpy().tobytes()


class IntegratedGradients(Explainer):
    """The map is the change from the reference, times the mean gradient along the line from it.

    It is from Sundararajan et al. (2017), "Axiomatic Attribution for Deep Networks".
    """

    title = "Integrated Gradients"
    version = 3
    stochastic = False
    signed = True
    averages_channels = True
    citation = """@inproceedings{sundararajan2017axiomatic,
  title={Axiomatic Attribution for Deep Networks},
  author={Sundararajan, Mukund and Taly, Ankur and Yan, Qiqi},
  booktitle={ICML}, year={2017}}"""

    @dataclass(frozen=True)
    class Options:
        steps: Annotated[int, Field(ge=2, le=10_000)] = 50
        target: Target = "log_odds"
        """This is the quantity whose change from the reference the map divides up."""
        frames: bool = False
        """Whether to give a (C,H,W) map, which tells the frames apart."""

    def explain(self, state: Tensor, action: int) -> Tensor:
        reference = self.reference(state)
        # Gauss and Legendre's rule is for the line from −1 to 1, and ours is from 0 to 1.
        places, weights = torch.tensor(np.array(roots_legendre(self.options.steps)))
        steps = torch.stack([(1 + places) / 2, weights / 2]).to(state.device)
        mean = torch.zeros_like(state, dtype=torch.float64)
        for alphas, widths in steps.split(BATCH, dim=1):
            points = torch.lerp(reference, state, alphas.to(state).view(-1, 1, 1, 1))
            mean += gradient_sum(self.policy, points, action, self.options.target, widths)
        shares = mean * (state.detach().double() - reference)
        return shares if self.options.frames else shares.mean(0)


@torch.enable_grad()
def gradient_sum(
    policy: nn.Module,
    states: Tensor,
    action: int,
    target: Target,
    weights: Tensor | None = None,
    absolute: bool = False,
) -> Tensor:
    """Return the (C,H,W) float64 sum of the target's gradients at states, or of their sizes.

    The gradient of ln p is 1−p times that of the log-odds. The first factor can be far too small
    for float32, in which the policy runs, and so the largest factor is applied afterwards.
    """

    def differentiate(inputs: Tensor) -> Tensor:
        with quick_gradients(inputs):
            logits = differentiable_logits(policy, inputs.requires_grad_())
        values = _centred_logit(logits, action) if target == "logit" else log_odds(logits, action)
        factors = torch.ones_like(values) if weights is None else weights
        if target == "log_probability":
            factors = factors * (-values.detach()).sigmoid()
        largest = factors.max().item() or 1.0
        (slopes,) = torch.autograd.grad(values @ (factors / largest), inputs)
        return largest * (slopes.abs() if absolute else slopes).sum(0).double().contiguous()

    with sized_convolutions(states):
        return with_channels_last(differentiate, states.detach().float(), policy)


def _centred_logit(logits: Tensor, action: int) -> Tensor:
    is_legal = ~is_masked(logits)
    logits = finite_logits(logits)
    return logits[:, action] - (logits * is_legal).sum(1) / is_legal.sum(1)
