"""Playing the game to make a test set."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from agents import Game
from agents.choices import Choice
from agents.compound import Parts
from agents.contexts import respond
from agents.play import Step, at_random, from_trace, play, sampling
from agents.references import to_float
from bench.datasets.agent import AgentSpec
from bench.datasets.dataset import Replay, to_png
from bench.datasets.recall import Recall, packed, steps_at
from bench.datasets.trace import Episode, SplitName, Trace, encode, encode_played, spread
from bench.errors import InputError
from bench.files import Arrays
from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.jobs.scheduler import Scheduler
from bench.settings import Collect

FIRST_SEED: dict[SplitName, int] = {"train": 100_000, "valid": 200_000, "test": 300_000}
RANDOM_SEEDS = range(400_000, 400_005)
MAX_EPISODES = 2000
MAX_AT_ONCE = 100
MAX_HELD_BYTES = 2**28
"""An episode whose observations could take more is not held, but played again for its states."""
NOTHING = np.empty(0)

Played = tuple[Episode, np.ndarray]
"""An episode, and the agent's outputs on its states."""


@dataclass(frozen=True)
class Play(Job):
    """One episode by the agent. Its states and contexts are cached too, to save a replay.

    It also gives the agent's `outputs` on those states. They are labelled later, once the choice
    that is explained is known.
    """

    stage = "collect"
    agent: AgentSpec
    split: SplitName
    seed: int
    quota: int
    max_steps: int

    def identity(self) -> Any:
        return self.agent.cache_identity, self.split, self.seed, self.quota, self.max_steps

    def compute(self, cache: Cache) -> Arrays:
        game = self.agent.game
        policy = self.agent.policy()
        with_screens = self.split == "test"
        fits_memory = game.observation_bytes * self.max_steps <= MAX_HELD_BYTES
        player = sampling(policy, self.seed)
        steps = []
        for step in play(game, player, self.seed, self.max_steps, with_screens):
            steps.append(
                step if fits_memory else replace(step, state=NOTHING, screen=None, others=None)
            )
        actions = [step.action for step in steps]
        forgot = [number for number, step in enumerate(steps) if step.forgot]
        wanted = spread(len(steps), min(self.quota, len(steps)))
        again: Iterable[Step] = steps
        if not fits_memory:
            again = play(game, from_trace(actions), self.seed, screens=with_screens)
        chosen, contexts = zip(*steps_at(policy, again, wanted, forgot), strict=True)
        states = np.stack([step.state for step in chosen])
        with torch.no_grad():
            outputs = [
                respond(policy, to_float(state)[None], [context])[0]
                for state, context in zip(states, contexts, strict=True)
            ]
        episode = Episode(
            split=self.split,
            seed=self.seed,
            **encode_played(actions),
            labels=encode([0] * len(states)),
            digest=digest(states),
            score=sum(step.reward for step in steps),
            forgot=forgot,
        )
        screens = np.array([to_png(step.screen) for step in chosen])
        rewards = np.array([step.reward for step in chosen])
        replayed = {"states": states, "screens": screens, "rewards": rewards}
        cache.write(Replay(game, episode, with_screens).key, replayed)
        if self.agent.needs_context:
            cache.write(Recall(self.agent, episode).key, packed(contexts))
        return {
            "episode": np.array(episode.model_dump_json()),
            "outputs": torch.cat(outputs).numpy(),
            "digests": np.array([digest(state) for state in states]),
        }


@dataclass(frozen=True)
class RandomPlay(Job):
    """The `score` of one episode by a random player."""

    stage = "collect"
    game: Game
    actions: int | Box | Parts
    seed: int
    max_steps: int

    def identity(self) -> Any:
        return self.game.identity, self.game.fingerprint, self.seed, self.max_steps

    def compute(self, cache: Cache) -> Arrays:
        steps = play(self.game, at_random(self.actions, self.seed), self.seed, self.max_steps)
        return {"score": np.array(sum(step.reward for step in steps))}


