"""Xingyu Bian's DQN (github.com/therealcyberlord/DQN-PacMan), and MsPacman as it sees it."""

import os
from pathlib import Path

import gymnasium as gym
import torch
from gymnasium.wrappers import AtariPreprocessing, ReshapeObservation, TransformAction
from torch import nn

CHECKPOINT = "mspacman-dqn/mspacmanNet-episode-1200.chkpt"


def game():
    """One 84×84 frame, channels first, and the first five of the nine actions."""
    env = AtariPreprocessing(gym.make("ale_py:MsPacmanNoFrameskip-v4"))
    env = ReshapeObservation(env, (1, 84, 84))
    return TransformAction(env, int, gym.spaces.Discrete(5))


class Dqn(nn.Module):
    outputs_q_values = True  # So the benchmark plays it ε-greedily, and does not sample a softmax.

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(1, 16, 5, stride=2), nn.BatchNorm2d(16)
        self.conv2, self.bn2 = nn.Conv2d(16, 32, 5, stride=2), nn.BatchNorm2d(32)
        self.conv3, self.bn3 = nn.Conv2d(32, 64, 5, stride=2), nn.BatchNorm2d(64)
        self.fc1 = nn.Linear(3136, 5)

    def forward(self, x):
        for conv, norm in (self.conv1, self.bn1), (self.conv2, self.bn2), (self.conv3, self.bn3):
            x = norm(conv(x)).relu()
        return self.fc1(x.flatten(1))


def agent():
    path = Path(os.environ.get("BENCH_WEIGHTS", "."), CHECKPOINT)
    network = Dqn()
    network.load_state_dict(torch.load(path, "cpu", weights_only=True)["policy_state_dict"])
    return network
