"""A user's explainer, game and agent, as they were when `results/` was written."""

import agents
from agents.games.toy import Lamps
from explainers import Explainer


class Mine(Explainer):
    def explain(self, state, action):
        return state


def game():
    return Lamps()


def agent():
    return agents.load_agent("toy")
