"""Testing an explainer or a metric against its contract, on the toy game."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from agents import find_game, load_agent
from agents.play import action_probabilities, at_random, play
from agents.references import Reference, to_float
from bench.errors import InputError
from bench.identity import Identity
from bench.jobs.job import Failure
from bench.jobs.process import ProcessDiedError
from bench.jobs.workers import Workers
from bench.maps.spec import ExplainerSpec
from bench.metrics import Case, Metric
from bench.metrics import contract as metric_contract
from bench.metrics import registry as metrics
from bench.metrics.plugin import PluginMetric
from bench.settings import by_owner
from explainers import ExplainerError, contract, create, registry
from explainers.loading.catalog import Entry, find_entry
from explainers.loading.sources import SourceError

Outcome = tuple[str, str | None]
"""A check's name, with its failure or None."""


def check_plugin(spec: str, options: Mapping[str, Any]) -> list[Outcome]:
    """In a process of its own, which the plugin may crash."""
    installed = {name: entry for name, entry in metrics.entries().items() if not entry.built_in}
    entry = find_entry("explainer or metric", spec, installed | registry.entries())
    values = by_owner(options, [entry.name]).get(entry.name, {})
    with Workers(jobs=1) as workers:
        try:
            return workers.call_locally(_outcomes, entry, values)
        except ProcessDiedError as error:
            return [("runs", str(error))]


def _outcomes(entry: Entry, values: dict[str, Any]) -> list[Outcome]:
    states = np.stack([step.state for step in play(find_game("toy"), at_random(5, 0), seed=0)])
    try:
        cls = entry.source.load()
        if isinstance(cls, type) and issubclass(cls, Metric):
            return list(_metric_outcomes(entry, values, states[0]))
        case = contract.Case(load_agent("toy"), torch.zeros_like, to_float(states))
        return list(contract.outcomes(registry.load(entry.source), case, values))
    except (ExplainerError, InputError, SourceError):
        raise
    except (Exception, SystemExit) as error:
        return [("loads", f"{Failure.of(error).reason.rstrip('.')}. Mend that first.")]


def _metric_outcomes(entry: Entry, values: dict[str, Any], state: np.ndarray) -> Iterator[Outcome]:
    policy, black = load_agent("toy"), np.zeros_like(state)
    reference = Reference("black", find_game("toy"), black, black)
    action = int(action_probabilities(policy, state).argmax())

    def new_case(name: str) -> Case:
        explainer = create(name, policy, reference)
        saliency = explainer.explain(to_float(state), action).numpy()
        spec = ExplainerSpec(
            name, registry.find(name), Identity(name=name), outputs_mask=explainer.outputs_mask
        )
        own_policy = copy.deepcopy(policy)
        return Case(
            own_policy, state, reference, action, saliency, spec, explainer=lambda: explainer
        )

    return metric_contract.outcomes(PluginMetric(entry, values), new_case)
