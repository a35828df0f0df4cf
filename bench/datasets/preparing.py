"""Finding an agent's test set or else collecting it, and putting its states in the cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from agents import Game
from agents.play import action_probabilities
from agents.policies.names import Agent
from bench.console import plain_console
from bench.datasets.agent import AgentSpec
from bench.datasets.collect import Play, collect_trace
from bench.datasets.dataset import Dataset
from bench.datasets.format1 import as_format_1_named_it
from bench.datasets.trace import SHIPPED, SplitName, Trace, read_trace
from bench.errors import InputError
from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.scheduler import Scheduler
from bench.jobs.workers import Workers
from bench.places import cache_folder, weights_folder
from bench.provenance import stamped_cache
from bench.settings import Collect, Settings
from explainers.loading.digests import module_digest

MAX_NEAR_TIES = 0.01
"""The share of states on which another CPU may find another greedy action."""


@contextmanager
def prepared(
    game: Game,
    agent: Agent,
    settings: Settings,
    cache: str | Path | None,
    weights: str | Path | None,
    jobs: int | None,
    device: str = "cpu",
    split: SplitName | None = None,
) -> Iterator[tuple[Dataset, Scheduler]]:
    """A dataset outside any run, with a scheduler for more work on it."""
    store = stamped_cache(cache_folder(cache), device)
    agent = settings.agent if agent is None else agent
    spec = AgentSpec.load(game, agent, weights_folder(weights), store.folder)
    with Workers(jobs) as workers:
        scheduler = Scheduler(store, workers, plain_console())
        yield prepare(spec, settings, scheduler, split=split), scheduler


def prepare(
    agent: AgentSpec,
    settings: Settings,
    scheduler: Scheduler,
    stored: Path | None = None,
    split: SplitName | None = None,
) -> Dataset:
    """`stored` is the test set of earlier results, which comes first if it fits."""
    cache = scheduler.cache
    trace = known_trace(agent, settings.collect, cache, stored)
    if trace is None:
        trace = collect_trace(agent, settings.collect, scheduler)
        cache.write(_address(agent, settings.collect), {"trace": np.array(trace.to_json())})
    data = Dataset(agent, trace, settings.reference, split or settings.split)
    scheduler.run(data.jobs, f"{agent.game.name} states")
    if stored and stored.exists() and read_trace(stored).agent != trace.agent:
        _require_same_actions(data, cache, stored)
    return data


def known_trace(
    agent: AgentSpec, collect: Collect, cache: Cache, stored: Path | None = None
) -> Trace | None:
    """The trace that is stored with earlier results, shipped in the package, or cached."""
    names = {"game": agent.game.identity, "agent": agent.digest}
    if stored and stored.exists():
        trace = read_trace(stored)
        renamed = trace.renamed(**names)
        if trace.collect == collect and trace in (renamed, as_format_1_named_it(trace, agent)):
            return renamed
    for trace in map(read_trace, sorted(SHIPPED.glob(f"{agent.game.name}-*.json"))):
        if (trace.game, trace.agent, trace.collect) == (*names.values(), collect):
            return trace
    if cache.has(address := _address(agent, collect)):
        return Trace.model_validate_json(cache.read(address)["trace"].item())
    return None


def _address(agent: AgentSpec, collect: Collect) -> str:
    source = module_digest(Play.__module__)
    return digest("Trace", source, agent.game.identity, agent.digest, collect.model_dump())


def _require_same_actions(data: Dataset, cache: Cache, stored: Path) -> None:
    """Format 1's digest of an agent left out the modules that its file imports."""
    split, policy = data.states(cache), data.agent.policy()
    actions = [action_probabilities(policy, state).argmax() for state in split["states"]]
    if np.mean(actions != split["actions"]) > MAX_NEAR_TIES:
        raise InputError(
            f"{data.agent.name} now takes other actions than {stored} records. Choose another "
            "--name, or replace those results with --overwrite."
        )
