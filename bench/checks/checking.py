"""Testing an explainer or a metric against its contract, with any game and agent."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import nn

from agents import find_game, load_agent
from agents.contexts import bind
from agents.continuous import TypicalActions, TypicalChoice
from agents.play import at_random, play, with_contexts
from agents.references import to_float
from bench.datasets.agent import weights_variable
from bench.errors import InputError
from bench.jobs.process import ProcessDiedError
from bench.jobs.workers import Workers
from bench.metrics import Case, Metric
from bench.metrics import plugin as metric_plugin
from bench.metrics import registry as metrics
from bench.metrics.plugin import PluginMetric
from bench.run.fingerprints import black_reference, case_of
from bench.settings import TYPICAL_ACTIONS, grouped
from explainers import ExplainerError, contract, registry
from explainers.diagnosis import describe_error
from explainers.loading.sources import Entry, SourceError, find_entry

Finding = tuple[str, str | None]
"""A check's name, with its failure or None."""
STATES = 60


def check_plugin(
    spec: str,
    options: Mapping[str, Any],
    env: str = "toy",
    agent: str | None = None,
    weights: Path | None = None,
    cache: Path | None = None,
) -> list[Finding]:
    """Run every check in a process of its own, which the plugin may crash."""
    installed = {name: entry for name, entry in metrics.entries().items() if not entry.built_in}
    entry = find_entry("explainer or metric", spec, installed | registry.entries())
    values = grouped(options, [entry.name]).get(entry.name, {})
    with weights_variable(weights), Workers(jobs=1) as workers:
        try:
            return workers.call_afresh(_outcomes, entry, values, env, agent, weights, cache)
        except ProcessDiedError as error:
            return [("runs", str(error))]


def _outcomes(
    entry: Entry,
    values: dict[str, Any],
    env: str,
    agent: str | None,
    weights: Path | None,
    cache: Path | None,
) -> list[Finding]:
    policy, states = _policy_and_states(env, agent, weights, cache)
    try:
        cls = entry.source.load()
        if isinstance(cls, type) and issubclass(cls, Metric):
            return _metric_outcomes(PluginMetric(entry, values), policy, states[0])
        case = contract.Case(policy, torch.zeros_like, to_float(states))
        return list(contract.outcomes(registry.load(entry.source), case, values))
    except (ExplainerError, InputError, SourceError):
        raise
    except (Exception, SystemExit) as error:
        return [("loads", f"{describe_error(error)} Mend that first.")]


def _metric_outcomes(metric: PluginMetric, policy: nn.Module, state: np.ndarray) -> list[Finding]:
    def new_case(name: str) -> Case:
        if name == "gradient" and not getattr(policy, "has_gradients", True):
            name = "occlusion"
        return case_of(name, policy, state, black_reference(state))

    return list(metric_plugin.outcomes(metric, new_case))


def _policy_and_states(
    env: str, agent: str | None, weights: Path | None, cache: Path | None
) -> tuple[nn.Module, np.ndarray]:
    """Return the agent as a run gives it to a plugin, and the uint8 states of some random play.

    The agent keeps the context of the last of those states.
    """
    game = find_game(env)
    policy = load_agent(game, agent, weights=weights, cache=cache)
    with game.make() as emulator:
        actions = game.actions(emulator)
    states: list[np.ndarray] = []
    contexts = []
    for seed in count():
        steps = play(game, at_random(actions, seed), seed, max_steps=STATES - len(states))
        for step, context in with_contexts(policy, steps):
            states.append(step.state)
            contexts.append(context)
        if len(states) == STATES:
            break
    pixels = np.stack(states)
    bound = bind(policy, contexts[-1])
    if not isinstance(actions, Box):
        return bound, pixels
    with torch.no_grad():
        taken = bind(policy, *contexts)(to_float(pixels)).numpy()
    return TypicalChoice(bound, TypicalActions.of(taken, actions, TYPICAL_ACTIONS)), pixels
