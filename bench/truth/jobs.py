"""The jobs that give an agent its twins, and that certify marked states."""

import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import BaseModel
from torch import nn

from bench.datasets.dataset import Dataset
from bench.files import Arrays, from_npz
from bench.identity import content_digest, digest
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.truth import training
from bench.truth.certificate import LEAST_SHARE, TOLERANCE, MarkedState, candidates, worst_error
from bench.truth.marks import Canvas
from bench.truth.rules import RULES, TWINS, Rule
from bench.truth.twins import make_twin, probabilities

SHIPPED = Path(__file__).with_name("shipped")
NEAR_TIE = 1e-3
"""Within this of the tolerance, another CPU might judge a state otherwise."""
WEIGHT = "difference/"


class ShippedCard(BaseModel):
    """`GAME.json`, beside the twins `GAME-a.npz` and `GAME-b.npz`."""

    agent: str
    steps: int
    testset: str
    certified: list[int]
    """Places in that test set. Each is also the seed of its state's marks."""


def shipped_file(game: str, twin: int) -> Path:
    return SHIPPED / f"{game}-{'ab'[twin]}.npz"


@dataclass(frozen=True)
class TrainTwin(Job):
    """The planted `actions`, the `difference/NAME`, and a checksum of each state `seen`."""

    stage = "fit"
    repeatable = False
    data: Dataset
    twin: int
    steps: int

    @property
    def needs(self) -> list[Job]:
        return [self.data.background.train]

    @property
    def size(self) -> int:
        return self.steps

    def identity(self) -> Any:
        return self.data.agent.cache_identity, self.twin, self.steps

    def compute(self, cache: Cache) -> Arrays:
        agent, states = self.data.agent.policy(), cache.read(self.needs[0])["states"]
        canvas = Canvas.of(self.data.agent.game, states.shape[1:])
        if all(obstacle(rule, agent, canvas) for rule in RULES):
            return {}
        difference, actions = training.train_twin(agent, states, canvas, self.twin, self.steps)
        return twin_arrays(difference, actions, states)


@dataclass(frozen=True)
class LoadTwin(Job):
    """The same arrays, from a shipped file."""

    stage = "collect"
    path: Path

    def identity(self) -> Any:
        return content_digest(self.path)

    def compute(self, cache: Cache) -> Arrays:
        return from_npz(self.path.read_bytes())


def twin_arrays(difference: Arrays, actions: np.ndarray, states: np.ndarray) -> Arrays:
    weights = {WEIGHT + name: part for name, part in difference.items()}
    return weights | {"actions": actions, "seen": np.unique(checksums(states))}


def checksums(states: np.ndarray) -> np.ndarray:
    return np.array([zlib.crc32(state.tobytes()) for state in states], np.uint32)


def obstacle(rule: Rule, agent: nn.Module, canvas: Canvas) -> str:
    return training.obstacle(agent) or rule.obstacle(canvas)


@dataclass(frozen=True)
class Twins(Job):
    """This certifies the scored split, and gives access to the twins and to their marked states.

    Its arrays say for each state whether it was `tried` and whether it `passed`.
    """

    stage = "fit"
    data: Dataset
    steps: int | None = None

    @cached_property
    def card(self) -> ShippedCard | None:
        """The card of this agent's twins, if ones of this length are shipped."""
        path = SHIPPED / f"{self.data.agent.game.name}.json"
        if not path.exists():
            return None
        card = ShippedCard.model_validate_json(path.read_bytes())
        fits = card.agent == self.data.agent.digest and self.steps in (None, card.steps)
        return card if fits else None

    @cached_property
    def sources(self) -> list[Job]:
        """The job behind each twin."""
        if self.card:
            return [LoadTwin(shipped_file(self.data.agent.game.name, twin)) for twin in TWINS]
        steps = training.STEPS if self.steps is None else self.steps
        return [TrainTwin(self.data, twin, steps) for twin in TWINS]

    @property
    def needs(self) -> list[Job]:
        return [*self.sources, self.data.scored]

    def identity(self) -> Any:
        return self.data.agent.cache_identity, self.card and self.card.model_dump()

    def compute(self, cache: Cache) -> Arrays:
        states = self.data.states(cache)["states"]
        trained = cache.read(self.sources[0])
        agent = self.data.agent.policy()
        canvas = self.canvas(cache)
        obstacles = np.array([obstacle(rule, agent, canvas) for rule in RULES])
        if not trained:
            nothing = np.zeros(len(states), bool)
            return {"obstacles": obstacles, "tried": nothing, "passed": nothing}

        twins = [self.policy(twin, cache) for twin in TWINS]
        own = probabilities(agent, states)
        is_new = ~np.isin(checksums(states), trained["seen"])
        errors = np.full(len(states), np.nan)
        for rule in RULES:
            if rule.obstacle(canvas):
                continue
            for number in candidates(rule, len(states)):
                if is_new[number]:
                    marked = MarkedState(states[number], rule, canvas, number)
                    errors[number] = worst_error(marked, twins, own[number], trained["actions"])
        clean = np.stack([probabilities(twin, states) for twin in twins])
        return {
            "obstacles": obstacles,
            "tried": ~np.isnan(errors),
            "passed": self._passed(errors),
            "drift": np.abs(clean - own).sum(2).mean() / 2,
            "agreement": (clean.argmax(2) == own.argmax(1)).mean(),
        }

    def _passed(self, errors: np.ndarray) -> np.ndarray:
        """On the published test set, the shipped list settles near ties."""
        passed, card = errors <= TOLERANCE, self.card
        if card and (card.testset, "test") == (self.data.trace.digest, self.data.split):
            close = np.flatnonzero(np.abs(errors - TOLERANCE) < NEAR_TIE)
            passed[close] = np.isin(close, card.certified)
        return passed

    def policy(self, twin: int, cache: Cache) -> nn.Module:
        """Return a twin as a new module, on the CPU."""
        arrays = cache.read(self.sources[twin])
        parts = {n.removeprefix(WEIGHT): a for n, a in arrays.items() if n.startswith(WEIGHT)}
        return make_twin(self.data.agent.policy(), parts)

    def actions(self, cache: Cache) -> np.ndarray:
        """Return t1 and t2."""
        return cache.read(self.sources[0])["actions"]

    def weights_digest(self, cache: Cache) -> str:
        return digest(*(array for job in self.sources for array in cache.read(job).values()))

    def canvas(self, cache: Cache) -> Canvas:
        return Canvas.of(self.data.agent.game, self.data.states(cache)["states"].shape[1:])

    def share(self, rule: Rule, cache: Cache) -> float:
        """Return the share of the rule's states that passed, of those that were tried."""
        found = cache.read(self)
        numbers = candidates(rule, len(found["tried"]))
        return float(found["passed"][numbers].sum() / max(found["tried"][numbers].sum(), 1))

    def reason_to_skip(self, rule: Rule, cache: Cache) -> str:
        if reason := str(cache.read(self)["obstacles"][RULES.index(rule)]):
            return reason
        if (share := self.share(rule, cache)) < LEAST_SHARE:
            return f"the twins obey it on only {share:.0%} of states; raise truth.steps"
        return ""

    def certified(self, rule: Rule, cache: Cache) -> list[MarkedState]:
        """Return a rule's certified states in the split's order. A skipped rule has none."""
        if self.reason_to_skip(rule, cache):
            return []
        states, passed = self.data.states(cache)["states"], cache.read(self)["passed"]
        numbers = [number for number in candidates(rule, len(states)) if passed[number]]
        canvas = self.canvas(cache)
        return [MarkedState(states[number], rule, canvas, number) for number in numbers]
