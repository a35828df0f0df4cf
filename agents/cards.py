"""The card beside a trained agent: how it was made, and how well it plays."""

from collections.abc import Callable

import numpy as np
from joblib import Parallel, delayed, parallel_config
from pydantic import BaseModel
from torch import nn

from agents.games import Game
from agents.play import action_probabilities, at_random, play, sampling
from agents.policies.sources import HUB

FIRST_SEED = 900_000
"""The cards' games start far from the seeds of training and of the test sets."""
LOOK_EVERY = 10


class Card(BaseModel):
    """Records how an agent was trained, and its scores over whole games of sampled actions."""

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
    """Greedy actions and top probabilities are taken on every tenth state of those games."""


def make_card(
    game: Game,
    policy: nn.Module,
    commands: list[str],
    steps: int,
    seed: int,
    games: int,
    jobs: int = 1,
    played: Callable[[], None] = lambda: None,
) -> Card:
    """Play `games` whole games and return the agent's card. `played` is called after each."""
    with game.make() as env:
        names = game.action_names(env)
    seeds = range(FIRST_SEED, FIRST_SEED + games)
    scores, random_scores, probabilities = [], [], []
    with parallel_config("loky", n_jobs=min(jobs, games), inner_max_num_threads=1):
        plays = (delayed(_play_both)(game, policy, len(names), each) for each in seeds)
        for score, random_score, seen in Parallel(return_as="generator")(plays):
            scores.append(score)
            random_scores.append(random_score)
            probabilities += seen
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


def _play_both(
    game: Game, policy: nn.Module, actions: int, seed: int
) -> tuple[float, float, list[np.ndarray]]:
    """Return the agent's score, a random player's, and the agent's probabilities on the way."""
    score = 0.0
    probabilities = []
    for index, step in enumerate(play(game, sampling(policy, seed), seed)):
        score += step.reward
        if index % LOOK_EVERY == 0:
            probabilities.append(action_probabilities(policy, step.state))
    random_score = sum(step.reward for step in play(game, at_random(actions, seed), seed))
    return score, random_score, probabilities
