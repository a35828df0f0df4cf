"""A user's own explainer, metric, agent and game, as they were when 0f73fc5 scored them."""

import torch

import agents
from agents.games.toy import Lamps
from bench.metrics import Metric
from explainers import Explainer


class Mine(Explainer):
    def explain(self, state, action):
        return state + 0.3 * torch.rand(state.shape)


class Area(Metric):
    columns = {"area": "lower"}  # noqa: RUF012

    def measure(self, case):
        return {"area": case.mask.mean()}


def game():
    return Lamps()


def agent():
    return agents.load_agent("toy")
