"""Running a learner from its start, or from a checkpoint, to the end of its recipe."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from stable_baselines3 import PPO
from stable_baselines3.common.policies import ActorCriticPolicy
from torch import Tensor

from agents.training.emulators import Emulators
from agents.training.mdqn import MDQNLearner
from agents.training.network import export_weights, import_weights, policy_options
from agents.training.recipe import Recipe

PPO_COPIES = 16
PPO_ROLLOUT = 64
PPO_LEARNING_RATE = 7e-4


STEPS_PER_CHECKPOINT = 20_480

# Logits that a new agent starts from. A uniform player brakes in Enduro as often as it accelerates,
# and never passes a car to be rewarded for, so the three actions with FIRE start out favoured.
FIRST_LOGITS = {"enduro": (0.0, 2.0, 0.0, 0.0, 0.0, 0.0, 0.0, 2.0, 2.0)}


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
    saved = load_file(checkpoint, recipe.device) if checkpoint.exists() else {}
    build = PPOLearner if recipe.learner == "ppo" else MDQNLearner
    learner = build(recipe, steps_done=int(saved.get("steps", 0)))
    if saved:
        _restore(learner.policy, saved)
    elif start is not None:
        import_weights(learner.policy, learner.temperature, start)
    elif recipe.rom in FIRST_LOGITS:
        bias = learner.temperature * torch.tensor(FIRST_LOGITS[recipe.rom])
        learner.policy.get_parameter("action_net.bias").data.copy_(bias)
    while learner.steps_done < recipe.steps:
        with torch.backends.cudnn.flags(enabled=True, benchmark=True):
            learner.learn(min(STEPS_PER_CHECKPOINT, recipe.steps - learner.steps_done))
        _save(learner.policy, learner.steps_done, checkpoint)
        scores = learner.emulators.latest_scores
        report(learner.steps_done, float(np.mean(scores)) if scores else np.nan)
    return export_weights(learner.policy, learner.temperature)


def _save(policy: ActorCriticPolicy, steps: int, path: Path) -> None:
    """Write the weights as NAME/value, and the optimizer's state for each as NAME/SLOT."""
    tensors = {"steps": torch.tensor(steps)}
    for name, parameter in policy.named_parameters():
        slots = {"value": parameter.detach(), **policy.optimizer.state.get(parameter, {})}
        tensors |= {f"{name}/{slot}": tensor.contiguous() for slot, tensor in slots.items()}
    partial = path.with_suffix(".partial")
    save_file(tensors, partial)
    partial.replace(path)


def _restore(policy: ActorCriticPolicy, saved: dict[str, Tensor]) -> None:
    """Load the weights and the optimizer's state from a checkpoint's tensors."""
    for name, parameter in policy.named_parameters():
        parameter.data.copy_(saved[f"{name}/value"])
        if f"{name}/step" in saved:  # Otherwise there has been no update yet.
            policy.optimizer.state[parameter] = {
                slot: saved[f"{name}/{slot}"].clone() for slot in ("step", "exp_avg", "exp_avg_sq")
            }


class PPOLearner:
    """Trains a policy by Stable-Baselines3's PPO, set to learn quickly on one core."""

    temperature = 1.0

    def __init__(self, recipe: Recipe, steps_done: int) -> None:
        self.emulators = Emulators(recipe.rom, PPO_COPIES, recipe.threads)
        self.model = PPO(
            "CnnPolicy",
            self.emulators,
            n_steps=PPO_ROLLOUT,
            batch_size=128,
            n_epochs=1,
            clip_range=0.2,
            ent_coef=0.01,
            policy_kwargs=policy_options(recipe.bfloat16),
            seed=recipe.seed + steps_done,
            device=recipe.device,
        )
        self.model.num_timesteps = steps_done
        self.model.lr_schedule = lambda _: PPO_LEARNING_RATE * recipe.share_left(self.steps_done)
        self.policy = self.model.policy

    @property
    def steps_done(self) -> int:
        return self.model.num_timesteps

    def learn(self, steps: int) -> None:
        self.model.learn(steps, reset_num_timesteps=False)
