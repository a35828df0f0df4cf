"""Fitting and using the mask network.

Departures from the paper: the default backbone is a compact one, the mask covers what the agent
sees (one for the stack of frames) and not the game's native colour frames, and the default weights
of area and smoothness are about a third of the paper's. docs/explainers.md gives the evidence.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Annotated, Any, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from explainers.base import LearnedExplainer
from explainers.masking import overlay
from explainers.methods.visionmask.loss import loss_terms

Weight = Annotated[float, Field(ge=0, le=1000)]


class VisionMask(LearnedExplainer):
    """One mask per action, trained so that the agent acts alike on it and is lost without it."""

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
        steps: Annotated[int, Field(ge=1, le=10_000_000)] = 1600
        """The length of training, unless `epochs` is set."""
        epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
        patience: Annotated[int, Field(ge=1)] = 5
        """Epochs without a better validation loss before training stops."""
        batch: Annotated[int, Field(ge=2, le=1024)] = 16
        learning_rate: Annotated[float, Field(gt=0, le=1)] | None = None
        """By default 1e-5 for resnet50, and a peak of 3e-3 for compact."""
        weight_decay: Weight = 0.01
        entropy: Weight = 1.0
        area: Weight = 0.1
        """The paper has 0.3."""
        smooth: Weight = 0.3
        """The paper has 1."""
        width: Annotated[int, Field(ge=4, le=512)] = 32
        """Channels of the compact backbone."""
        stride: Literal[1, 2, 4] = 1
        """Pixels between the compact backbone's outputs."""
        pretrained: bool = True
        """Whether resnet50 starts from ImageNet weights."""

    network: nn.Module | None = None

    @torch.no_grad()
    def explain(self, state: Tensor, action: int) -> Tensor:
        (logits,) = self._fitted().to(state.device)(state[None], self.reference(state)[None])
        return _masks(logits[None, :, :, [action]], state)[0, 0].double()

    def fit(self, train: Any, valid: Any) -> None:
        state = train[0][0]
        with torch.random.fork_rng(), _repeatable(state.device):
            torch.manual_seed(self.seed)
            actions = self.policy(state[None]).shape[1]
            network = self._build(len(state), actions, self.options.pretrained).to(state.device)
            best, best_loss, stale = None, torch.inf, 0
            for _ in self._epochs(network, train):
                loss = self.validation_loss(valid)
                stale = 0 if loss < best_loss else stale + 1
                if stale == 0:
                    best, best_loss = self.state_dict(), loss
                if stale == self.options.patience:
                    break
        if best is None:
            raise ValueError("Training diverged. Lower visionmask.learning_rate.")
        self.load_state_dict(best)

    def forecast_fit(self, state: Tensor, train_size: int) -> float:
        options = self.options
        network = self._build(len(state), self.policy(state[None]).shape[1], pretrained=False)
        batch, tried = [(state, 0)] * options.batch, 12 if options.backbone == "compact" else 1
        next(self._epochs(network.to(state.device), batch))  # A warm-up.
        start = time.perf_counter()
        next(self._epochs(network, batch * tried))
        seconds, self.network = time.perf_counter() - start, None
        steps = options.epochs * train_size // options.batch if options.epochs else options.steps
        return seconds * steps / min(steps, tried)

    def loss(self, states: Tensor, actions: Tensor) -> Tensor:
        """The paper's loss on (B,C,H,W) states and their (B,) actions."""
        references, actions = self.reference(states), actions.to(states.device)
        logits = map(_own_and_rival, self._fitted()(states, references), actions.tolist())
        m, n = _masks(torch.stack(list(logits)), states).unbind(1)
        kept = self.policy(overlay(states, m, references))
        removed = self.policy(overlay(states, 1 - m, references))
        terms = loss_terms(m, n, kept, removed, actions)
        action = terms.pop("action")
        return action + sum(getattr(self.options, name) * term for name, term in terms.items())

    @torch.no_grad()
    def validation_loss(self, valid: Any) -> float:
        self._fitted().to(valid[0][0].device).eval()
        batches = DataLoader(valid, self.options.batch)
        return sum(float(self.loss(s, a)) * len(a) for s, a in batches) / len(valid)

    def state_dict(self) -> dict[str, Tensor]:
        weights = {name: tensor.clone() for name, tensor in self._fitted().state_dict().items()}
        return weights | {"channels_and_actions": torch.tensor(self._sizes)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        weights = dict(state)
        channels, actions = weights.pop("channels_and_actions").tolist()
        self._build(channels, actions, pretrained=False).eval().load_state_dict(weights)

    def _epochs(self, network: nn.Module, train: Any) -> Iterator[None]:
        """Train, and pause after each pass over `train` and after the last step."""
        options = self.options
        if len(train) < 2:
            raise ValueError("Batch normalisation needs at least two training states.")
        batches = DataLoader(train, min(options.batch, len(train)), shuffle=True, drop_last=True)
        steps = options.epochs * len(batches) if options.epochs else options.steps
        compact = options.backbone == "compact"
        optimizer = (torch.optim.AdamW if compact else torch.optim.Adam)(
            network.parameters(),
            options.learning_rate or (3e-3 if compact else 1e-5),
            weight_decay=options.weight_decay,
            fused=True,
        )
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer,
            lambda step: min(20 * (step + 1) / steps, 1 - step / steps) if compact else 1,
        )
        for done in range(0, steps, len(batches)):
            network.train()
            for states, actions in islice(batches, steps - done):
                optimizer.zero_grad()
                self.loss(states, actions).backward(inputs=list(network.parameters()))
                optimizer.step()
                schedule.step()
            yield

    def _build(self, channels: int, actions: int, pretrained: bool) -> nn.Module:
        from explainers.methods.visionmask.backbones import Compact, ResNet50

        self._sizes = (channels, actions)
        self.network = (
            Compact(channels, actions, self.options.width, self.options.stride)
            if self.options.backbone == "compact"
            else ResNet50(channels, actions, pretrained)
        )
        return self.network

    def _fitted(self) -> nn.Module:
        if self.network is None:
            raise RuntimeError("VisionMask is not fitted. Call fit or load_state_dict first.")
        return self.network


def _own_and_rival(logits: Tensor, action: int) -> Tensor:
    """(h,w,K,z²) logits to (h,w,2,z²): the action's, and the greatest of the others'."""
    others = logits.detach().clone()
    others[:, :, action] = -torch.inf
    rival = others.max(2, keepdim=True).indices
    return logits.gather(2, torch.cat([torch.full_like(rival, action), rival], dim=2))


def _masks(logits: Tensor, like: Tensor) -> Tensor:
    """(B,h,w,M,z²) logits to (B,M,H,W) masks."""
    whole = F.pixel_shuffle(logits.flatten(3).permute(0, 3, 1, 2), math.isqrt(logits.shape[4]))
    return F.interpolate(whole.contiguous(), like.shape[-2:], mode="bilinear").sigmoid()


@contextmanager
def _repeatable(device: torch.device) -> Iterator[None]:
    """By default a GPU sums the gradient of bilinear upsampling in no fixed order."""
    if device.type == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
