"""Stable-Baselines3's PPO, set to learn quickly on one core."""

from stable_baselines3 import PPO

from agents.training.emulators import Emulators
from agents.training.network import policy_options
from agents.training.recipe import Recipe

COPIES, ROLLOUT = 16, 64
LEARNING_RATE = 7e-4


class PPOLearner:
    temperature = 1.0

    def __init__(self, recipe: Recipe, steps_done: int) -> None:
        self.emulators = Emulators(recipe.rom, COPIES, recipe.threads)
        self.model = PPO(
            "CnnPolicy",
            self.emulators,
            n_steps=ROLLOUT,
            batch_size=128,
            n_epochs=1,
            clip_range=0.2,
            ent_coef=0.01,
            policy_kwargs=policy_options(recipe.bfloat16),
            seed=recipe.seed + steps_done,
            device=recipe.device,
        )
        self.model.num_timesteps = steps_done
        self.model.lr_schedule = lambda _: LEARNING_RATE * recipe.share_left(self.steps_done)
        self.policy = self.model.policy

    @property
    def steps_done(self) -> int:
        return self.model.num_timesteps

    def learn(self, steps: int) -> None:
        self.model.learn(steps, reset_num_timesteps=False)
