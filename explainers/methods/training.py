"""The training loop that the learned explainers share."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DataLoader, Dataset

from explainers.base import LearnedExplainer, Reference

log = logging.getLogger(__name__)

PEAK_LEARNING_RATE = 3e-3
"""This is the peak unless the option `learning_rate` gives another."""
FORECAST_STEPS = 12
SLOW_STEP_SECONDS = 1.0
"""A forecast times only one step if it takes longer than this."""


class NetworkExplainer(LearnedExplainer):
    """This explainer trains a network that draws the maps of every action in one pass.

    A subclass defines `new_network`, `loss` and `explain`. Its options must include `steps`,
    `epochs`, `patience`, `batch`, `learning_rate`, `weight_decay` and `frames`.
    """

    network: nn.Module | None = None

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

    def prepare(self, samples: Any) -> Any:
        """Return a dataset of (state, action, reference, number) for one of (state, action)."""
        return _WithReferences(samples, self.reference)

    def frame_count(self, channels: int) -> int:
        """Return how many maps an action has. Three channels count as one colour frame."""
        if self.options.frames and channels != 3:
            return channels
        return 1

    def fit(self, train: Any, valid: Any) -> None:
        """Train the network, and keep the epoch with the lowest validation loss."""
        state = train[0][0]
        best = None
        best_loss = math.inf
        stale_epochs = 0
        with torch.random.fork_rng(), self.arithmetic(state.device):
            torch.manual_seed(self.seed)
            with self.in_context(train, [0]):
                network = self._build_for(state, for_training=True)
            valid = self.prepare(valid)
            for epoch in self._epochs(network, self.prepare(train)):
                loss = self.validation_loss(valid)
                log.info("%s, epoch %d: validation loss %.6f", self.title, epoch, loss)
                if loss < best_loss:
                    best = self.state_dict()
                    best_loss = loss
                    stale_epochs = 0
                else:
                    stale_epochs += 1
                if stale_epochs == self.options.patience:
                    break
        if best is None:
            raise ValueError("Training diverged. Lower the option learning_rate.")
        self.load_state_dict(best)

    def forecast_fit(self, state: Tensor, train_size: int) -> float:
        """Time a few steps, and return the seconds that all the steps of a fit would take."""
        options = self.options
        steps = options.steps
        if options.epochs:
            steps = options.epochs * train_size // options.batch
        network = self._build_for(state, for_training=False)
        batch = [(state, 0)] * options.batch
        with self.arithmetic(state.device):
            self._seconds_for_an_epoch(network, batch)  # This is a warm-up.
            per_step = self._seconds_for_an_epoch(network, batch)
            if per_step < SLOW_STEP_SECONDS:
                seconds = self._seconds_for_an_epoch(network, batch * FORECAST_STEPS)
                per_step = seconds / min(steps, FORECAST_STEPS)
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
        weights = {name: tensor.clone() for name, tensor in self.fitted().state_dict().items()}
        return weights | {"channels_and_actions": torch.tensor(self._channels_and_actions)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        weights = dict(state)
        channels, actions = weights.pop("channels_and_actions").tolist()
        network = self._build(channels, actions, for_training=False)
        network.eval().load_state_dict(weights)

    def fitted(self) -> nn.Module:
        """Return the network, or raise an error if there is none yet."""
        if self.network is None:
            raise RuntimeError(f"{self.title} is not fitted. Call fit or load_state_dict first.")
        return self.network

    def _epochs(self, network: nn.Module, train: Any) -> Iterator[int]:
        """Train, and yield the epoch's number after each pass over `train` and at the end."""
        options = self.options
        if len(train) < 2:
            raise ValueError("Batch normalisation needs at least two training states.")
        batches = DataLoader(train, min(options.batch, len(train)), shuffle=True, drop_last=True)
        steps = options.epochs * len(batches) if options.epochs else options.steps
        optimizer, schedule = self.new_optimizer(network, steps)
        parameters = list(network.parameters())
        for epoch, done in enumerate(range(0, steps, len(batches)), start=1):
            network.train()
            for states, actions, references, numbers in islice(batches, steps - done):
                optimizer.zero_grad()
                with self.in_context(train.samples, numbers):
                    self.loss(states, actions, references).backward(inputs=parameters)
                optimizer.step()
                schedule.step()
            yield epoch

    def _seconds_for_an_epoch(self, network: nn.Module, samples: list[tuple[Tensor, int]]) -> float:
        train = self.prepare(samples)
        start = time.perf_counter()
        next(self._epochs(network, train))
        next(network.parameters()).sum().item()  # This waits for a GPU to finish.
        return time.perf_counter() - start

    def _build_for(self, state: Tensor, for_training: bool) -> nn.Module:
        actions = self.policy(state[None]).shape[1]
        return self._build(len(state), actions, for_training).to(state.device)

    def _build(self, channels: int, actions: int, for_training: bool) -> nn.Module:
        self._channels_and_actions = (channels, actions)
        maps = actions * self.frame_count(channels)
        self.network = self.new_network(channels, maps, for_training)
        return self.network


def to_pixels(outputs: Tensor, states: Tensor) -> Tensor:
    """Turn a network's (B,h,w,M,z²) blocks of z×z outputs into (B,M,H,W) maps of the states."""
    zoom = math.isqrt(outputs.shape[4])
    maps = F.pixel_shuffle(outputs.flatten(3).permute(0, 3, 1, 2), zoom)
    return F.interpolate(maps.contiguous(), states.shape[-2:], mode="bilinear")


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
