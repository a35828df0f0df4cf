"""Marked states, the check that both twins obey a rule on one, and how a map of one is scored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress, product

import numpy as np
from torch import nn

from bench.truth.marks import Canvas, Mark, Place
from bench.truth.rules import RULES, WHEN, Rule, targets
from bench.truth.twins import probabilities

TOLERANCE = 0.2
"""How far the probabilities of t1 and t2 may be from their targets."""
TAKEN_ANYWAY = 0.5
"""Where the agent gives t1 this much without any mark, no mark can be called its cause. Below
it, the targets with and without the cause are over 2·TOLERANCE apart, so that two equal
networks cannot both pass."""
LEAST_SHARE = 0.25
"""A rule is skipped if fewer of its states pass."""


@dataclass(frozen=True, eq=False)
class MarkedState:
    """A uint8 (C,H,W) state under one rule. The seed says where the marks go."""

    clean: np.ndarray
    rule: Rule
    canvas: Canvas
    seed: int

    @cached_property
    def places(self) -> list[Place]:
        random = np.random.RandomState(self.seed)
        if self.rule.same_place:
            return self.canvas.scatter(1, random) * len(self.rule.marks)
        return self.canvas.scatter(len(self.rule.marks), random)

    @cached_property
    def state(self) -> np.ndarray:
        """The state with all of the rule's marks, as explainers get it."""
        return self.showing(np.ones(len(self.rule.marks), bool))

    @property
    def picture(self) -> np.ndarray:
        """(H,W): the newest frame, with the marks of every frame on it."""
        marks = (Mark(mark.name) for mark in self.rule.marks)
        return self.canvas.paint(self.clean, zip(marks, self.places, strict=True))[-1]

    def showing(self, present: np.ndarray) -> np.ndarray:
        marks = zip(self.rule.marks, self.places, strict=True)
        return self.canvas.paint(self.clean, compress(marks, present))

    def regions(self, twin: int, question: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (m,H,W) pixels of each true mark, and those of each decoy."""
        regions, causes = self.canvas.regions(self.places), self.rule.causes(twin, question)
        return regions[causes], regions[~causes]


def candidates(rule: Rule, size: int) -> range:
    """Return the rule's own fifth of a split. A state's number is also its seed.

    A split rotates through its episodes, so a run of states covers them all, where every fifth
    state would not.
    """
    place = len(RULES) - 1 if rule == WHEN else RULES.index(rule)
    return range(size * place // len(RULES), size * (place + 1) // len(RULES))


def worst_error(
    marked: MarkedState, twins: Mapping[int, nn.Module], own: np.ndarray, actions: np.ndarray
) -> float:
    """Return how far either twin is from its targets for the `actions`, on any subset of marks.

    `own` holds the agent's (K,) probabilities on the clean state. A state is certified if this
    is within TOLERANCE.
    """
    if own[actions[0]] >= TAKEN_ANYWAY:
        return 1.0
    subsets = np.array(list(product((False, True), repeat=len(marked.rule.marks))))
    states = np.stack([marked.showing(present) for present in subsets])
    errors = []
    for twin, policy in twins.items():
        calls = np.stack([marked.rule.calls(twin, present) for present in subsets])
        errors.append(probabilities(policy, states) - targets(own[None], calls, actions))
    return float(np.abs(np.stack(errors)[..., actions]).max())


def pointing(rank: np.ndarray, truth: np.ndarray, decoys: np.ndarray) -> float:
    """Return the share of the pairs of a true mark and a decoy where the true one comes first.

    `truth` and `decoys` hold an (H,W) region for each mark.
    """
    true_reached = np.array([rank[region].min() for region in truth])
    decoy_reached = np.array([rank[region].min() for region in decoys])
    return float((true_reached[:, None] < decoy_reached).mean())


def localization(rank: np.ndarray, live: np.ndarray, truth: np.ndarray) -> float:
    """Return the share of the top k live pixels inside true marks, which hold k of them all."""
    inside = truth.max(0)[live]
    if not inside.any():
        return math.nan
    return float(inside[np.argsort(rank[live])[: inside.sum()]].mean())
