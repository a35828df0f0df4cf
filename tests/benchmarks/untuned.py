"""Agents that nothing in the project was tuned to, each with a game made from Seaquest.

Their weights are random, which changes no pass's cost. If the variable TALLY names a file, each
pass adds a line to it, and so does each call of the game, with its CPU seconds.
"""

import os
import time
from pathlib import Path

import ale_py
import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces, wrappers
from torch import nn

ACTIONS = 18
GAMES = {"impala": "grey", "recurrent": "grey", "with_vector": "with_ram", "colour": "large"}
"""Each agent's game."""


def tally(kind, amount):
    if path := os.environ.get("TALLY"):
        with Path(path).open("a") as file:
            print(kind, amount, file=file)


def tally_pass(frames):
    kind = "gradient" if frames.requires_grad else "pass"
    tally(kind if len(frames) > 1 else f"lone_{kind}", len(frames))


def timed(function, *arguments, **keywords):
    start = time.process_time()
    result = function(*arguments, **keywords)
    tally("game", time.process_time() - start)
    return result


class Timed(gym.Wrapper):
    def step(self, action):
        return timed(self.env.step, action)

    def reset(self, **keywords):
        return timed(self.env.reset, **keywords)


def seaquest(kind):
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return timed(gym.make, "ALE/Seaquest-v5", obs_type=kind, repeat_action_probability=0)


def grey():
    small = wrappers.ResizeObservation(seaquest("grayscale"), (84, 84))
    return Timed(wrappers.FrameStackObservation(small, 4))


def large():
    return Timed(wrappers.ResizeObservation(seaquest("rgb"), (224, 224)))


def with_ram():
    game = grey()
    space = spaces.Dict(frames=game.observation_space, ram=spaces.Box(0, 1, (128,)))

    def observe(frames):
        return {"frames": frames, "ram": game.unwrapped.ale.getRAM().astype(np.float32) / 255}

    return wrappers.TransformObservation(game, observe, space)


def nature(channels, side):
    layers = nn.Sequential()
    for inputs, outputs, size, stride in [(channels, 32, 8, 4), (32, 64, 4, 2), (64, 64, 3, 1)]:
        layers.extend([nn.Conv2d(inputs, outputs, size, stride), nn.ReLU()])
        side = (side - size) // stride + 1
    return layers.extend([nn.Flatten(), nn.Linear(64 * side**2, 512), nn.ReLU()])


class Residual(nn.Sequential):
    def __init__(self, width):
        convolutions = [nn.Conv2d(width, width, 3, padding=1) for _ in range(2)]
        super().__init__(nn.ReLU(), convolutions[0], nn.ReLU(), convolutions[1])

    def forward(self, features):
        return features + super().forward(features)


class Plain(nn.Module):
    def __init__(self, body, features):
        super().__init__()
        self.body = body
        self.head = nn.Linear(features, ACTIONS)

    def forward(self, frames):
        tally_pass(frames)
        return self.head(self.body(frames))


class Recurrent(Plain):
    is_recurrent = True

    def __init__(self):
        super().__init__(nature(4, 84), 256)
        self.cell = nn.LSTMCell(512, 256)

    def forward(self, frames, memory):
        tally_pass(frames)
        memory = self.cell(self.body(frames), memory)
        return self.head(memory[0]), memory


class WithVector(Plain):
    def forward(self, frames, others):
        tally_pass(frames)
        return self.head(torch.cat([self.body(frames), others["ram"]], dim=1))


def impala():
    torch.manual_seed(0)
    body = nn.Sequential()
    for inputs, width in [(4, 16), (16, 32), (32, 32)]:
        body.extend([nn.Conv2d(inputs, width, 3, padding=1), nn.MaxPool2d(3, 2, padding=1)])
        body.extend([Residual(width), Residual(width)])
    body.extend([nn.ReLU(), nn.Flatten(), nn.Linear(32 * 11 * 11, 256), nn.ReLU()])
    return Plain(body, 256)


def recurrent():
    torch.manual_seed(0)
    return Recurrent()


def with_vector():
    torch.manual_seed(0)
    return WithVector(nature(4, 84), 512 + 128)


def colour():
    torch.manual_seed(0)
    return Plain(nature(3, 224), 512)
