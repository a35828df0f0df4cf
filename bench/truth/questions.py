"""The questions of both tests of truth, and the job that finds the real ones."""

import copy
import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from agents.policies.names import Agent
from agents.references import Reference, to_float
from bench.datasets.dataset import DataJob, Dataset
from bench.datasets.preparing import prepared
from bench.errors import InputError, unknown
from bench.files import Arrays
from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.settings import MAX_STATES, ScoredSplit, Settings, grouped, resolve_settings
from bench.statistics.estimates import MIN_EPISODES
from bench.truth.jobs import SHIPPED, Twins
from bench.truth.marks import squares
from bench.truth.real import REAL_RULES, certify, output_orders, reordered, window_side
from bench.truth.rules import PLANTED_RULES, TWINS, Rule

SHIPPED_QUESTIONS = SHIPPED / "real.json"


@dataclass(frozen=True, eq=False)
class Question:
    """A state and an action to explain, with the pixels that are known to be its cause."""

    rule: str
    index: int
    """Its place among the rule's questions, from 0."""
    number: int
    """Its state's place in the split."""
    pixels: np.ndarray = field(repr=False)
    """The state, as (C,H,W) uint8."""
    action: int
    """The output of `policy` to explain."""
    agents_action: int
    """The same action as the game numbers it. A real question reorders the outputs."""
    action_name: str
    causes: np.ndarray = field(repr=False)
    """(m,H,W) booleans: the pixels of each cause."""
    decoys: np.ndarray = field(repr=False)
    """The same for each decoy."""
    twin: int
    """Which of the two opposite agents is asked: 0 or 1."""
    picture: np.ndarray = field(repr=False)
    """(H,W) uint8: the newest frame, with the marks of every frame on it."""
    reference: Reference = field(repr=False)
    """The function from states to their references, for `explainers.create`."""
    new_policy: Callable[[], nn.Module] = field(repr=False)
    """This function's policy may share the agent's weights, so a plugin must get a copy."""

    @property
    def state(self) -> Tensor:
        """(C,H,W) in [0,1]."""
        return to_float(self.pixels)

    @cached_property
    def policy(self) -> nn.Module:
        """The agent to explain: a twin, or the real agent with its outputs reordered."""
        return copy.deepcopy(self.new_policy())


@dataclass(frozen=True)
class RealCauses(DataJob):
    """This job certifies the first states of the scored split under one rule of real causes.

    It gives how many it `tried`, and a line of `found` for each that passed: the state's place, the
    actions a and b, and the row and column of the windows x and y.
    """

    stage = "fit"
    rule: str
    wanted: int

    @cached_property
    def shipped(self) -> dict[str, Any]:
        """What was found for this very test set when it was published, so that every CPU agrees."""
        data = self.data
        published = json.loads(SHIPPED_QUESTIONS.read_bytes()).get(data.trace.digest)
        if published and (data.split, data.reference_name) == ("test", "background"):
            return published[self.rule]
        return {"tried": 0, "found": []}

    def identity(self) -> Any:
        data = self.data
        wanted = max(self.wanted, len(self.shipped["found"]))
        return data.agent.cache_identity, data.reference_name, self.rule, wanted, self.shipped

    def compute(self, cache: Cache) -> Arrays:
        split = self.data.states(cache)
        reference = self.data.reference(cache)
        tried = self.shipped["tried"]
        found = list(self.shipped["found"])
        while tried < len(split["states"]):
            episodes = {split["episodes"][number] for number, *_ in found}
            if len(found) >= self.wanted and len(episodes) >= MIN_EPISODES:
                break
            state = split["states"][tried]
            policy = self.data.policy(cache, tried)
            if certificate := certify(policy, state, reference.of_pixels(state), self.rule):
                a, b, x, y = certificate
                found.append([tried, a, b, *x, *y])
            tried += 1
        return {"tried": np.array(tried), "found": np.array(found, np.int64).reshape(-1, 7)}

    def share(self, cache: Cache) -> float:
        """Return the share of the states tried that have a real cause."""
        arrays = cache.read(self)
        return len(arrays["found"]) / int(arrays["tried"])

    def found_digest(self, cache: Cache) -> str:
        return digest(cache.read(self)["found"])

    def reason_to_skip(self, cache: Cache) -> str:
        arrays = cache.read(self)
        episodes = len(np.unique(self.data.states(cache)["episodes"][arrays["found"][:, 0]]))
        if episodes >= MIN_EPISODES:
            return ""
        return (
            f"only {len(arrays['found'])} of {arrays['tried']:,} states have such a cause, in "
            f"{episodes} episodes, and an interval needs {MIN_EPISODES}; "
            f"{self._cure(episodes)}"
        )

    def _cure(self, episodes: int) -> str:
        """Say how large a split should have enough, with a margin of two at the same rate."""
        split, collect = self.data.split, self.data.trace.collect
        growth = 2 * MIN_EPISODES / max(episodes, 1)
        states = min(math.ceil(getattr(collect, split) * growth), MAX_STATES)
        games = min(math.ceil(len(self.data.trace.episodes_of(split)) * growth), 1000)
        return f"add --set collect.{split}={states} --set collect.{split}_episodes={games}"

    def questions(self, cache: Cache, shard: range) -> list[Question]:
        """Return both questions about each of some certified states. A skipped rule has none."""
        if self.reason_to_skip(cache):
            return []
        data = self.data
        names = data.trace.action_names
        reference = data.reference(cache)
        questions = []
        lines = cache.read(self)["found"][shard.start : shard.stop].tolist()
        for place, (number, a, b, *corners) in enumerate(lines, shard.start):
            state = data.states(cache)["states"][number]
            side = window_side(self.rule, state.shape)
            windows = squares([corners[:2], corners[2:]], side, state.shape)
            asked, orders = output_orders(state, len(names), a, b)
            for twin, action in enumerate((a, b)):
                question = Question(
                    rule=self.rule,
                    index=2 * place + twin,
                    number=number,
                    pixels=state,
                    action=asked,
                    agents_action=action,
                    action_name=names[action],
                    causes=windows[[twin]],
                    decoys=windows[[1 - twin]],
                    twin=twin,
                    picture=state[-1],
                    reference=reference,
                    new_policy=partial(self._policy, cache, number, orders[twin]),
                )
                questions.append(question)
        return questions

    def _policy(self, cache: Cache, number: int, order: list[int]) -> nn.Module:
        state = self.data.states(cache)["states"][number]
        states = to_float(np.stack([state, self.data.reference(cache).of_pixels(state)]))
        return reordered(self.data.policy(cache, number), order, torch.cat([states, 1 - states]))


