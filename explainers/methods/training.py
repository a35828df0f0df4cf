"""The training loop that the learned explainers share."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, Dataset, default_collate

from explainers.base import LearnedExplainer, Reference
from explainers.maps import frame_count

log = logging.getLogger(__name__)

PEAK_LEARNING_RATE = 3e-3
"""This is the peak unless the option `learning_rate` gives another."""
FORECAST_STEPS = 12
SLOW_STEP_SECONDS = 1.0
"""A forecast times only one step if it takes longer than this."""


@dataclass
class Progress:
    """This is how far a fit has come."""

    step: int = 0
    batches: list[Tensor] = field(default_factory=list)
    """The numbers of the samples in each batch that is left of this epoch."""
    losses: list[float] = field(default_factory=list)
    """The validation loss after each epoch."""
    best: dict[str, Tensor] | None = None
    """The weights with the lowest of those losses."""
    dtypes: list[str] = field(default_factory=list)
    """The types of numbers that it has trained in. Another machine may have resumed it."""


class NetworkExplainer(LearnedExplainer):
    """This explainer trains a network that draws the maps of every action in one pass.

    A subclass defines `new_network`, `loss` and `explain`. Its options must include `steps`,
    `epochs`, `patience`, `batch`, `learning_rate`, `weight_decay` and `frames`.
    """

    network: nn.Module | None = None
    maps_per_action = 1
    """With the option `frames`, the network draws a map for each frame."""
    least_gain: ClassVar[float] = 0.0
    """An epoch counts against `patience` unless it lowers the validation loss by more than this."""

    def new_network(self, channels: int, maps: int, for_training: bool) -> nn.Module:
        """Return a network from states and references to `maps` maps, as `to_pixels` takes them.

        Unless it is `for_training`, its first weights do not matter.
        """
        raise NotImplementedError

    def loss(self, states: Tensor, actions: Tensor, references: Tensor) -> Tensor:
        """Return the mean loss of (B,C,H,W) states, given their (B,) actions and references."""
        raise NotImplementedError

    def new_optimizer(self, network: nn.Module, steps: int) -> tuple[Optimizer, LambdaLR]:
        """Return AdamW, with a rate that rises for a twentieth of the steps and then falls to 0."""
        optimizer = torch.optim.AdamW(
            network.parameters(),
            self.options.learning_rate or PEAK_LEARNING_RATE,
            weight_decay=self.options.weight_decay,
            fused=True,
        )
        schedule = LambdaLR(optimizer, lambda step: min(20 * (step + 1) / steps, 1 - step / steps))
        return optimizer, schedule

    def arithmetic(self, device: torch.device) -> AbstractContextManager[None]:
        """Return a context that sets how torch computes during training."""
        return _repeatable(device)

    def training_dtype(self, device: torch.device) -> torch.dtype:
        """Return the type of numbers in which the network computes while it trains."""
        return torch.float32

    def prepare(self, samples: Any) -> Any:
        """Return a dataset of (state, action, reference, number) for one of (state, action)."""
        return _WithReferences(samples, self.reference)

    def fit(self, train: Any, valid: Any) -> None:
        """Train the network, and keep the epoch with the lowest validation loss."""
        if len(train) < 2:
            raise ValueError("Batch normalisation needs at least two training states.")
        state = train[0][0]
        with torch.random.fork_rng(), self.arithmetic(state.device):
            torch.manual_seed(self.seed)
            with self.in_context(train, [0]):
                network = self._build_for(state, for_training=True)
            progress = self._train(network, self.prepare(train), self.prepare(valid))
        if progress.best is None:
            raise ValueError("Training diverged. Lower the option learning_rate.")
        self.load_state_dict(progress.best)
        self.fit_notes = {
            "epochs": len(progress.losses),
            "validation_losses": [
                loss if math.isfinite(loss) else None for loss in progress.losses
            ],
            "dtype": " and ".join(progress.dtypes),
        }

    def forecast_fit(self, state: Tensor, train_size: int) -> float:
        """Time a few steps, and return the seconds that all the steps of a fit would take."""
        steps = self._most_steps(train_size)
        network = self._build_for(state, for_training=False)
        optimizer, _ = self.new_optimizer(network, steps)
        train = self.prepare([(state, 0)] * self.options.batch)

        def seconds_per_step(count: int) -> float:
            start = time.perf_counter()
            for _ in range(count):
                self._take_step(optimizer, train, torch.arange(len(train)))
            next(network.parameters()).sum().item()  # This waits for a GPU to finish.
            return (time.perf_counter() - start) / count

        with self.arithmetic(state.device):
            seconds_per_step(1)  # This is a warm-up.
            per_step = seconds_per_step(1)
            if per_step < SLOW_STEP_SECONDS:
                per_step = seconds_per_step(FORECAST_STEPS)
        self.network = None
        return per_step * steps

    @torch.no_grad()
    def validation_loss(self, valid: Any) -> float:
        """Return the mean loss on a dataset from `prepare`."""
        self.fitted().to(valid[0][0].device).eval()
        total = 0.0
        for states, actions, references, numbers in DataLoader(valid, self.options.batch):
            with self.in_context(valid.samples, numbers):
                total += float(self.loss(states, actions, references)) * len(states)
        return total / len(valid)

    def state_dict(self) -> dict[str, Tensor]:
        weights = {}
        for name, tensor in self.fitted().state_dict().items():
            weights[name] = tensor.clone(memory_format=torch.contiguous_format)
        if self.options.frames:
            weights["maps_per_action"] = torch.tensor(self.maps_per_action)
        return weights | {"channels_and_actions": torch.tensor(self._channels_and_actions)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        weights = dict(state)
        channels, actions = weights.pop("channels_and_actions").tolist()
        if self.options.frames:
            # A state dict without the number has a map for each channel, or one for three.
            self.maps_per_action = int(
                weights.pop("maps_per_action", 1 if channels == 3 else channels)
            )
        network = self._build(channels, actions, for_training=False)
        network.eval().load_state_dict(weights)

    def fitted(self) -> nn.Module:
        """Return the network, or raise an error if there is none yet."""
        if self.network is None:
            raise RuntimeError(f"{self.title} is not fitted. Call fit or load_state_dict first.")
        return self.network

    def _train(self, network: nn.Module, train: Any, valid: Any) -> Progress:
        """Train from the start or from the checkpoint, until the steps or the patience run out."""
        steps = self._most_steps(len(train))
        optimizer, schedule = self.new_optimizer(network, steps)
        parts: dict[str, Any] = {"network": network, "optimizer": optimizer, "schedule": schedule}
        progress = Progress()
        if saved := self.checkpoint.load():
            progress = Progress(**saved["progress"])
            for name, part in parts.items():
                part.load_state_dict(saved[name])
        dtype = str(self.training_dtype(train[0][0].device)).removeprefix("torch.")
        progress.dtypes = sorted({*progress.dtypes, dtype})

        first_step = progress.step
        start = time.perf_counter()
        while progress.step < steps and self._stale_epochs(progress) < self.options.patience:
            if not progress.batches:
                progress.batches = self._shuffled(len(train))[: steps - progress.step]
            self._take_step(optimizer, train, progress.batches.pop(0))
            schedule.step()
            progress.step += 1
            if not progress.batches:
                self._end_epoch(progress, valid)
            per_step = (time.perf_counter() - start) / (progress.step - first_step)
            state = {name: part.state_dict() for name, part in parts.items()}
            self.checkpoint.save(
                state | {"progress": vars(progress)},
                _describe(progress, per_step * (steps - progress.step)),
            )
        return progress

    def _most_steps(self, train_size: int) -> int:
        if self.options.epochs:
            return self.options.epochs * max(1, train_size // self.options.batch)
        return self.options.steps

    def _shuffled(self, train_size: int) -> list[Tensor]:
        """Return the numbers of the samples in each batch of a new epoch."""
        numbers: Any = range(train_size)
        size = min(self.options.batch, train_size)
        return list(DataLoader(numbers, size, shuffle=True, drop_last=True))

    def _take_step(self, optimizer: Optimizer, train: Any, numbers: Tensor) -> None:
        network = self.fitted().train()
        states, actions, references, _ = default_collate([train[n] for n in numbers.tolist()])
        optimizer.zero_grad()
        with self.in_context(train.samples, numbers):
            self.loss(states, actions, references).backward(inputs=list(network.parameters()))
        optimizer.step()

    def _end_epoch(self, progress: Progress, valid: Any) -> None:
        loss = self.validation_loss(valid)
        if loss < min(filter(math.isfinite, progress.losses), default=math.inf):
            progress.best = self.state_dict()
        progress.losses.append(loss)
        log.info("%s, epoch %d: validation loss %.6f", self.title, len(progress.losses), loss)

    def _stale_epochs(self, progress: Progress) -> int:
        """Return how many epochs have passed since the last one with a gain."""
        to_beat = math.inf
        stale = 0
        for loss in progress.losses:
            if loss < to_beat:
                to_beat = loss - self.least_gain
                stale = 0
            else:
                stale += 1
        return stale

    def _build_for(self, state: Tensor, for_training: bool) -> nn.Module:
        actions = self.policy(state[None]).shape[1]
        if self.options.frames:
            self.maps_per_action = frame_count(len(state), self.reference)
        return self._build(len(state), actions, for_training).to(state.device)

    def _build(self, channels: int, actions: int, for_training: bool) -> nn.Module:
        self._channels_and_actions = (channels, actions)
        maps = actions * self.maps_per_action
        self.network = self.new_network(channels, maps, for_training)
        return self.network


def _describe(progress: Progress, seconds_left: float) -> str:
    """Say how a fit is going. The time left is a bound, since its patience may run out first."""
    parts = [f"epoch {len(progress.losses) + 1}"]
    if progress.losses:
        parts.append(f"validation loss {progress.losses[-1]:.4f}")
    parts.append(f"at most {timedelta(seconds=round(seconds_left))} left")
    return ", ".join(parts)


def to_pixels(outputs: Tensor, states: Tensor) -> Tensor:
    """Turn a network's (B,h,w,M,z²) blocks of z×z outputs into (B,M,H,W) maps of the states."""
    zoom = math.isqrt(outputs.shape[4])
    maps = F.pixel_shuffle(outputs.flatten(3).permute(0, 3, 1, 2), zoom)
    return F.interpolate(maps.contiguous(), states.shape[-2:], mode="bilinear")


def to_channels(maps: Tensor, states: Tensor) -> Tensor:
    """Repeat each of (…,F,H,W) maps for the channels of its frame in (…,C,H,W) states."""
    return maps.repeat_interleave(states.shape[-3] // maps.shape[-3], dim=-3)


class _WithReferences(Dataset):
    """This dataset adds each state's reference and number to a dataset of (state, action)."""

    def __init__(self, samples: Any, reference: Reference) -> None:
        self.samples = samples
        self.reference = reference
        self.kept: list[Any] = []

    def keep_all(self) -> None:
        """Make every item now, and keep it."""
        self.kept = [self[index] for index in range(len(self))]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, int, Tensor, int]:
        if self.kept:
            return self.kept[index]
        state, action = self.samples[index]
        return state, action, self.reference(state), index


@contextmanager
def _repeatable(device: torch.device) -> Iterator[None]:
    """Make a GPU sum the gradient of bilinear upsampling in a fixed order."""
    if device.type == "cpu" or torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
