"""These methods differentiate the agent's preference for the action. Three run on Captum."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from explainers.base import Explainer
from explainers.fast.chains import plain_chain
from explainers.methods.captum import captum_attr, seeded, with_captum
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
    citation = with_captum("""@inproceedings{simonyan2014deep,
  title={Deep Inside Convolutional Networks: Visualising Image Classification Models and
    Saliency Maps},
  author={Simonyan, Karen and Vedaldi, Andrea and Zisserman, Andrew},
  booktitle={ICLR Workshop}, year={2014}}""")

    @dataclass(frozen=True)
    class Options:
        frames: bool = False
        """Whether to give a (C,H,W) map, which tells the frames apart."""

    def explain(self, state: Tensor, action: int) -> Tensor:
        saliency = captum_attr().Saliency(partial(_target, self.policy, action, "log_probability"))
        sizes = saliency.attribute(_inputs(state))[0]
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
        _, slopes = gradients(self.policy, state[None], action, "log_odds")
        shares = slopes[0].double() * (state - self.reference(state))
        return shares if self.options.frames else shares.mean(0)


class SmoothGrad(Explainer):
    """The map is the gradient's size, averaged over noisy copies of the state.

    It is from Smilkov et al. (2017), "SmoothGrad: removing noise by adding noise".
    """

    title = "SmoothGrad"
    citation = with_captum("""@misc{smilkov2017smoothgrad,
  title={{SmoothGrad}: removing noise by adding noise},
  author={Smilkov, Daniel and Thorat, Nikhil and Kim, Been and Vi{\\'e}gas, Fernanda and
    Wattenberg, Martin},
  year={2017}, eprint={1706.03825}, archivePrefix={arXiv}}""")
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
        def score(noisy: Tensor) -> Tensor:
            return _target(self.policy, action, "log_probability", noisy.to(state.device))

        tunnel = captum_attr().NoiseTunnel(captum_attr().Saliency(score))
        with seeded(self.seed):
            mean = tunnel.attribute(
                _inputs(state.cpu()),  # So that a seed gives the same noise on any device.
                nt_samples=self.options.samples,
                nt_samples_batch_size=BATCH,
                stdevs=self.options.noise,
                abs=self.options.absolute == "each",
            )
        sizes = mean[0].abs().to(state.device)
        return sizes if self.options.frames else sizes.mean(0)


class IntegratedGradients(Explainer):
    """The map is the change from the reference, times the mean gradient along the line from it.

    It is from Sundararajan et al. (2017), "Axiomatic Attribution for Deep Networks".
    """

    title = "Integrated Gradients"
    version = 3
    stochastic = False
    signed = True
    averages_channels = True
    citation = with_captum("""@inproceedings{sundararajan2017axiomatic,
  title={Axiomatic Attribution for Deep Networks},
  author={Sundararajan, Mukund and Taly, Ankur and Yan, Qiqi},
  booktitle={ICML}, year={2017}}""")

    @dataclass(frozen=True)
    class Options:
        steps: Annotated[int, Field(ge=2, le=10_000)] = 50
        target: Target = "log_odds"
        """This is the quantity whose change from the reference the map divides up."""
        frames: bool = False
        """Whether to give a (C,H,W) map, which tells the frames apart."""

    def explain(self, state: Tensor, action: int) -> Tensor:
        integrated = captum_attr().IntegratedGradients(
            partial(_target, self.policy, action, self.options.target)
        )
        shares = integrated.attribute(
            _inputs(state),
            baselines=self.reference(state)[None].double(),
            n_steps=self.options.steps,
            internal_batch_size=BATCH,
        )
        shares = shares[0].detach()
        return shares if self.options.frames else shares.mean(0)


def gradients(
    policy: nn.Module, states: Tensor, action: int, target: Literal["log_odds", "logit"]
) -> tuple[Tensor, Tensor]:
    """Return the (B,) target at (B,C,H,W) states, and its float32 gradient at each."""
    # Having the channels last saves a third of the time, but not every module accepts that.
    layout = torch.channels_last if plain_chain(policy) else torch.contiguous_format
    inputs = states.detach().to(torch.float32, memory_format=layout).requires_grad_()
    with torch.enable_grad():
        logits = differentiable_logits(policy, inputs)
        values = _centred_logit(logits, action) if target == "logit" else log_odds(logits, action)
        (slopes,) = torch.autograd.grad(values.sum(), inputs)
    return values.detach(), slopes


def _centred_logit(logits: Tensor, action: int) -> Tensor:
    is_legal = ~is_masked(logits)
    logits = finite_logits(logits)
    return logits[:, action] - (logits * is_legal).sum(1) / is_legal.sum(1)


def _target(policy: nn.Module, action: int, target: Target, states: Tensor) -> Tensor:
    """Return the (B,) target of (B,C,H,W) float64 states, for Captum to differentiate."""
    return _Target.apply(states, policy, action, target)


class _Target(torch.autograd.Function):
    """This passes gradients through the policy in float32, and keeps those of ln p from underflow.

    The gradient of ln p is 1−p times that of the log-odds. The first factor can be far too small
    for float32, and so is applied in float64.
    """

    @staticmethod
    def forward(
        context: Any, states: Tensor, policy: nn.Module, action: int, target: Target
    ) -> Tensor:
        if target != "log_probability":
            values, slopes = gradients(policy, states, action, target)
            context.save_for_backward(slopes, torch.ones_like(values))
            return values
        odds, slopes = gradients(policy, states, action, "log_odds")
        context.save_for_backward(slopes, (-odds).sigmoid())
        return F.logsigmoid(odds)

    @staticmethod
    def backward(context: Any, *incoming: Tensor) -> tuple[Tensor, None, None, None]:
        slopes, factors = context.saved_tensors
        slopes = slopes.to(torch.float64, memory_format=torch.contiguous_format)
        return slopes.mul_((incoming[0] * factors).view(-1, 1, 1, 1)), None, None, None


def _inputs(state: Tensor) -> Tensor:
    """Return the state as a float64 batch of one that requires gradients."""
    return state.detach()[None].double().requires_grad_()
