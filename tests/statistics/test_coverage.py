"""Intervals and tests, on episodes drawn from the published records, whose means are the truth."""

from collections import defaultdict
from itertools import product

import numpy as np
import pandas as pd
import pytest

from bench.cli.launch import ROOT
from bench.statistics.confusion import estimate_fidelity
from bench.statistics.estimates import average_of_independent, estimate_mean

ACTIONS = {"mario": 7, "enduro": 9, "seaquest": 18, "mspacman": 9}
ROWS = ["visionmask.seed-42", "rise.seed-42", "greydanus.seed-any", "sarfa.seed-any"]
DRAWS = 100


def published(game, row):
    table = pd.read_csv(ROOT / f"results/standard/{game}/{row}.csv.gz")
    return table[["action", "predicted", "episode"]].dropna().to_numpy(int).T


def draw(episodes, states, random):
    """20 episodes with replacement, and the same share of the states of each."""
    members = [np.flatnonzero(episodes == each) for each in random.choice(np.unique(episodes), 20)]
    taken = [random.permutation(m)[: max(1, len(m) * states // 1000)] for m in members]
    return np.concatenate(taken), np.repeat(np.arange(20), list(map(len, taken)))


def coverage(game, states):
    """By metric, the share of the intervals that hold the truth, over the rows and the draws."""
    random, covered = np.random.RandomState(0), defaultdict(list)
    for row in ROWS:
        labels, predicted, episodes = published(game, row)
        truth = estimate_fidelity(labels, predicted, episodes, ACTIONS[game])
        for _ in range(DRAWS):
            drawn, groups = draw(episodes, states, random)
            found = estimate_fidelity(labels[drawn], predicted[drawn], groups, ACTIONS[game])
            for metric, estimate in found.items():
                low, high = estimate.interval()
                covered[metric].append(low <= truth[metric].mean <= high)
    return {metric: np.mean(hits) for metric, hits in covered.items()}


def false_positives(game, states):
    """By metric. Two rows swap their answers in half of the episodes, so neither is better."""
    random, rejected = np.random.RandomState(0), defaultdict(list)
    labels, first, episodes = published(game, "rise.seed-42")
    second = published(game, "sarfa.seed-any")[1]
    for _ in range(2 * DRAWS):
        drawn, groups = draw(episodes, states, random)
        swapped = (random.rand(20) < 0.5)[groups]
        answers = np.where(swapped, [first[drawn], second[drawn]], [second[drawn], first[drawn]])
        one, other = (estimate_fidelity(labels[drawn], a, groups, ACTIONS[game]) for a in answers)
        for metric in one:
            rejected[metric].append((one[metric] - other[metric]).p_value() < 0.05)
    return {metric: np.mean(hits) for metric, hits in rejected.items()}


@pytest.mark.parametrize(
    ("game", "states"), list(zip(ACTIONS, [200, 1000, 1000, 200], strict=True))
)
def test_every_fidelity_interval_covers_and_the_paired_test_keeps_its_level(game, states):
    assert min(coverage(game, states).values()) >= 0.9
    assert max(false_positives(game, states).values()) <= 0.085  # 5%, and the draws' own error.


def test_the_pooled_interval_covers_the_mean_of_unlike_games():
    random, covered = np.random.RandomState(0), []
    games = [(0.2, 1.0, 20), (3.0, 0.3, 20), (-1.0, 2.0, 30)]
    for _ in range(1000):
        estimates = []
        for mean, spread, episodes in games:
            groups = np.repeat(np.arange(episodes), random.randint(5, 15, episodes))
            noise = random.randn(episodes)[groups] + random.randn(len(groups))
            estimates.append(estimate_mean(mean + spread * noise, groups))
        low, high = average_of_independent(estimates).interval()
        covered.append(low < 2.2 / 3 < high)
    assert 0.93 < np.mean(covered) < 0.975


if __name__ == "__main__":
    for states, game in product([200, 1000], ACTIONS):
        print(states, game, coverage(game, states), max(false_positives(game, states).values()))
