"""Testing an explainer or a metric against its contract, on the toy game."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from agents import find_game, load_agent
from agents.play import at_random, play
from agents.references import to_float
from bench.errors import InputError
from bench.fingerprints import black_reference, case_of
from bench.jobs.job import Failure
from bench.jobs.process import ProcessDiedError
from bench.jobs.workers import Workers
from bench.metrics import Metric
from bench.metrics import plugin as metric_plugin
from bench.metrics import registry as metrics
from bench.metrics.plugin import PluginMetric
from bench.settings import grouped
from explainers import ExplainerError, contract, registry
from explainers.loading.sources import Entry, SourceError, find_entry

Finding = tuple[str, str | None]
"""A check's name, with its failure or None."""


def check_plugin(spec: str, options: Mapping[str, Any]) -> list[Finding]:
    """Run every check in a process of its own, which the plugin may crash."""
    installed = {name: entry for name, entry in metrics.entries().items() if not entry.built_in}
    entry = find_entry("explainer or metric", spec, installed | registry.entries())
    values = grouped(options, [entry.name]).get(entry.name, {})
    with Workers(jobs=1) as workers:
        try:
            return workers.call_afresh(_outcomes, entry, values)
        except ProcessDiedError as error:
            return [("runs", str(error))]


def _outcomes(entry: Entry, values: dict[str, Any]) -> list[Finding]:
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


def _metric_outcomes(entry: Entry, values: dict[str, Any], state: np.ndarray) -> Iterator[Finding]:
    new_case = partial(
        case_of, policy=load_agent("toy"), state=state, reference=black_reference(state)
    )
    return metric_plugin.outcomes(PluginMetric(entry, values), new_case)
