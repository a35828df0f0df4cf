"""The recipe behind the bundled agents: Stable-Baselines3 PPO on the standard NatureCNN."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from gymnasium import Space
from safetensors.torch import load_file, save_file
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import NatureCNN
from torch import Tensor

from agents.games.arcade import Arcade

ENVS, ROLLOUT = 16, 64
STEPS_PER_CHECKPOINT = 20 * ENVS * ROLLOUT
LEARNING_RATE = 7e-4

# Training sees GAIN * (frames - CENTRE), which conditions the first layer better than dim,
# all-positive frames do. The shipped weights have this folded into that layer.
CENTRE, GAIN = 0.2, 4.0

# Logits that a new agent starts from. A uniform player brakes in Enduro as often as it accelerates,
# and never passes a car to be rewarded for, so the three actions with FIRE start out favoured.
FIRST_LOGITS = {"enduro": (0.0, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.0, 2.0)}

LAYERS = {  # Weights are shipped under CleanRL's names. These are SB3's for the same layers.
    "network.0": "features_extractor.cnn.0",
    "network.2": "features_extractor.cnn.2",
    "network.4": "features_extractor.cnn.4",
    "network.7": "features_extractor.linear.0",
    "actor": "action_net",
    "critic": "value_net",
}


@dataclass(frozen=True)
class Recipe:
    """One leg of training. The learning rate falls linearly to zero over its `steps`."""

    rom: str
    steps: int
    seed: int = 0
    bfloat16: bool = False
    """Run the layers below the heads in bfloat16. The weights stay float32."""


class CentredCNN(NatureCNN):
    """The NatureCNN on centred frames, in the memory layout that is fastest on a CPU."""

    def __init__(self, observation_space: Space, normalized_image: bool, bfloat16: bool) -> None:
        super().__init__(observation_space, normalized_image=normalized_image)
        self.reduced = bfloat16

    def forward(self, observations: Tensor) -> Tensor:
        frames = observations.to(memory_format=torch.channels_last, copy=True)
        with torch.autocast("cpu", torch.bfloat16, enabled=self.reduced):
            return super().forward(frames.mul_(GAIN / 255).sub_(GAIN * CENTRE)).float()


def fold(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Weights that give on plain frames what `weights` give on centred ones."""
    kernel = weights["network.0.weight"] * GAIN
    bias = weights["network.0.bias"] - CENTRE * kernel.sum((1, 2, 3))
    return weights | {"network.0.weight": kernel, "network.0.bias": bias}


def unfold(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `fold`."""
    kernel = weights["network.0.weight"]
    bias = weights["network.0.bias"] + CENTRE * kernel.sum((1, 2, 3))
    return weights | {"network.0.weight": kernel / GAIN, "network.0.bias": bias}


def train(
    recipe: Recipe,
    checkpoint: Path,
    start: dict[str, Tensor] | None = None,
    report: Callable[[int, float], None] = lambda steps, score: None,
) -> dict[str, Tensor]:
    """Train, resuming from `checkpoint` if it exists, and return NatureCNN weights.

    `start` holds NatureCNN weights to continue from. After each checkpoint, `report` gets the
    steps taken and the mean score of the latest games, which is NaN until one has ended.
    """
    saved = load_file(checkpoint) if checkpoint.exists() else {}
    done = int(saved.get("steps", 0))
    model = _build(recipe, seed=recipe.seed + done)
    if saved:
        _restore(model, saved)
    elif start is not None:
        centred = unfold({name: tensor.float() for name, tensor in start.items()})
        for name, parameter in _weights(model).items():
            parameter.copy_(centred[name])
    elif recipe.rom in FIRST_LOGITS:
        _weights(model)["actor.bias"].copy_(torch.tensor(FIRST_LOGITS[recipe.rom]))
    model.num_timesteps = done
    model.lr_schedule = lambda _: LEARNING_RATE * max(0, 1 - model.num_timesteps / recipe.steps)
    while model.num_timesteps < recipe.steps:
        leg = min(STEPS_PER_CHECKPOINT, recipe.steps - model.num_timesteps)
        # SB3's own log is never due: it would want each game's length as well as its score.
        model.learn(leg, log_interval=recipe.steps + 1, reset_num_timesteps=False)
        _save(model, checkpoint)
        scores = [game["r"] for game in model.ep_info_buffer or []]
        report(model.num_timesteps, float(np.mean(scores or [np.nan])))
    return fold(_weights(model))


def _weights(model: PPO) -> dict[str, Tensor]:
    return {
        f"{ours}.{part}": model.policy.get_parameter(f"{theirs}.{part}").data
        for ours, theirs in LAYERS.items()
        for part in ("weight", "bias")
    }


def _build(recipe: Recipe, seed: int) -> PPO:
    return PPO(
        "CnnPolicy",
        Arcade(recipe.rom, ENVS),
        n_steps=ROLLOUT,
        batch_size=128,
        n_epochs=1,
        clip_range=0.2,
        ent_coef=0.01,
        stats_window_size=30,
        policy_kwargs={
            "features_extractor_class": CentredCNN,
            "features_extractor_kwargs": {"bfloat16": recipe.bfloat16},
            "net_arch": [],  # SB3 would add two hidden layers to any subclass of NatureCNN.
            "normalize_images": False,
            "optimizer_kwargs": {"eps": 1e-5, "fused": True},
        },
        seed=seed,
        device="cpu",
    )


def _save(model: PPO, path: Path) -> None:
    tensors = {"steps": torch.tensor(model.num_timesteps)}
    for name, parameter in model.policy.named_parameters():
        slots = {"value": parameter.detach(), **model.policy.optimizer.state[parameter]}
        tensors |= {f"{name}/{slot}": tensor.contiguous() for slot, tensor in slots.items()}
    partial = path.with_suffix(".partial")
    save_file(tensors, partial)
    partial.replace(path)


def _restore(model: PPO, saved: dict[str, Tensor]) -> None:
    for name, parameter in model.policy.named_parameters():
        parameter.data.copy_(saved[f"{name}/value"])
        model.policy.optimizer.state[parameter] = {
            slot: saved[f"{name}/{slot}"].clone() for slot in ("step", "exp_avg", "exp_avg_sq")
        }
