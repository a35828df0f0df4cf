"""Knowing a user's explainers and metrics by what they do.

Each run puts a few fixed states to them, in workers that have run no older version. The answers
are part of the identity, so retrained weights or a changed variable recompute the row. A fixed
synthetic state is among them, whose answer also tells whether two envs had the same code.
"""

import copy
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from agents import find_game
from agents.play import action_probabilities
from agents.references import Reference, to_float
from bench.datasets.dataset import Dataset
from bench.errors import RunError
from bench.identity import (
    Answer,
    Fingerprint,
    Identity,
    last_recomputed,
    note_recomputed,
    summarise,
)
from bench.jobs.cache import Cache
from bench.jobs.job import Job, with_needs
from bench.jobs.process import ProcessDiedError
from bench.jobs.scheduler import Scheduler
from bench.maps.spec import ExplainerSpec
from bench.maps.trial import FINGERPRINT_STATES, Fit, answers_of, seed_globals
from bench.metrics.case import Case
from bench.metrics.plugin import PluginMetric
from bench.store.provenance import hardware
from bench.store.updating import now
from explainers import create, registry
from explainers.loading.digests import imported_modules_digest
from explainers.loading.files import files_run
from explainers.loading.sources import InModule

Code = TypeVar("Code", ExplainerSpec, PluginMetric)


@dataclass
class Fingerprinter:
    """Takes the fingerprints of one run."""

    scheduler: Scheduler
    device: str
    started: str = field(default_factory=now)
    _common: dict[str, Fingerprint] = field(default_factory=dict)
    """The part that no env decides, by the digest of the code. All the run's envs share it."""

    def with_fingerprint(self, code: Code, data: Dataset) -> Code:
        """Return a user's explainer or metric with its fingerprint on one env."""
        workers, cache = self.scheduler.workers, self.scheduler.cache
        key = code.identity.code_digest
        if key not in self._common:
            self._common[key] = self._ask(workers.call_afresh, _common_fingerprint, code)
        on_env = self._ask(workers.call_locally, _env_fingerprint, code, data, cache)
        for theirs in self._ask_cluster(code, data):
            if not theirs.matches(on_env) and self._is_repeatable(code, data):
                raise RunError(
                    f"A worker of the cluster has an older {code.identity.name}, or sees other "
                    "files or variables. Restart the cluster, then run the same command again."
                )
        fingerprint = self._common[key].model_copy(update={"on_env": on_env.on_env})
        known = fingerprint.as_known(cache, key, data.agent.cache_identity)
        return code.with_identity(fingerprint=known)

    def with_recomputed(self, code: Code, afresh: bool, stored: Iterable[Identity]) -> Code:
        """Return an explainer or a metric with the time from which its cached work counts.

        That is the last time that it was computed `afresh`, here or for a `stored` result.
        """
        cache = self.scheduler.cache
        noted = last_recomputed(code.identity, cache)
        times = [noted, self.started if afresh else ""]
        times += [old.recomputed for old in stored if old.code_digest == code.identity.code_digest]
        if max(times) != noted:
            note_recomputed(code.identity, cache, max(times))
        return code.with_identity(recomputed=max(times))

    def has_stale_fit(self, jobs: Iterable[Job]) -> bool:
        """Tell whether a learned plugin has changed since a cached fit that these jobs rest on."""
        cache = self.scheduler.cache
        for job in with_needs(jobs):
            if isinstance(job, Fit) and job.runs_plugin and cache.has(job):
                try:
                    return self.scheduler.workers.call_locally(Fit.is_stale, job, cache)
                except ProcessDiedError:
                    return True
        return False

    def require_unchanged(self, code: Code, data: Dataset) -> None:
        """Discard the work of code whose answers changed during the run, since it may be mixed."""
        cache, before = self.scheduler.cache, code.identity.fingerprint
        assert before is not None
        after = self._ask(self.scheduler.workers.call_afresh, _env_fingerprint, code, data, cache)
        if not after.on_env:  # It can no longer run, so it has computed nothing new either.
            return
        is_same = after.matches(Fingerprint(on_env=before.on_env, hardware=before.hardware))
        if not is_same and self._is_repeatable(code, data):
            note_recomputed(code.identity, cache, now())
            raise RunError(
                f"What {code.identity.name} reads was changed during the run. Leave its files "
                "alone, and run the same command again."
            )

    def _is_repeatable(self, code: Code, data: Dataset) -> bool:
        call, cache = self.scheduler.workers.call_afresh, self.scheduler.cache
        first = self._ask(call, _env_fingerprint, code, data, cache)
        return first.matches(self._ask(call, _env_fingerprint, code, data, cache))

    def _ask(self, call: Callable[..., Any], *function_and_arguments: Any) -> Fingerprint:
        try:
            return call(*function_and_arguments, self.device)
        except ProcessDiedError:  # The jobs that call it will say so.
            return Fingerprint()

    def _ask_cluster(self, code: Code, data: Dataset) -> list[Fingerprint]:
        call = self.scheduler.workers.call_on_each_cluster_worker
        try:
            return call(_env_fingerprint, code, data, self.scheduler.cache, self.device)
        except ProcessDiedError:
            return []


