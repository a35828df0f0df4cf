"""Playing the game to make a test set."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from agents import Game
from agents.contexts import bind
from agents.continuous import TypicalActions, is_continuous
from agents.play import action_probabilities, at_random, play, sampling
from bench.datasets.agent import AgentSpec
from bench.datasets.dataset import Replay, to_png
from bench.datasets.recall import Recall, contexts_at, packed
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


@dataclass(frozen=True)
class Play(Job):
    """One episode by the agent. Its states and contexts are cached too, to save a replay.

    Continuous actions are all labelled 0 here, since the typical ones are not yet known.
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
        player = sampling(policy, self.seed)
        steps = list(play(game, player, self.seed, self.max_steps, with_screens))
        wanted = spread(len(steps), min(self.quota, len(steps)))
        chosen = [steps[index] for index in wanted]
        states = np.stack([step.state for step in chosen])
        contexts = contexts_at(policy, steps, wanted)
        labels = [0] * len(states)
        if not is_continuous(policy):
            for index, context in enumerate(contexts):
                probabilities = action_probabilities(bind(policy, context), states[index])
                labels[index] = int(probabilities.argmax())
        episode = Episode(
            split=self.split,
            seed=self.seed,
            **encode_played([step.action for step in steps]),
            labels=encode(labels),
            digest=digest(states),
            score=sum(step.reward for step in steps),
        )
        screens = np.array([to_png(step.screen) for step in chosen])
        rewards = np.array([step.reward for step in chosen])
        replayed = {"states": states, "screens": screens, "rewards": rewards}
        cache.write(Replay(game, episode, with_screens).key, replayed)
        if self.agent.needs_context:
            cache.write(Recall(self.agent, episode).key, packed(contexts))
        return {
            "episode": np.array(episode.model_dump_json()),
            "digests": np.array([digest(state) for state in states]),
        }


@dataclass(frozen=True)
class RandomPlay(Job):
    """The `score` of one episode by a random player."""

    stage = "collect"
    game: Game
    actions: int | Box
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
    with game.make() as env:
        actions = game.actions(env)
        names = [] if isinstance(actions, Box) else game.action_names(env)
    episodes: list[Episode] = []
    seen: set[str] = set()
    for split in FIRST_SEED:  # The test split comes last, to be checked against the other two.
        episodes += _fill(agent, collect, split, seen, scheduler)
    randoms = [RandomPlay(game, actions, seed, collect.max_steps) for seed in RANDOM_SEEDS]
    scheduler.run(randoms, f"{game.name} random play")
    trace = Trace(
        game=game.identity,
        agent=agent.digest,
        collect=collect if isinstance(actions, Box) else collect.for_discrete_actions(),
        action_names=names,
        random_scores=[float(scheduler.cache.read(job)["score"]) for job in randoms],
        episodes=episodes,
    )
    return _with_typical_actions(trace, actions) if isinstance(actions, Box) else trace


def _with_typical_actions(trace: Trace, space: Box) -> Trace:
    """Find the typical actions on the training states, and label every state with its nearest."""
    taken = [episode.played[episode.steps] for episode in trace.episodes_of("train")]
    on_training_states = np.stack([taken[episode][i] for episode, i in trace.order("train")])
    typical = TypicalActions.of(on_training_states, space, trace.collect.typical_actions)
    episodes = []
    for episode in trace.episodes:
        labels = encode(typical.nearest(episode.played[episode.steps]))
        episodes.append(episode.model_copy(update={"labels": labels}))
    found = {"typical_actions": typical, "action_names": typical.names, "episodes": episodes}
    return trace.model_copy(update={"format": 2, **found})


def _fill(
    agent: AgentSpec, collect: Collect, split: SplitName, seen: set[str], scheduler: Scheduler
) -> list[Episode]:
    """Play whole episodes until the split has its states."""
    size = getattr(collect, split)
    least = getattr(collect, f"{split}_episodes")
    quota = math.ceil(size / least)
    episodes: list[Episode] = []
    kept = 0
    more = least
    while kept < size:
        first = FIRST_SEED[split] + len(episodes)
        plays = [Play(agent, split, first + n, quota, collect.max_steps) for n in range(more)]
        scheduler.run(plays, f"{agent.game.name} {split} split")
        kept_before = kept
        seen_before = len(seen)
        for job in plays:
            episodes.append(_without_repeats(scheduler.cache.read(job), seen))
            kept += len(episodes[-1].kept)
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
