"""Finding an agent's test set or else collecting it, and putting its states in the cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from agents import Game, find_game
from agents.play import action_probabilities
from agents.policies.names import Agent
from agents.userfiles import UserFunction
from agents.values import NoValueError
from bench.datasets.agent import AgentSpec, weights_variable
from bench.datasets.collect import collect_trace
from bench.datasets.dataset import Dataset
from bench.datasets.trace import SHIPPED, SplitName, Trace, read_trace
from bench.datasets.values import for_value
from bench.errors import InputError
from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.progress import plain_console
from bench.jobs.scheduler import Scheduler
from bench.jobs.workers import Workers
from bench.settings import Collect, Settings, cache_folder, weights_folder
from bench.store.provenance import stamped_cache
from explainers.loading import format1
from explainers.loading.digests import our_digest
from explainers.loading.files import forget_files

MAX_NEAR_TIES = 0.01
"""The share of states on which another CPU may find another greedy action."""


@contextmanager
def prepared(
    env: str | Game,
    agent: Agent,
    settings: Settings,
    cache: str | Path | None,
    weights: str | Path | None,
    jobs: int | None,
    device: str = "cpu",
    split: SplitName | None = None,
) -> Iterator[tuple[Dataset, Scheduler]]:
    """Prepare a dataset outside any run, with a scheduler for more work on it."""
    forget_files()
    game = find_game(env) if isinstance(env, str) else env
    game = game.showing(settings.collect.image)
    store = stamped_cache(cache_folder(cache), device)
    folder = weights_folder(weights)
    with weights_variable(folder), Workers(jobs) as workers:
        agent = settings.agent if agent is None else agent
        spec = AgentSpec.load(game, agent, folder, store, workers)
        scheduler = Scheduler(store, workers, plain_console())
        yield prepare(spec, settings, scheduler, split=split), scheduler


@contextmanager
def prepared_with_critic(
    game: Game,
    agent: Agent,
    settings: Settings,
    cache: str | Path | None,
    weights: str | Path | None,
    jobs: int | None,
    device: str = "cpu",
) -> Iterator[tuple[Dataset, AgentSpec | None, Scheduler]]:
    """Do as `prepared` does, and load the agent's critic too. It needs one only to explain that."""
    agent = settings.agent if agent is None else agent
    store = stamped_cache(cache_folder(cache), device)
    critic = None
    with Workers(jobs) as workers:
        try:
            critic = AgentSpec.load(game, agent, weights_folder(weights), store, workers, True)
        except NoValueError:
            if settings.target == "value":
                raise
    with prepared(game, agent, settings, cache, weights, jobs, device) as (data, scheduler):
        yield data, critic, scheduler


def prepare(
    agent: AgentSpec,
    settings: Settings,
    scheduler: Scheduler,
    stored: Path | None = None,
    split: SplitName | None = None,
    critic: AgentSpec | None = None,
) -> Dataset:
    """Put an agent's states in the cache. The `stored` test set of earlier results comes first.

    With a `critic`, they are labelled by its value, and it is what gets explained.
    """
    cache = scheduler.cache
    trace = known_trace(agent, settings.collect, cache, stored)
    if trace is None:
        trace = collect_trace(agent, settings.collect, scheduler)
        cache.write_note(_address(agent, settings.collect), trace.model_dump())
    data = Dataset(agent, trace, settings.reference, split or settings.split)
    if critic:
        data = for_value(data, critic, scheduler)
    scheduler.run(data.jobs, f"{agent.game.name} states")
    # Records of formats 1 and 2 have no fingerprint that could show a change in the agent.
    may_have_changed = agent.fingerprint and stored and stored.exists()
    if may_have_changed and not scheduler.workers.call_locally(_acts_as_recorded, data, cache):
        raise InputError(
            f"{agent.name} now takes other actions than {stored} records. Choose another "
            "--name, or replace those results with --overwrite."
        )
    return data


def known_trace(
    agent: AgentSpec, collect: Collect, cache: Cache, stored: Path | None = None
) -> Trace | None:
    """Return the trace that is stored with earlier results, shipped in the package, or cached."""
    collect = agent.applied(collect)
    if stored and stored.exists():
        trace = read_trace(stored)
        renamed = trace.renamed(agent.game.identity, agent.digest)
        is_theirs = trace in (renamed, as_format_1_named_it(trace, agent))
        if trace.collect == collect and is_theirs:
            return renamed
        if is_theirs and trace.collect.with_only("image") == collect.with_only("image"):
            raise _other_choice_error(stored, trace.collect, collect)
    for path in sorted(SHIPPED.glob(f"{agent.game.name}-*.json")):
        trace = read_trace(path)
        is_theirs = (trace.game, trace.agent) == (agent.game.identity, agent.digest)
        if trace.collect == collect and is_theirs:
            return trace
    if cached := cache.read_note(_address(agent, collect)):
        return Trace.model_validate(cached)
    return None


def _other_choice_error(stored: Path, theirs: Collect, ours: Collect) -> InputError:
    name = "temperature" if theirs.temperature != ours.temperature else "typical_actions"
    return InputError(
        f"{stored} was made with another {name} than {getattr(ours, name)}. To add to its results, "
        f"give --set collect.{name}={getattr(theirs, name)}. Otherwise choose another --name, or "
        "replace them with --overwrite."
    )


def as_format_1_named_it(trace: Trace, agent: AgentSpec) -> Trace:
    """Return the same episodes, under the digests that format 1 gave their game and agent."""
    game = agent.game.identity
    if isinstance(function := agent.game.function, UserFunction):
        game = format1.function_digest(function.path, function.name)
    return trace.renamed(game, agent.format_1_digest or agent.digest)


def _address(agent: AgentSpec, collect: Collect) -> str:
    return digest("Trace", our_digest(), agent.cache_identity, agent.applied(collect).model_dump())


def _acts_as_recorded(data: Dataset, cache: Cache) -> bool:
    split = data.states(cache)
    actions = []
    for number, state in enumerate(split["states"]):
        actions.append(action_probabilities(data.policy(cache, number), state).argmax())
    return bool(np.mean(actions != split["actions"]) <= MAX_NEAR_TIES)