def case_of(name: str, policy: nn.Module, state: np.ndarray, reference: Reference) -> Case:
    """Return a case with the map that the built-in explainer `name` gives a uint8 state."""
    action = int(action_probabilities(policy, state).argmax())
    explainer = create(name, copy.deepcopy(policy), reference)
    saliency = explainer.explain(to_float(state), action).numpy()
    spec = ExplainerSpec(
        name, registry.find(name), Identity(name=name), outputs_mask=explainer.outputs_mask
    )
    own_policy = copy.deepcopy(policy)
    return Case(own_policy, state, reference, action, saliency, spec, explainer=lambda: explainer)


def black_reference(state: np.ndarray) -> Reference:
    """Return the reference that is all zeros, for states of this shape."""
    return Reference("black", find_game("toy"), np.zeros_like(state), np.zeros_like(state))


def _common_fingerprint(code: Code, device: str) -> Fingerprint:
    """Ask about bright blocks on black, of an Atari state's size, before a random network."""
    random = np.random.RandomState(0)
    lit = np.kron(random.rand(14, 14) < 0.1, np.ones((6, 6), np.uint8))
    states = lit * random.randint(64, 256, (1, 4, 84, 84), np.uint8)
    policy = nn.Sequential(nn.Conv2d(4, 4, 6, 6), nn.ReLU(), nn.Flatten(), nn.Linear(784, 4))
    for weights in policy.eval().requires_grad_(False).parameters():
        weights.copy_(torch.tensor(random.normal(0, 0.1, tuple(weights.shape))))
    answers = _answers(code, policy, states, black_reference(states[0]), device)
    entry: Any = code.entry if isinstance(code, PluginMetric) else code.source
    package = entry.source.module.partition(".")[0] if isinstance(entry.source, InModule) else ""
    modules = imported_modules_digest(files_run(), package)
    return Fingerprint(modules=modules, common=answers, hardware=hardware(device))


def _env_fingerprint(code: Code, data: Dataset, cache: Cache, device: str) -> Fingerprint:
    states = data.states(cache)["states"][:FINGERPRINT_STATES]
    answers: tuple[Answer, ...] = ()
    for run in data.sharing_a_policy(range(len(states))):
        policy = data.policy(cache, run.start)
        answers += _answers(code, policy, states[run], data.reference(cache), device)
    return Fingerprint(on_env=answers, hardware=hardware(device))


def _answers(
    code: Code, policy: nn.Module, states: np.ndarray, reference: Reference, device: str
) -> tuple[Answer, ...]:
    if isinstance(code, PluginMetric):
        return _metric_answers(code, policy, states, reference)

    def build() -> Any:
        seed_globals(0)
        return code.build(copy.deepcopy(policy).to(device), reference, seed=0)

    if code.learned:  # It has no answers before its fit, but making it imports its modules.
        with suppress(Exception, SystemExit):
            build()
        return ()
    actions = np.array([action_probabilities(policy, state).argmax() for state in states])
    return answers_of(build, states, actions, device)


def _metric_answers(
    metric: PluginMetric, policy: nn.Module, states: np.ndarray, reference: Reference
) -> tuple[Answer, ...]:
    answers: list[Answer] = []
    for state in states:
        for name in ("contrast", "random"):
            case = case_of(name, policy, state, reference)
            seed_globals(0)
            try:
                answers += map(summarise, metric.measure(case).values())
            except (Exception, SystemExit):  # The jobs that call it will say why.
                answers.append(())
    return tuple(answers)
