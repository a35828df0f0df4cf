"""Four common baselines from Captum, written as any plugin would be.

They attribute the action's log-probability. A logit alone says nothing about the choice, since
adding one number to every logit changes no action.
"""

from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field
from torch import Tensor, nn

from explainers import Explainer


class CaptumExplainer(Explainer):
    stochastic = False
    citation = """@misc{kokhlikyan2020captum,
  title={Captum: A unified and generic model interpretability library for {PyTorch}},
  author={Kokhlikyan, Narine and others},
  year={2020}, eprint={2009.07896}, archivePrefix={arXiv}}"""

    def method(self, name: str, *arguments: Any) -> Any:
        from captum import attr  # Slow to import, and not needed to read cached maps.

        return getattr(attr, name)(lambda states: self.policy(states).log_softmax(1), *arguments)


class Gradient(CaptumExplainer):
    """The absolute gradient (Simonyan et al., 2014)."""

    title = "Gradient"

    def explain(self, state: Tensor, action: int) -> Tensor:
        return self.method("Saliency").attribute(state[None].clone().requires_grad_(), action)[0]


class IntegratedGradients(CaptumExplainer):
    """Gradients summed along the line from the reference (Sundararajan et al., 2017)."""

    title = "Integrated Gradients"
    signed = True

    @dataclass(frozen=True)
    class Options:
        steps: Annotated[int, Field(ge=2, le=10_000)] = 50

    def explain(self, state: Tensor, action: int) -> Tensor:
        return self.method("IntegratedGradients").attribute(
            state[None],
            self.reference(state)[None],
            action,
            n_steps=self.options.steps,
            internal_batch_size=64,
        )[0]


class Occlusion(CaptumExplainer):
    """The loss when a square of all frames shows the reference (Zeiler and Fergus, 2014)."""

    title = "Occlusion"
    signed = True

    @dataclass(frozen=True)
    class Options:
        window: Annotated[int, Field(ge=1, le=256)] = 8
        stride: Annotated[int, Field(ge=1, le=256)] = 4

        def __post_init__(self) -> None:
            if self.stride > self.window:
                raise ValueError("stride must not exceed window, or pixels would be skipped")

    def explain(self, state: Tensor, action: int) -> Tensor:
        window = min(self.options.window, *state.shape[1:])
        stride = min(self.options.stride, window)
        return self.method("Occlusion").attribute(
            state[None],
            sliding_window_shapes=(len(state), window, window),
            strides=(len(state), stride, stride),
            baselines=self.reference(state)[None],
            target=action,
            perturbations_per_eval=32,
        )[0]


class GradCam(CaptumExplainer):
    """A convolution's outputs, weighted by their mean gradients (Selvaraju et al., 2017)."""

    title = "Grad-CAM"

    @dataclass(frozen=True)
    class Options:
        layer: int = -1
        """Which of the policy's convolutions, counted as in a Python list."""

    def explain(self, state: Tensor, action: int) -> Tensor:
        layers = [layer for layer in self.policy.modules() if isinstance(layer, nn.Conv2d)]
        if not -len(layers) <= self.options.layer < len(layers):
            raise ValueError(
                f"The policy has {len(layers)} convolutions, so none is number "
                f"{self.options.layer}. Set gradcam.layer, or leave gradcam out."
            )
        coarse = self.method("LayerGradCam", layers[self.options.layer]).attribute(
            state[None].clone().requires_grad_(), action, relu_attributions=True
        )
        return nn.functional.interpolate(coarse.detach(), state.shape[1:], mode="bilinear")[0, 0]
