"""Rules: which marks make each twin take the two planted actions, t1 and t2."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from bench.truth.marks import Canvas, Mark
from explainers.maps import frame_count

TWINS = (0, 1)
"""Twin A and twin B."""
STRENGTH = 0.9
"""The share of the probability that a rule takes over when it fires."""


@dataclass(frozen=True)
class Rule:
    """Twin A heeds the first half of `marks`, and twin B the second."""

    name: str
    marks: tuple[Mark, ...]
    needs_all: bool = False
    """It takes all of a twin's marks to call for t1, and not just any one."""
    rival: bool = False
    """The other twin's marks call for t2, and both actions are explained."""
    weight: int = 1
    """How often it is drawn in training."""
    same_place: bool = False
    """All of its marks lie on one spot, in different frames."""

    @property
    def questions(self) -> range:
        """What explainers are asked about: 0 for t1, and 1 for t2."""
        return range(2 if self.rival else 1)

    def causes(self, twin: int, question: int) -> np.ndarray:
        """Say which of the n marks call for the action. The others are its decoys."""
        first_half = np.arange(len(self.marks)) < len(self.marks) // 2
        return first_half if twin == question else ~first_half

    def calls(self, twin: int, present: np.ndarray) -> np.ndarray:
        """Say how the marks that are `present` divide between t1 and t2. Neither gives zeros."""
        fired = np.zeros(2)
        for question in self.questions:
            seen = present[self.causes(twin, question)]
            fired[question] = seen.all() if self.needs_all else seen.any()
        return fired / max(1, fired.sum())

    def obstacle(self, canvas: Canvas) -> str:
        """Say why the rule does not suit a game, or "" if it does."""
        if canvas.capacity < len(self.marks):
            size = f"{len(canvas.rows)}×{len(canvas.columns)}"
            return f"a play area of {size} pixels is too small for {len(self.marks)} marks"
        if any(mark.frames != "all" for mark in self.marks):
            if canvas.shape[0] == 3 and not canvas.channels_per_frame:
                return "three channels are taken for one colour frame"
            if frame_count(canvas.shape[0], canvas) == 1:
                return "the agent sees one frame"
        return ""


RULES = (
    Rule("one", (Mark("a"), Mark("b"))),
    Rule("both", (Mark("c"), Mark("d"), Mark("e"), Mark("f")), needs_all=True, weight=3),
    Rule("either", (Mark("a"), Mark("a"), Mark("b"), Mark("b"))),
    Rule("rival", (Mark("g"), Mark("h")), rival=True, weight=2),
    Rule("frame", (Mark("i", "oldest"), Mark("i", "newest"))),
)
"""The rules that twins are taught, and that `pointing` is the mean over."""
WHEN = replace(RULES[-1], name="when", same_place=True)
"""Twins that obey `frame` obey this too. Only a map for each frame can tell its marks apart."""
PLANTED_RULES = {rule.name: rule for rule in (*RULES, WHEN)}


def rarest_actions(probabilities: np.ndarray, masked: np.ndarray | None = None) -> np.ndarray:
    """Return t1 and t2, the two actions with the lowest mean of (n,K) probabilities.

    An action that the agent has `masked` in any state cannot be taught, and is left out.
    """
    order = np.argsort(probabilities.mean(0), kind="stable")
    return order[:2] if masked is None else order[~masked[order]][:2]


def targets(own: np.ndarray, calls: np.ndarray, actions: Sequence[int] | np.ndarray) -> np.ndarray:
    """Return the (n,K) answers of an ideal twin, given its (n,2) calls for the two `actions`.

    `own` holds the agent's probabilities without any mark, so a decoy should change nothing.
    """
    wanted = own * (1 - STRENGTH * calls.sum(1, keepdims=True))
    wanted[:, actions] += STRENGTH * calls
    return wanted


def mark_at_random(
    states: np.ndarray, canvas: Canvas, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Give each of n states one rule that suits the game, and each of its marks half the time.

    Returns the marked states, and the (2,n,2) calls of each twin.
    """
    rules = [rule for rule in RULES if not rule.obstacle(canvas) for _ in range(rule.weight)]
    marked, calls = np.empty_like(states), np.empty((len(TWINS), len(states), 2))
    for index, state in enumerate(states):
        rule = rules[random.randint(len(rules))]
        present = random.rand(len(rule.marks)) < 0.5
        places = canvas.scatter(present.sum(), random)
        marked[index] = canvas.paint(state, zip(compress(rule.marks, present), places, strict=True))
        calls[:, index] = [rule.calls(twin, present) for twin in TWINS]
    return marked, calls