def collect_trace(agent: AgentSpec, collect: Collect, scheduler: Scheduler) -> Trace:
    """Play until all three splits have their states."""
    game = agent.game
    collect = agent.applied(collect)
    with game.make() as env:
        actions = game.actions(env)
        names = game.action_names(env) if isinstance(actions, int) else []
    played: list[Played] = []
    seen: set[str] = set()
    for split in FIRST_SEED:  # The test split comes last, to be checked against the other two.
        played += _fill(agent, collect, split, seen, scheduler)
    randoms = [RandomPlay(game, actions, seed, collect.max_steps) for seed in RANDOM_SEEDS]
    scheduler.run(randoms, f"{game.name} random play")
    trace = Trace(
        game=game.identity,
        agent=agent.digest,
        collect=collect,
        action_names=names,
        random_scores=[float(scheduler.cache.read(job)["score"]) for job in randoms],
        episodes=[episode for episode, _ in played],
    )
    return _labelled(trace, agent.action_parts or actions, [outputs for _, outputs in played])


def _labelled(trace: Trace, actions: int | Box | Parts, outputs: list[np.ndarray]) -> Trace:
    """Find the choice to explain on the training states, and label every state with its greedy one.

    `outputs` are the agent's on the states of each episode. The training episodes come first.
    """
    training = trace.episodes_of("train")
    choice = Choice.of(
        actions,
        outputs=np.stack([outputs[episode][i] for episode, i in trace.order("train")]),
        played=np.concatenate([episode.played for episode in training]),
        held_out=np.concatenate(outputs[len(training) :]),
        typical_actions=trace.collect.typical_actions,
        temperature=trace.collect.temperature,
    )
    episodes = [
        episode.model_copy(update={"labels": encode(choice.labels(own))})
        for episode, own in zip(trace.episodes, outputs, strict=True)
    ]
    named = choice.typical_actions or choice.combinations
    names = named.names if named else trace.action_names
    found = trace.model_copy(update=dict(choice) | {"action_names": names, "episodes": episodes})
    return found.model_copy(update={"format": found.lowest_format})


def _fill(
    agent: AgentSpec, collect: Collect, split: SplitName, seen: set[str], scheduler: Scheduler
) -> list[Played]:
    """Play whole episodes until the split has its states."""
    size = getattr(collect, split)
    least = getattr(collect, f"{split}_episodes")
    quota = math.ceil(size / least)
    episodes: list[Played] = []
    kept = 0
    more = least
    while kept < size:
        first = FIRST_SEED[split] + len(episodes)
        plays = [Play(agent, split, first + n, quota, collect.max_steps) for n in range(more)]
        scheduler.run(plays, f"{agent.game.name} {split} split")
        kept_before = kept
        seen_before = len(seen)
        for job in plays:
            arrays = scheduler.cache.read(job)
            episode = _without_repeats(arrays, seen)
            episodes.append((episode, arrays["outputs"]))
            kept += len(episode.kept)
        has_run_dry = len(seen) == seen_before and more > 2
        if kept < size and (has_run_dry or len(episodes) >= MAX_EPISODES):
            raise _too_few(agent.game, len(episodes), len(seen), split, kept)
        needed = math.ceil((size - kept) * len(episodes) / max(kept, 1))
        more = 3 if kept == kept_before else min(needed, MAX_AT_ONCE)
    return episodes


def _without_repeats(played: Arrays, seen: set[str]) -> Episode:
    """Drop a test episode's states that have been seen, and add any episode's own to those."""
    episode = Episode.model_validate_json(played["episode"].item())
    dropped = []
    for index, state in enumerate(played["digests"].tolist()):
        if episode.split == "test" and state in seen:
            dropped.append(index)
        seen.add(state)
    return episode.model_copy(update={"dropped": dropped})


def _too_few(game: Game, episodes: int, distinct: int, split: SplitName, kept: int) -> InputError:
    cure = "Start episodes at random, or ask for fewer with --set collect.train=N"
    if split == "test" and kept:
        cure = f"Start episodes at random, or add --set collect.test={kept} --states {kept}"
    return InputError(
        f"Play of {game.name} is too short or too repetitive: {episodes} episodes gave {kept} "
        f"{split} states, and it has shown {distinct} distinct states in all. A test state may "
        f"occur nowhere else. {cure}."
    )
