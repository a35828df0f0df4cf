"""Intervals and paired tests come from a seeded bootstrap over episodes.

States of one episode are not independent, so whole episodes are resampled. With the usual 20 of
them, percentile intervals are too narrow. The bootstrap therefore gives the standard error, and
Student's t with one degree of freedom fewer than the episodes gives the interval and the p-value.
Resampling cannot show what the sample lacks, such as a rare failure: `Estimate.floor` does.
"""

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
from scipy.special import stdtr, stdtrit

RESAMPLES = 1000
MIN_EPISODES = 5
ALPHA = 0.05
ROUNDING = 1e-12
"""A difference below this is float error."""


@dataclass(frozen=True)
class Estimate:
    """An estimate holds a statistic on the data, and then on each resample of its episodes."""

    values: np.ndarray
    episodes: int
    floor: float = 0.0
    """This standard error is added in quadrature. See `share_floor`."""

    @property
    def mean(self) -> float:
        return float(self.values[0])

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Return the paired difference. Both estimates must come from the same states."""
        return Estimate(self.values - other.values, self.episodes, max(self.floor, other.floor))

    def interval(self) -> tuple[float, float]:
        """Return the 95% interval, or NaNs if there are too few episodes."""
        half_width = t_quantile(self.episodes) * self.error
        return self.mean - half_width, self.mean + half_width

    def p_value(self) -> float:
        """Return the two-sided p-value against zero, or NaN if there are too few episodes."""
        if abs(self.mean) < ROUNDING:
            return math.nan if math.isnan(self.error) else 1.0
        return float(2 * stdtr(self.episodes - 1, -abs(self.mean) / max(self.error, 1e-300)))

    @cached_property
    def error(self) -> float:
        """Return the standard error, or NaN if there are too few episodes."""
        if self.episodes < MIN_EPISODES:
            return math.nan
        variance = self.values[1:].var() * self.episodes / (self.episodes - 1)
        return math.sqrt(variance + self.floor**2)


@cache
def t_quantile(episodes: int, level: float = ALPHA) -> float:
    """Return how many standard errors a difference needs to be significant at a level."""
    return float(stdtrit(episodes - 1, 1 - level / 2))


@cache
def resamples(episodes: int) -> np.ndarray:
    """Return (1+R,E) counts of how often each episode is drawn. Row 0 is the data itself."""
    draws = np.random.RandomState(0).multinomial(episodes, [1 / episodes] * episodes, RESAMPLES)
    return np.vstack([np.ones(episodes), draws])


def share_floor(states: float) -> float:
    """Return the standard error that two contrary states would give a share.

    With it, no failure in n states leaves room for 3/n of them, as the rule of three says.
    """
    return math.sqrt(2) / states


def estimate_mean(
    values: np.ndarray, episodes: np.ndarray, limits: tuple[float, float] = (-math.inf, math.inf)
) -> Estimate:
    """Estimate the mean of (n,) values, given the episode of each.

    If most of the values lie on a limit, the mean is treated as a share and gets a floor.
    """
    groups = np.unique(episodes, return_inverse=True)[1]
    estimate = estimate_ratio(np.bincount(groups, values), np.bincount(groups))
    low, high = limits
    on_a_limit = (values == low) | (values == high)
    if math.isfinite(high - low) and on_a_limit.mean() > 0.5:
        return replace(estimate, floor=(high - low) * share_floor(len(values)))
    return estimate


def estimate_ratio(sums: np.ndarray, counts: np.ndarray) -> Estimate:
    """Estimate a mean from each episode's sum and number of states."""
    weights = resamples(len(counts))
    return Estimate(weights @ sums / (weights @ counts), len(counts))


def average(estimates: list[Estimate]) -> Estimate:
    """Average estimates that come from the same states."""
    return Estimate(
        values=np.mean([each.values for each in estimates], axis=0),
        episodes=min(each.episodes for each in estimates),
        floor=float(np.mean([each.floor for each in estimates])),
    )


def average_of_independent(estimates: list[Estimate]) -> Estimate:
    """Average estimates from different envs, with the degrees of freedom of the smallest.

    Every env is resampled from one seed, so each one's resamples are shifted to unpair them.
    """
    unpaired = [
        replace(each, values=np.append(each.mean, np.roll(each.values[1:], shift)))
        for shift, each in enumerate(estimates)
    ]
    floor = math.hypot(*(each.floor for each in estimates)) / len(estimates)
    return replace(average(unpaired), floor=floor)


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjust p-values by Holm's step-down method. NaNs stay NaN, and do not count as tests."""
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    adjusted = np.full(len(p_values), math.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)