def planted_questions(twins: Twins, rule: Rule, cache: Cache, shard: range) -> list[Question]:
    """Return every question about each of some certified states, put to each twin in turn."""
    certified = twins.certified(rule, cache)[shard.start : shard.stop]
    if not certified:
        return []
    actions = twins.actions(cache).tolist()
    reference = twins.data.reference(cache)
    first_index = shard.start * len(TWINS) * len(rule.questions)
    questions: list[Question] = []
    for marked in certified:
        for twin in TWINS:
            for asked in rule.questions:
                causes, decoys = marked.regions(twin, asked)
                question = Question(
                    rule=rule.name,
                    index=first_index + len(questions),
                    number=marked.seed,
                    pixels=marked.state,
                    action=actions[asked],
                    agents_action=actions[asked],
                    action_name=twins.data.trace.action_names[actions[asked]],
                    causes=causes,
                    decoys=decoys,
                    twin=twin,
                    picture=marked.picture,
                    reference=reference,
                    new_policy=partial(twins.policy, twin, cache),
                )
                questions.append(question)
    return questions


@dataclass(frozen=True)
class RuleQuestions:
    """One rule's questions on one dataset, whether the rule is planted or real."""

    rule: str
    source: Twins | RealCauses
    """The job that certifies the states."""

    @classmethod
    def of(
        cls, rule: str, data: Dataset, settings: Settings, device: str = "cpu"
    ) -> "RuleQuestions":
        name = rule_named(rule)
        if name in REAL_RULES:
            return cls(name, RealCauses(data, name, settings.truth.states))
        return cls(name, Twins(data, settings.truth.steps, device))

    @property
    def needs(self) -> list[Job]:
        """The jobs that the other methods read."""
        return [self.source, *self.source.needs, self.source.data.background]

    def questions(self, cache: Cache, shard: range) -> list[Question]:
        """Return the questions about some of the certified states."""
        if isinstance(self.source, RealCauses):
            return self.source.questions(cache, shard)
        return planted_questions(self.source, PLANTED_RULES[self.rule], cache, shard)

    def facts(self, cache: Cache, wanted: int) -> dict[str, Any]:
        """Return the share of states `certified`, the `states` used, and why it is `skipped`."""
        source = self.source
        if isinstance(source, RealCauses):
            share, skipped = source.share(cache), source.reason_to_skip(cache)
        else:
            rule = PLANTED_RULES[self.rule]
            share, skipped = source.share(rule, cache), source.reason_to_skip(rule, cache)
        states = {question.number for question in self.questions(cache, range(wanted))}
        return {"certified": share, "states": len(states), "skipped": skipped}


def rule_named(text: str) -> str:
    """Return the name of a rule of either test, however it is capitalised."""
    rules = [*PLANTED_RULES, *REAL_RULES]
    if text.strip().lower() not in rules:
        raise unknown("rule", text, rules)
    return text.strip().lower()


def load_questions(
    env: str,
    rule: str,
    agent: Agent = None,
    *,
    split: ScoredSplit = "test",
    preset: str | Path = "quick",
    reference: str | None = None,
    options: Mapping[str, Any] | None = None,
    weights: str | Path | None = None,
    cache: str | Path | None = None,
    jobs: int | None = 1,
) -> list[Question]:
    """Return the very questions that `evaluate` asks under one rule of truth, planted or real.

    Args:
        env: One game, as `--env` takes it.
        rule: A planted rule, such as "either", or one of the real rules "object" and "fine".
        agent: Anything that `--agent` takes, a module or a Stable-Baselines3 model.
        split: "test", or "valid" while you work on an explainer.
        preset: A preset's name, or its TOML file.
        reference: What masked pixels show. By default it is the preset's.
        options: What `--set` takes, such as `{"truth.states": 10}`.
        weights: A folder in which published weights are looked for first.
        cache: The folder of the cache.
        jobs: How many processes work at once. None means one for each core.

    Returns:
        The questions about the first `truth.states` certified states. A rule that has none raises
        an error with the reason.
    """
    rule = rule_named(rule)
    assigned = grouped(options or {}, [])
    settings = resolve_settings(preset, assigned, split=split, reference=reference, states=1)
    with prepared(env, agent, settings, cache, weights, jobs) as (data, scheduler):
        asked = RuleQuestions.of(rule, data, settings)
        scheduler.run(asked.needs, f"{data.agent.game.name} {rule}")
    if reason := asked.facts(scheduler.cache, 0)["skipped"]:
        raise InputError(f"The rule {rule} has no questions on {data.agent.game.name}: {reason}.")
    return asked.questions(scheduler.cache, range(settings.truth.states))
