"""Making the metrics that a run was asked for."""

from dataclasses import dataclass, fields
from typing import Any

from bench.errors import InputError, RunError
from bench.jobs.job import Failure
from bench.jobs.process import ProcessDiedError
from bench.jobs.workers import Workers
from bench.metrics import registry
from bench.metrics.base import Metric
from bench.metrics.plugin import PluginMetric
from bench.settings import SECTIONS, Options, Settings
from explainers.loading.sources import Entry

RESERVED = ("env", "explainer", "seed", "state", "episode", "action", "confidence", "predicted")
"""The columns that every per-state table may have."""


@dataclass(frozen=True)
class MetricSet:
    """The metrics of a run."""

    metrics: dict[str, Metric]
    """They are by name, in the order of their columns."""
    shown: set[str]
    """The names that were asked for. The others are only required by those, and get no table."""
    failures: dict[str, Failure]
    """Why each plugin that could not be imported failed."""

    def only(self, names: set[str]) -> "MetricSet":
        """Return the metrics called `names`, with those that they require."""
        wanted = names.union(*(self.metrics[name].requires for name in names))
        metrics = {name: metric for name, metric in self.metrics.items() if name in wanted}
        return MetricSet(metrics, self.shown & names, self.failures)


def load_metrics(
    entries: list[Entry], settings: Settings, assigned: Options, workers: Workers
) -> MetricSet:
    """Make the metrics. A plugin that cannot be imported fails alone, and bad input is raised."""
    assigned = {entry.name: assigned.get(entry.name, {}) for entry in entries}
    metrics = {entry.name: _built_in(entry, settings, assigned) for entry in registry.built_in()}
    failures = {}
    for entry in entries:
        if entry.built_in:
            continue
        try:
            values = assigned[entry.name]
            plugin = workers.call_afresh(PluginMetric, entry, values, users_code=entry.name)
        except ProcessDiedError as error:
            failures[entry.name] = Failure.without_traceback(error)
            continue
        if plugin.failure:
            failures[entry.name] = plugin.failure
        else:
            metrics[entry.name] = plugin
    _refuse_shared_columns(metrics)
    asked = {entry.name for entry in entries} - set(failures)
    if not asked:
        name, failure = next(iter(failures.items()))
        raise RunError(f"The metric {name} failed: {failure.reason}")
    return MetricSet(metrics, asked, failures).only(asked)


def _built_in(entry: Entry, settings: Settings, assigned: Options) -> Metric:
    cls = entry.source.load()
    if not cls.sections:
        return cls({} if entry.name in SECTIONS else assigned.get(entry.name, {}))
    values: dict[str, Any] = {}
    for section in cls.sections:
        values |= getattr(settings, section).model_dump()
    return cls({option.name: values[option.name] for option in fields(cls.Options)})


def _refuse_shared_columns(metrics: dict[str, Any]) -> None:
    owners = dict.fromkeys(RESERVED, "the per-state tables")
    for name, metric in metrics.items():
        for column in metric.columns:
            if (owner := owners.setdefault(column.name, name)) != name:
                raise InputError(
                    f"The column {column.name!r} of {name} is also one of {owner}. Rename it."
                )
