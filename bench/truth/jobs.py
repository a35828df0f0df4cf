"""The jobs that give an agent its twins, and that certify marked states."""

import time
import zlib
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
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
from bench.truth.rules import PLANTED_RULES, RULES, TWINS, WHEN, Rule
from bench.truth.twins import make_twin, probabilities

SHIPPED = Path(__file__).with_name("shipped")
NEAR_TIE = 1e-3
"""Within this of the tolerance, another CPU might judge a state otherwise."""
FORECAST_STEPS = 20
WEIGHT = "difference/"


class ShippedCard(BaseModel):
    """`GAME.json`, beside the twins `GAME-a.npz` and `GAME-b.npz`."""

    agent: str
    steps: int
    testset: str
    certified: list[int]
    """Places in that test set. Each is also the seed of its state's marks."""
    certified_when: list[int] = []
    """The same under the rule `when`, which shares its states with `frame`."""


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
    device: str = "cpu"

    @property
    def needs(self) -> list[Job]:
        return [self.data.background.train]

    @property
    def size(self) -> int:
        return self.steps

    def identity(self) -> Any:
        return self.data.agent.cache_identity, self.twin, self.steps, torch.device(self.device).type

    def compute(self, cache: Cache) -> Arrays:
        return self._train(cache.read(self.needs[0])["states"], self.steps, cache)

    def forecast(self, cache: Cache) -> float:
        states = self.data.states(cache)["states"][: training.BATCH]
        self._train(states, 1, cache)  # A warm-up.
        start = time.perf_counter()
        self._train(states, FORECAST_STEPS, cache)
        return (time.perf_counter() - start) * self.steps / FORECAST_STEPS

    def _train(self, states: np.ndarray, steps: int, cache: Cache) -> Arrays:
        canvas = Canvas.of(self.data.agent.game, states.shape[1:])
        if all(obstacle(rule, self.data, canvas) for rule in RULES):
            return {}
        report = partial(self.report, cache)
        difference, actions = training.train_twin(
            self.data.bound_to(), states, canvas, self.twin, steps, self.device, report
        )
        return twin_arrays(difference, actions, states) if difference else {}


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


def obstacle(rule: Rule, data: Dataset, canvas: Canvas) -> str:
    if data.trace.value:
        return "the value is explained, and twins are taught actions"
    return training.obstacle(data.agent.policy()) or rule.obstacle(canvas)


@dataclass(frozen=True)
class Twins(Job):
    """This certifies the scored split, and gives access to the twins and to their marked states.

    Its arrays say for each rule and state whether the state was `tried` and whether it `passed`.
    """

    stage = "fit"
    data: Dataset
    steps: int | None = None
    device: str = "cpu"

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
        return [TrainTwin(self.data, twin, steps, self.device) for twin in TWINS]

    @property
    def needs(self) -> list[Job]:
        return [*self.sources, self.data.scored]

    def identity(self) -> Any:
        return self.data.agent.cache_identity, self.card and self.card.model_dump()

    def compute(self, cache: Cache) -> Arrays:
        states = self.data.states(cache)["states"]
        trained = cache.read(self.sources[0])
        canvas = self.canvas(cache)
        obstacles = [obstacle(rule, self.data, canvas) for rule in PLANTED_RULES.values()]
        errors = np.full((len(PLANTED_RULES), len(states)), np.nan)
        if not trained:
            masked = "the agent masks all but one of its actions somewhere"
            reasons = np.array([reason or masked for reason in obstacles])
            return {"obstacles": reasons, "tried": ~np.isnan(errors), "passed": ~np.isnan(errors)}

        twins = {twin: self.policy(twin, cache) for twin in TWINS}
        own = probabilities(self.data.bound_to(), states)
        is_new = ~np.isin(checksums(states), trained["seen"])
        for line, rule in enumerate(PLANTED_RULES.values()):
            if obstacles[line]:
                continue
            for number in candidates(rule, len(states)):
                if is_new[number]:
                    marked = MarkedState(states[number], rule, canvas, number)
                    errors[line, number] = worst_error(
                        marked, twins, own[number], trained["actions"]
                    )
        clean = np.stack([probabilities(twin, states) for twin in twins.values()])
        return {
            "obstacles": np.array(obstacles),
            "tried": ~np.isnan(errors),
            "passed": self._passed(errors),
            "drift": np.abs(clean - own).sum(2).mean() / 2,
            "agreement": (clean.argmax(2) == own.argmax(1)).mean(),
        }

    def _passed(self, errors: np.ndarray) -> np.ndarray:
        """Judge the errors. On the published test set, the shipped lists settle near ties."""
        passed = errors <= TOLERANCE
        card = self.card
        if card and (card.testset, "test") == (self.data.trace.digest, self.data.split):
            for line, number in np.argwhere(np.abs(errors - TOLERANCE) < NEAR_TIE):
                listed = card.certified_when if line == _line(WHEN) else card.certified
                passed[line, number] = number in listed
        return passed

    def policy(self, twin: int, cache: Cache) -> nn.Module:
        """Return a twin as a new module, on the CPU."""
        arrays = cache.read(self.sources[twin])
        parts = {n.removeprefix(WEIGHT): a for n, a in arrays.items() if n.startswith(WEIGHT)}
        return make_twin(self.data.bound_to(), parts)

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
        return float(found["passed"][_line(rule)].sum() / max(found["tried"][_line(rule)].sum(), 1))

    def reason_to_skip(self, rule: Rule, cache: Cache) -> str:
        if reason := str(cache.read(self)["obstacles"][_line(rule)]):
            return reason
        if (share := self.share(rule, cache)) < LEAST_SHARE:
            return f"the twins obey it on only {share:.0%} of states; raise truth.steps"
        return ""

    def certified(self, rule: Rule, cache: Cache) -> list[MarkedState]:
        """Return a rule's certified states in the split's order. A skipped rule has none."""
        if self.reason_to_skip(rule, cache):
            return []
        states = self.data.states(cache)["states"]
        numbers = np.flatnonzero(cache.read(self)["passed"][_line(rule)]).tolist()
        canvas = self.canvas(cache)
        return [MarkedState(states[number], rule, canvas, number) for number in numbers]


def _line(rule: Rule) -> int:
    """Return a rule's line in the arrays of `Twins`."""
    return list(PLANTED_RULES).index(rule.name)
