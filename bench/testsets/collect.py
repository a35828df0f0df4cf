"""Finding the trace of a test set, or playing to make one."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from agents.play import action_probabilities, at_random, play, sampling
from bench.digests import digest
from bench.engine.cache import Cache
from bench.engine.scheduler import Scheduler
from bench.engine.subject import Subject
from bench.engine.unit import Unit
from bench.errors import InputError
from bench.files import Arrays
from bench.settings import Collect
from bench.testsets.replay import Replay, png
from bench.testsets.trace import SHIPPED, Episode, SplitName, Trace, encode, read_trace, spread

FIRST_SEED: dict[SplitName, int] = {"train": 100_000, "valid": 200_000, "test": 300_000}
RANDOM_SEEDS = range(400_000, 400_005)
MAX_EPISODES = 2000


@dataclass(frozen=True)
class Play(Unit):
    """One episode by the agent. Its states are cached as the episode's replay, to save one."""

    stage = "collect"
    subject: Subject
    split: SplitName
    seed: int
    quota: int
    max_steps: int

    def identity(self) -> Any:
        game = self.subject.game.identity
        return game, self.subject.digest, self.split, self.seed, self.quota, self.max_steps

    def compute(self, cache: Cache) -> Arrays:
        game, policy = self.subject.game, self.subject.policy()
        player = sampling(policy, self.seed)
        steps = list(play(game, player, self.seed, self.max_steps, self.split == "test"))
        chosen = [steps[index] for index in spread(len(steps), min(self.quota, len(steps)))]
        states = np.stack([step.state for step in chosen])
        episode = Episode(
            split=self.split,
            seed=self.seed,
            actions=encode(step.action for step in steps),
            labels=encode(int(action_probabilities(policy, s).argmax()) for s in states),
            digest=digest(states),
            score=sum(step.reward for step in steps),
        )
        screens = np.array([png(step.screen) for step in chosen])
        cache.write(Replay(game, episode).key, {"states": states, "screens": screens})
        return {
            "episode": np.array(episode.model_dump_json()),
            "digests": np.array([digest(state) for state in states]),
        }


@dataclass(frozen=True)
class RandomPlay(Unit):
    stage = "collect"
    subject: Subject
    actions: int
    seed: int
    max_steps: int

    def identity(self) -> Any:
        return self.subject.game.identity, self.seed, self.max_steps

    def compute(self, cache: Cache) -> Arrays:
        player = at_random(self.actions, self.seed)
        steps = play(self.subject.game, player, self.seed, self.max_steps)
        return {"score": np.array(sum(step.reward for step in steps))}


def known_trace(
    subject: Subject, collect: Collect, cache: Cache, stored: Path | None = None
) -> Trace | None:
    """The trace that is stored with earlier results, shipped in the package, or cached."""
    wanted = (subject.game.identity, subject.digest, collect)
    paths = sorted(SHIPPED.glob(f"{subject.game.name}-*.json"))
    for trace in map(read_trace, [stored, *paths] if stored and stored.exists() else paths):
        if (trace.game, trace.agent, trace.collect) == wanted:
            return trace
    key = _key(subject, collect)
    return Trace.model_validate_json(cache.read(key)["trace"].item()) if cache.has(key) else None


def collect_trace(subject: Subject, collect: Collect, scheduler: Scheduler) -> Trace:
    game, cache = subject.game, scheduler.cache
    with game.make() as env:
        names = game.action_names(env)
    randoms = [RandomPlay(subject, len(names), seed, collect.max_steps) for seed in RANDOM_SEEDS]
    episodes: list[Episode] = []
    seen: set[str] = set()
    for split in FIRST_SEED:  # The test split comes last, to be checked against the other two.
        episodes += _fill(subject, collect, split, seen, scheduler)
    scheduler.run(randoms, f"{game.name} random play")
    trace = Trace(
        game=game.identity,
        agent=subject.digest,
        collect=collect,
        action_names=names,
        random_scores=[float(cache.read(unit.key)["score"]) for unit in randoms],
        episodes=episodes,
    )
    cache.write(_key(subject, collect), {"trace": np.array(trace.model_dump_json())})
    return trace


def _fill(
    subject: Subject, collect: Collect, split: SplitName, seen: set[str], scheduler: Scheduler
) -> list[Episode]:
    """Play whole episodes until the split has its states."""
    size, least = getattr(collect, split), getattr(collect, f"{split}_episodes")
    quota = math.ceil(size / least)
    episodes: list[Episode] = []
    kept, more = 0, least
    while kept < size:
        first = FIRST_SEED[split] + len(episodes)
        plays = [Play(subject, split, first + n, quota, collect.max_steps) for n in range(more)]
        scheduler.run(plays, f"{subject.game.name} {split} split")
        before = kept
        for unit in plays:
            played = scheduler.cache.read(unit.key)
            dropped = []
            for index, state in enumerate(played["digests"].tolist()):
                if split == "test" and state in seen:
                    dropped.append(index)
                seen.add(state)
            episode = Episode.model_validate_json(played["episode"].item())
            episodes.append(episode.model_copy(update={"dropped": dropped}))
            kept += len(episode.labels) - len(dropped)
        if kept < size and (len(episodes) >= MAX_EPISODES or (kept == before and more > 2)):
            raise InputError(
                f"{len(episodes)} episodes of {subject.game.name} gave only {kept} new {split} "
                f"states, of {size}: play is too short or too repetitive. Start episodes at "
                f"random, or lower --set collect.{split} and --states."
            )
        more = 3 if kept == before else min(math.ceil((size - kept) * len(episodes) / kept), 100)
    return episodes


def _key(subject: Subject, collect: Collect) -> str:
    return digest("Trace", subject.game.identity, subject.digest, collect.model_dump())
