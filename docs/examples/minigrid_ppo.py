"""MiniGrid as a Stable-Baselines3 agent sees it. Run this file to train one, as minigrid.zip."""

import gymnasium as gym
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env


def game():
    """The agent's own view, as a (56,56,3) picture. Moving obstacles give it many states."""
    env = gym.make("MiniGrid-Dynamic-Obstacles-Random-6x6-v0")
    return ImgObsWrapper(RGBImgPartialObsWrapper(env))


def learner():
    games = make_vec_env(game, n_envs=16, seed=0)
    return PPO("CnnPolicy", games, n_steps=64, batch_size=128, n_epochs=4, ent_coef=0.01, seed=0)


if __name__ == "__main__":
    learner().learn(60_000).save("minigrid.zip")
