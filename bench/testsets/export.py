"""The test states, for use outside the harness."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from agents import find_game
from agents.policies.sources import default_cache
from agents.references import to_float
from bench.engine.cache import Cache
from bench.engine.scheduler import Scheduler
from bench.engine.subject import Subject
from bench.settings import Settings, resolve_settings
from bench.testsets.collect import collect_trace, known_trace
from bench.testsets.states import StateSet


@dataclass(frozen=True)
class States:
    """`states` and `references` are (n,C,H,W) in [0,1]; `actions` and `episodes` are (n,)."""

    states: Tensor
    references: Tensor
    actions: Tensor
    episodes: Tensor
    digest: str


def prepare(
    subject: Subject, settings: Settings, scheduler: Scheduler, stored: Path | None = None
) -> StateSet:
    """Find or collect the test set, and put its states in the cache."""
    trace = known_trace(subject, settings.collect, scheduler.cache, stored)
    trace = trace or collect_trace(subject, settings.collect, scheduler)
    data = StateSet(subject, trace, settings.reference)
    scheduler.run(data.units, subject.game.name)
    return data


def load_states(
    env: str,
    agent: str | Path | None = None,
    *,
    preset: str = "quick",
    states: int | None = None,
    reference: str | None = None,
    weights: str | Path | None = None,
    cache: str | Path | None = None,
) -> States:
    """The very states that `run` scores under the flags of the same names."""
    agent = str(agent) if agent else None
    settings = resolve_settings(preset, agent=agent, states=states, reference=reference)
    store = Cache(Path(cache or default_cache()).expanduser())
    folder = Path(weights) if weights else None
    subject = Subject.load(find_game(env), settings.agent, folder, store.folder)
    arrays = prepare(subject, settings, Scheduler(store)).exported(store, settings.states)
    return States(
        states=to_float(arrays["states"]),
        references=to_float(arrays["references"]),
        actions=torch.tensor(arrays["actions"]),
        episodes=torch.tensor(arrays["episodes"]),
        digest=arrays["digest"].item(),
    )
