"""Three of Captum's methods, on the gradient of the action's log-probability."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from explainers.base import Explainer
from explainers.methods.captum import attr, seeded, with_captum
from explainers.targets import log_odds, require_gradients

BATCH = 64


class Gradient(Explainer):
    """The absolute gradient."""

    title = "Gradient"
    version = 2
    stochastic = False
    citation = with_captum("""@inproceedings{simonyan2014deep,
  title={Deep Inside Convolutional Networks: Visualising Image Classification Models and
    Saliency Maps},
  author={Simonyan, Karen and Vedaldi, Andrea and Zisserman, Andrew},
  booktitle={ICLR Workshop}, year={2014}}""")

    def explain(self, state: Tensor, action: int) -> Tensor:
        saliency = attr().Saliency(partial(log_probability, self.policy, action))
        return saliency.attribute(_inputs(state))[0].mean(0)


class SmoothGrad(Explainer):
    """The gradient's size, averaged over noisy copies of the state."""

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

    def explain(self, state: Tensor, action: int) -> Tensor:
        def score(noisy: Tensor) -> Tensor:
            return log_probability(self.policy, action, noisy.to(state.device))

        tunnel = attr().NoiseTunnel(attr().Saliency(score))
        with seeded(self.seed):
            mean = tunnel.attribute(
                _inputs(state.cpu()),  # So that a seed gives the same noise on any device.
                nt_samples=self.options.samples,
                nt_samples_batch_size=BATCH,
                stdevs=self.options.noise,
                abs=self.options.absolute == "each",
            )
        return mean[0].abs().mean(0).to(state.device)


class IntegratedGradients(Explainer):
    """Gradients summed along the line from the reference."""

    title = "Integrated Gradients"
    version = 2
    stochastic = False
    signed = True
    citation = with_captum("""@inproceedings{sundararajan2017axiomatic,
  title={Axiomatic Attribution for Deep Networks},
  author={Sundararajan, Mukund and Taly, Ankur and Yan, Qiqi},
  booktitle={ICML}, year={2017}}""")

    @dataclass(frozen=True)
    class Options:
        steps: Annotated[int, Field(ge=2, le=10_000)] = 50

    def explain(self, state: Tensor, action: int) -> Tensor:
        integrated = attr().IntegratedGradients(partial(log_probability, self.policy, action))
        shares = integrated.attribute(
            _inputs(state),
            baselines=self.reference(state)[None].double(),
            n_steps=self.options.steps,
            internal_batch_size=BATCH,
        )
        return shares[0].detach().mean(0)


def log_probability(policy: nn.Module, action: int, states: Tensor) -> Tensor:
    """(B,C,H,W) float64 states to (B,) ln p, with a gradient that does not underflow.

    That gradient is 1−p times the gradient of the log-odds. Only the second factor passes through
    the float32 policy. The first, which can be far too small for float32, is applied in float64.
    """
    return _LogProbability.apply(states, policy, action)


class _LogProbability(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, states: Tensor, policy: nn.Module, action: int) -> Tensor:
        inputs = states.detach().float().requires_grad_()
        with torch.enable_grad():
            odds = log_odds(require_gradients(policy(inputs.clone())), action)
            (slopes,) = torch.autograd.grad(odds.sum(), inputs)
        context.save_for_backward(slopes, (-odds.detach()).sigmoid())
        return F.logsigmoid(odds.detach())

    @staticmethod
    def backward(context: Any, *incoming: Tensor) -> tuple[Tensor, None, None]:
        slopes, complements = context.saved_tensors
        return slopes.double().mul_((incoming[0] * complements).view(-1, 1, 1, 1)), None, None


def _inputs(state: Tensor) -> Tensor:
    return state.detach()[None].double().requires_grad_()
