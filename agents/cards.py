"""The card beside a trained agent: how it was made, and how well it plays."""

from collections.abc import Callable

import numpy as np
from pydantic import BaseModel
from torch import nn

from agents.games import Game
from agents.play import action_probabilities, at_random, play, sampling
from agents.policies.sources import HUB

FIRST_SEED = 900_000
"""Far from the seeds of training and of the test sets."""
LOOK_EVERY = 10


class Card(BaseModel):
    """Scores are over whole games, with actions sampled from the policy."""

    game: str
    commands: list[str]
    steps: int
    seed: int
    games: int
    score: float
    score_std: float
    random_score: float
    hub_score: float | None
    mean_top_probability: float
    action_counts: dict[str, int]
    """Greedy actions, on every tenth state of those games; the top probability likewise."""


def make_card(
    game: Game,
    policy: nn.Module,
    commands: list[str],
    steps: int,
    seed: int,
    games: int,
    played: Callable[[], None] = lambda: None,
) -> Card:
    with game.make() as env:
        names = game.action_names(env)
    scores, random_scores, probabilities = [], [], []
    for game_seed in range(FIRST_SEED, FIRST_SEED + games):
        score = 0.0
        for index, step in enumerate(play(game, sampling(policy, game_seed), game_seed)):
            score += step.reward
            if index % LOOK_EVERY == 0:
                probabilities.append(action_probabilities(policy, step.state))
        scores.append(score)
        steps_at_random = play(game, at_random(len(names), game_seed), game_seed)
        random_scores.append(sum(step.reward for step in steps_at_random))
        played()
    counts = np.bincount(np.argmax(probabilities, axis=1), minlength=len(names))
    return Card(
        game=game.name,
        commands=commands,
        steps=steps,
        seed=seed,
        games=games,
        score=round(float(np.mean(scores)), 1),
        score_std=round(float(np.std(scores)), 1),
        random_score=round(float(np.mean(random_scores)), 1),
        hub_score=HUB[game.name].score if game.name in HUB else None,
        mean_top_probability=round(float(np.max(probabilities, axis=1).mean()), 3),
        action_counts=dict(zip(names, counts.tolist(), strict=True)),
    )
