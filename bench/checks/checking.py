"""Testing an explainer or a metric against its contract, with any game and agent."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from agents import find_game, load_agent
from agents.references import to_float
from bench.datasets.agent import weights_variable
from bench.datasets.examples import in_random_play
from bench.errors import InputError
from bench.jobs.process import ProcessDiedError
from bench.jobs.workers import Workers
from bench.metrics import Case, Metric
from bench.metrics import plugin as metric_plugin
from bench.metrics import registry as metrics
from bench.metrics.plugin import PluginMetric
from bench.run.fingerprints import black_reference, case_of
from bench.settings import grouped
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
    assigned = grouped(options, [entry.name])
    values = assigned.get(entry.name, {})
    image = assigned.get("collect", {}).get("image", "")
    with weights_variable(weights), Workers(jobs=1) as workers:
        try:
            return workers.call_afresh(_outcomes, entry, values, env, image, agent, weights, cache)
        except ProcessDiedError as error:
            return [("runs", str(error))]


def _outcomes(
    entry: Entry,
    values: dict[str, Any],
    env: str,
    image: str,
    agent: str | None,
    weights: Path | None,
    cache: Path | None,
) -> list[Finding]:
    game = find_game(env).showing(image)
    played = load_agent(game, agent, weights=weights, cache=cache)
    policy, states = in_random_play(game, played, STATES)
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
