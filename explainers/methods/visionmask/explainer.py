"""VisionMask's options, its loss on a batch, and its maps.

It departs from the paper in three ways. The default backbone is a compact one. The mask covers
what the agent sees, by default with one mask for the stack of frames, and not the game's native
colour frames. The default weights of area and smoothness are about a third of the paper's.
docs/explainers.md gives the evidence.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from explainers.fast.threads import torch_threads
from explainers.methods.compact import Compact
from explainers.methods.training import NetworkExplainer, to_channels, to_pixels
from explainers.methods.visionmask.loss import loss_terms

RESNET_LEARNING_RATE = 1e-5
FIRST_LOGIT = -2.0
"""The compact backbone's masks start near the sigmoid of this, which is 0.12."""

Weight = Annotated[float, Field(ge=0, le=1000)]


class VisionMask(NetworkExplainer):
    """A network draws a mask for each action, on which the agent should act as on the whole state.

    Without the masked pixels, the agent should be lost. See Zuo et al. (2024).
    """

    title = "VisionMask"
    outputs_mask = True
    citation = """@misc{zuo2024why,
  title={Why the Agent Made that Decision: Explaining Deep Reinforcement Learning with
    Vision Masks},
  author={Zuo, Rui and others},
  year={2024}, eprint={2411.16120v1}, archivePrefix={arXiv}}"""
    check_options = {"steps": 5}  # noqa: RUF012

    @dataclass(frozen=True)
    class Options:
        backbone: Literal["compact", "resnet50"] = "compact"
        """The paper's network is resnet50, which takes a CPU many hours."""
        steps: Annotated[int, Field(ge=1, le=10_000_000)] = 1600
        """Training takes this many batches, unless `epochs` is set."""
        epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
        """Training makes this many passes over the training states."""
        patience: Annotated[int, Field(ge=1)] = 5
        """Training stops after this many epochs without a better validation loss."""
        batch: Annotated[int, Field(ge=2, le=1024)] = 16
        learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
        """By default it is 1e-5 for resnet50, and peaks at 3e-3 for compact."""
        weight_decay: Weight = 0.01
        entropy: Weight = 1.0
        """This weighs how sure the agent still is without the masked pixels."""
        area: Weight = 0.1
        """This weighs the masks' area. The paper has 0.3."""
        smooth: Weight = 0.3
        """This weighs the masks' total variation. The paper has 1."""
        width: Annotated[int, Field(ge=4, le=512)] = 32
        """The compact backbone has this many channels."""
        stride: Literal[1, 2, 4] = 1
        """The compact backbone's outputs are this many pixels apart."""
        pretrained: bool = True
        """If true, resnet50 starts from ImageNet weights."""
        frames: bool = False
        """If true, each frame of the stack has a mask of its own, and the map is (C,H,W)."""

    @classmethod
    def title_with(cls, options: Any) -> str:
        """Name the backbone if it is not the paper's."""
        title = super().title_with(options)
        if title and options.backbone == "compact":
            return f"{title} (compact)"
        return title

    @torch.no_grad()
    def explain(self, state: Tensor, action: int) -> Tensor:
        network = self.fitted().to(state.device)
        (logits,) = network(state[None], self.reference(state)[None])
        by_action = logits.unflatten(3, (-1, self.maps_per_action))
        masks = to_pixels(by_action[:, :, :, action], state).sigmoid()[0]
        if self.options.frames:
            return to_channels(masks, state).double()
        return masks[0].double()

    def loss(self, states: Tensor, actions: Tensor, references: Tensor) -> Tensor:
        """Return the paper's loss on (B,C,H,W) states, given their (B,) actions and references."""
        actions = actions.to(states.device, non_blocking=True)
        own, rival = self._own_and_rival_masks(states, actions, references)
        broadcasts = self.maps_per_action in (1, states.shape[1])
        shown = own if broadcasts else to_channels(own, states)
        kept = self.policy(torch.lerp(references, states, shown))
        removed = self.policy(torch.lerp(references, states, 1 - shown))
        terms = loss_terms(own, rival, kept, removed, actions)
        penalty = (
            self.options.entropy * terms["entropy"]
            + self.options.area * terms["area"]
            + self.options.smooth * terms["smooth"]
        )
        return terms["action"] + penalty

    def new_network(self, channels: int, maps: int, for_training: bool) -> nn.Module:
        if self.options.backbone == "resnet50":  # Its module is slow to load, for torchvision.
            from explainers.methods.visionmask.resnet import ResNet50

            pretrained = for_training and self.options.pretrained
            return ResNet50(channels, maps, pretrained, getattr(self.options, "enlarge", 1))
        network = Compact(channels, maps, self.options.width, self.options.stride)
        network.start_at(FIRST_LOGIT)
        return network

    def new_optimizer(self, network: nn.Module, steps: int) -> tuple[Optimizer, LambdaLR]:
        """Give ResNet-50 the paper's optimiser, which is Adam at a constant rate."""
        if self.options.backbone == "compact":
            return super().new_optimizer(network, steps)
        optimizer = torch.optim.Adam(
            network.parameters(),
            self.options.learning_rate or RESNET_LEARNING_RATE,
            weight_decay=self.options.weight_decay,
            fused=True,
        )
        return optimizer, LambdaLR(optimizer, lambda step: 1)

    def arithmetic(self, device: torch.device) -> AbstractContextManager[None]:
        """Let ResNet-50 train quickly on a GPU, at the price that two such fits differ."""
        if self._is_resnet_on_gpu(device):
            from explainers.methods.visionmask.resnet import quick_convolutions

            return quick_convolutions()
        return super().arithmetic(device)

    def training_dtype(self, device: torch.device) -> torch.dtype:
        if self.options.backbone == "compact":
            return super().training_dtype(device)
        from explainers.methods.visionmask.resnet import training_dtype

        return training_dtype(device)

    def prepare(self, samples: Any) -> Any:
        """Keep all of ResNet-50's samples on its GPU, so that no step waits for a transfer."""
        prepared = super().prepare(samples)
        if self._is_resnet_on_gpu(samples[0][0].device):
            prepared.keep_all()
        return prepared

    def _is_resnet_on_gpu(self, device: torch.device) -> bool:
        return self.options.backbone == "resnet50" and device.type == "cuda"

    def _own_and_rival_masks(
        self, states: Tensor, actions: Tensor, references: Tensor
    ) -> tuple[Tensor, ...]:
        """Return the (B,F,H,W) masks of the actions, and the maximum of the other actions'."""
        frames = self.maps_per_action
        chosen = []
        done = 0
        for logits in self.fitted()(states, references):
            by_action = logits.unflatten(3, (-1, frames))
            chosen.append(_own_and_rival(by_action, actions[done : done + len(logits)]))
            done += len(logits)
        masks = to_pixels(torch.cat(chosen).flatten(3, 4), states).sigmoid()
        return masks.unflatten(1, (2, frames)).unbind(1)


