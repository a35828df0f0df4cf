"""Intervals and paired tests from a seeded bootstrap over episodes.

States of one episode are not independent, so whole episodes are resampled. With the usual 20 of
them, percentile intervals are too narrow. The bootstrap therefore gives the standard error, and
Student's t with one degree of freedom fewer than the episodes gives the interval and the p-value.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import stdtr, stdtrit

RESAMPLES = 1000
MIN_EPISODES = 5
ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """A statistic on the data, then on each resample of its episodes."""

    values: np.ndarray
    episodes: int

    @property
    def mean(self) -> float:
        return float(self.values[0])

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The paired difference. Both must come from the same states."""
        return Estimate(self.values - other.values, self.episodes)

    def interval(self) -> tuple[float, float]:
        """95%, or NaNs with too few episodes."""
        reach = stdtrit(self.episodes - 1, 1 - ALPHA / 2) * self._error()
        return self.mean - reach, self.mean + reach

    def p_value(self) -> float:
        """Two-sided, against a true value of zero; NaN with too few episodes."""
        return float(2 * stdtr(self.episodes - 1, -abs(self.mean) / (self._error() + 1e-12)))

    def _error(self) -> float:
        if self.episodes < MIN_EPISODES:
            return math.nan
        return float(self.values[1:].std() * math.sqrt(self.episodes / (self.episodes - 1)))


@cache
def resamples(episodes: int) -> np.ndarray:
    """(1+R,E): how often each episode is drawn. The first row is the data itself."""
    draws = np.random.RandomState(0).multinomial(episodes, [1 / episodes] * episodes, RESAMPLES)
    return np.vstack([np.ones(episodes), draws])


def estimate_mean(values: np.ndarray, episodes: np.ndarray) -> Estimate:
    """The mean of (n,) values, given each one's episode."""
    groups = np.unique(episodes, return_inverse=True)[1]
    return estimate_ratio(np.bincount(groups, values), np.bincount(groups))


def estimate_ratio(sums: np.ndarray, counts: np.ndarray) -> Estimate:
    """The same, from each episode's sum and number of states."""
    weights = resamples(len(counts))
    return Estimate(weights @ sums / (weights @ counts), len(counts))


def average(estimates: Iterable[Estimate]) -> Estimate:
    """Of estimates from the same states."""
    listed = list(estimates)
    return Estimate(np.mean([e.values for e in listed], axis=0), min(e.episodes for e in listed))


def average_of_independent(estimates: list[Estimate]) -> Estimate:
    """Of estimates from different games, with the degrees of freedom of the smallest.

    Every game is resampled from one seed, so each one's resamples are shifted to unpair them.
    """
    return average(
        Estimate(np.append(e.mean, np.roll(e.values[1:], shift)), e.episodes)
        for shift, e in enumerate(estimates)
    )


def holm(p_values: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment. NaNs stay NaN, and do not count as tests."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), math.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
