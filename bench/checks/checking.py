"""Testing an explainer or a metric against its contract, with any game and agent."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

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

STATES = 60


class Outcome(NamedTuple):
    """This is what `check` found."""

    checks: list[tuple[str, str | None]]
    """Each check's name, with its failure or None."""
    remarks: Sequence[str] = ()


def check_plugin(
    spec: str,
    options: Mapping[str, Any],
    env: str = "toy",
    agent: str | None = None,
    weights: Path | None = None,
    cache: Path | None = None,
) -> Outcome:
    """Run every check in a process of its own, which the plugin may crash."""
    installed = {name: entry for name, entry in metrics.entries().items() if not entry.built_in}
    entry = find_entry("explainer or metric", spec, installed | registry.entries())
    assigned = grouped(options, [entry.name])
    values = assigned.get(entry.name, {})
    image = assigned.get("collect", {}).get("image", "")
    with weights_variable(weights), Workers(jobs=1) as workers:
        try:
            given = entry, values, env, image, agent, weights, cache
            return workers.call_afresh(_outcomes, *given, users_code=entry.name)
        except ProcessDiedError as error:
            return Outcome([("runs", str(error))])


def _outcomes(
    entry: Entry,
    values: dict[str, Any],
    env: str,
    image: str,
    agent: str | None,
    weights: Path | None,
    cache: Path | None,
) -> Outcome:
    game = find_game(env).showing(image)
    played = load_agent(game, agent, weights=weights, cache=cache)
    policy, states = in_random_play(game, played, STATES)
    try:
        cls = entry.source.load()
        if isinstance(cls, type) and issubclass(cls, Metric):
            return _metric_outcomes(PluginMetric(entry, values), policy, states[0])
        case = contract.Case(policy, torch.zeros_like, to_float(states))
        checks = list(contract.outcomes(registry.load(entry.source), case, values))
        has_failed = any(failure for _, failure in checks)
        return Outcome(checks, [] if has_failed else contract.remarks(cls, case, values))
    except (ExplainerError, InputError, SourceError):
        raise
    except (Exception, SystemExit) as error:
        return Outcome([("loads", f"{describe_error(error)} Mend that first.")])


def _metric_outcomes(metric: PluginMetric, policy: nn.Module, state: np.ndarray) -> Outcome:
    def new_case(name: str) -> Case:
        if name == "gradient" and not getattr(policy, "has_gradients", True):
            name = "occlusion"
        return case_of(name, policy, state, black_reference(state))

    return Outcome(list(metric_plugin.outcomes(metric, new_case)))