def _own_and_rival(logits: Tensor, actions: Tensor) -> Tensor:
    """Reduce (B,h,w,K,F,z²) logits to (B,h,w,2,F,z²): the action's, and the others' greatest."""
    own = actions.view(-1, 1, 1, 1, 1, 1).expand_as(logits[:, :, :, :1])
    others = logits.detach().scatter(3, own, -torch.inf)
    rival = others.max(3, keepdim=True).indices
    return logits.gather(3, torch.cat([own, rival], dim=3))


class PaperVisionMask(VisionMask):
    """This is VisionMask with the paper's weights of area and smoothness."""

    title = "VisionMask with the paper's loss"

    @dataclass(frozen=True)
    class Options(VisionMask.Options):
        area: Weight = 0.3
        smooth: Weight = 1.0


class ResNetVisionMask(PaperVisionMask):
    """This is the paper's own VisionMask: its network, loss, optimiser and rule for stopping.

    The paper caps the epochs by game. The presets have those caps, and the default is Mario's.
    """

    title = "VisionMask (ResNet-50)"
    least_gain = 0.001
    check_options = {"epochs": None, "steps": 1, "batch": 2, "pretrained": False}  # noqa: RUF012

    @dataclass(frozen=True)
    class Options(PaperVisionMask.Options):
        backbone: Literal["resnet50"] = "resnet50"
        epochs: Annotated[int, Field(ge=1, le=10_000)] | None = 50
        enlarge: Literal[1, 2] = 1
        """The network sees the state enlarged so many times, and so draws finer masks."""
        threads: Annotated[int, Field(ge=1, le=256)] = 1
        """A CPU fits it on this many cores. Their number changes how its sums are rounded."""

    def arithmetic(self, device: torch.device) -> AbstractContextManager[None]:
        if device.type == "cpu":
            return torch_threads(self.options.threads)
        return super().arithmetic(device)
