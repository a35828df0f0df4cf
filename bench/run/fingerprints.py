"""Knowing a user's explainers and metrics by what they do.

Each run puts a few fixed states to them, in workers that have run no older version. The answers
are part of the identity, so retrained weights or a changed variable recompute the row. A fixed
synthetic state is among them, whose answer also tells whether two envs had the same code. What
these states do not show, `rechecking` looks for in the cached work itself.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from agents import find_game
from agents.play import action_probabilities
from agents.references import Reference, to_float
from bench.datasets.dataset import Dataset
from bench.errors import RunError
from bench.identity import Answer, Fingerprint, Identity, summarise
from bench.jobs.cache import Cache
from bench.jobs.process import ProcessDiedError
from bench.jobs.progress import waiting_for
from bench.jobs.scheduler import Scheduler
from bench.maps.spec import ExplainerSpec
from bench.maps.trial import Trial, explain_each, seed_globals, tag_of
from bench.metrics.case import Case
from bench.metrics.plugin import PluginMetric
from bench.store.provenance import hardware
from explainers import create, registry
from explainers.loading.digests import imported_modules_digest
from explainers.loading.files import files_run
from explainers.loading.sources import InModule
from explainers.maps import as_map

Code = TypeVar("Code", ExplainerSpec, PluginMetric)
FIRST_STATES = 2
SHORT_FIT_STATES = 40


@dataclass
class Fingerprinter:
    """Takes the fingerprints of one run."""

    scheduler: Scheduler
    device: str
    _common: dict[str, Fingerprint] = field(default_factory=dict)
    """The part that no env decides, by the digest of the code. All the run's envs share it."""

    def with_fingerprint(self, code: Code, data: Dataset) -> Code:
        """Return a user's explainer or metric with its fingerprint on one env."""
        workers, cache = self.scheduler.workers, self.scheduler.cache
        key = code.identity.code_digest
        if key not in self._common:
            self._common[key] = _ask(workers.call_afresh, _common_fingerprint, code, self.device)
        if getattr(code, "learned", False):
            self.scheduler.run([data.valid, *data.recalls["valid"]], "validation states")
        with waiting_for(f"the fingerprint of {code.identity.name}"):
            on_env = _ask(workers.call_locally, _env_fingerprint, code, data, cache, self.device)
        answers = {"on_env": on_env.on_env, "by_action": on_env.by_action}
        fingerprint = self._common[key].model_copy(update=answers)
        code = code.with_identity(
            fingerprint=fingerprint.as_known(cache, key, data.agent.cache_identity)
        )
        if workers.address:
            self.require_unchanged(code, data)
        return code

    def require_unchanged(self, code: Code, data: Dataset) -> None:
        """Discard the work of code that answers otherwise than when the run began, and stop."""
        workers, cache = self.scheduler.workers, self.scheduler.cache
        before = code.identity.fingerprint
        if not (before and before.on_env):
            return

        def answers_now(call: Callable[..., Any]) -> Fingerprint:
            workers.forget_users_code()
            return _ask(call, _first_states_fingerprint, code, data, cache, self.device)

        after = answers_now(workers.call)
        # Code that can no longer run has computed nothing new either.
        if not after.on_env or after.matches(before.on_first_states()):
            return
        if after.matches(answers_now(workers.call)):  # Or it answers at random.
            cache.discard([tag_of(code.identity, data)])
            raise RunError(
                f"What {code.identity.name} reads was changed during the run, or a cluster sees "
                "other files or variables. Make them the same, and run the same command again."
            )


def _ask(call: Callable[..., Any], function: Any, code: Code, *arguments: Any) -> Fingerprint:
    name = code.name if isinstance(code, PluginMetric) else code.label
    try:
        return call(function, code, *arguments, users_code=name)
    except ProcessDiedError:  # The jobs that call it will say so.
        return Fingerprint()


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
    fingerprint = _first_states_fingerprint(code, data, cache, device)
    if isinstance(code, PluginMetric):
        return fingerprint
    return fingerprint.model_copy(update={"by_action": _by_action(code, data, cache, device)})


def _first_states_fingerprint(code: Code, data: Dataset, cache: Cache, device: str) -> Fingerprint:
    states = data.states(cache)["states"][:FIRST_STATES]
    answers: tuple[Answer, ...] = ()
    for run in data.sharing_a_policy(range(len(states))):
        policy = data.policy(cache, run.start)
        answers += _answers(code, policy, states[run], data.reference(cache), device)
    return Fingerprint(on_env=answers, hardware=hardware(device))


def _by_action(spec: ExplainerSpec, data: Dataset, cache: Cache, device: str) -> tuple[Answer, ...]:
    """Return an explainer's answers on the first state of each action that the agent takes."""
    split = data.states(cache)
    _, numbers = np.unique(split["actions"], return_index=True)
    trial = Trial(data, spec, seed=0, device=device)
    weights = None
    if spec.learned:
        try:
            trial, weights = _short_fit(trial, cache)
        except (Exception, SystemExit):  # It may need more states.
            return ()

    def build(number: int) -> Any:
        explainer = trial.unfitted(trial.policy(cache, number), data.reference(cache))
        if weights is not None:
            explainer.load_state_dict(copy.deepcopy(weights))
        return explainer

    answers: tuple[Answer, ...] = ()
    for group in numbers[:, None] if data.agent.needs_context else [numbers]:
        asked = split["states"][group], split["actions"][group]
        answers += _maps(partial(build, int(group[0])), *asked, trial.device)
    return answers


def _short_fit(trial: Trial, cache: Cache) -> tuple[Trial, dict[str, torch.Tensor]]:
    """Fit under `check_options` on a few validation states, and on the CPU, where fits repeat."""
    options = trial.spec.options | dict(trial.spec.load_class().check_options)
    trial = replace(trial, spec=replace(trial.spec, options=options), device="cpu")
    policy = trial.policy(cache)
    valid = trial.samples("valid", policy, cache)
    few = replace(valid, states=valid.states[:SHORT_FIT_STATES])
    explainer = trial.unfitted(policy, trial.data.reference(cache))
    explainer.fit(few, few)
    return trial, explainer.state_dict()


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
    return _maps(build, states, actions, device)


def _maps(
    build: Callable[[], Any], states: np.ndarray, actions: np.ndarray, device: str
) -> tuple[Answer, ...]:
    """Summarise an explainer's maps. One that fails has none, and the jobs will say why."""
    try:
        outputs = explain_each(build(), states, actions, device)
        return tuple(summarise(as_map(each, states.shape[1:], False)) for each in outputs)
    except (Exception, SystemExit):
        return ()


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
