"""From `--metrics` to the metrics of a run."""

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
from explainers.loading.catalog import Entry, find_entry

RESERVED = ("env", "explainer", "seed", "state", "episode", "action", "confidence", "predicted")
"""Columns of the per-state tables."""


@dataclass(frozen=True)
class Selection:
    metrics: dict[str, Metric]
    """By name, in the order of their columns."""
    shown: set[str]
    """Those that were asked for. The others are only required by them, and get no table."""
    failures: dict[str, Failure]
    """Of plugins that could not be imported."""

    def only(self, names: set[str]) -> "Selection":
        """Those of `names`, and what they require."""
        wanted = names.union(*(self.metrics[name].requires for name in names))
        metrics = {name: metric for name, metric in self.metrics.items() if name in wanted}
        return Selection(metrics, self.shown & names, self.failures)


def find_metrics(specs: list[Any], deep: bool = True) -> list[Entry]:
    """From names, `audit`, `file.py:Class` and classes. It imports no metric."""
    if not specs:
        raise InputError("--metrics is empty. Give names, such as fidelity,auc.")
    known = registry.entries()
    found: dict[str, Entry] = {}
    for spec in specs:
        if isinstance(spec, str) and spec.strip().lower() == "audit":
            groups = ("audit", "deep audit") if deep else ("audit",)
            entries = [entry for entry in known.values() if entry.group in groups]
        else:
            entries = [find_entry("metric", spec, known, "audit")]
        for entry in entries:
            is_taken = not entry.built_in and entry.name in SECTIONS
            is_taken |= entry.name in known and known[entry.name].built_in != entry.built_in
            if is_taken or found.setdefault(entry.name, entry) != entry:
                raise InputError(f"The name {entry.name!r} is taken. Rename your metric's class.")
    return list(found.values())


def load_metrics(
    entries: list[Entry], settings: Settings, assigned: Options, workers: Workers
) -> Selection:
    """A plugin that cannot be imported fails alone. Bad options and columns are raised."""
    assigned = {entry.name: assigned.get(entry.name, {}) for entry in entries}
    built_in = {entry.name: _built_in(entry, settings, assigned) for entry in registry.built_in()}
    plugins, failures = {}, {}
    for entry in (entry for entry in entries if not entry.built_in):
        try:
            plugin = workers.call_locally(PluginMetric, entry, assigned.get(entry.name, {}))
        except ProcessDiedError as error:
            failures[entry.name] = Failure(str(error), f"{error}\n")
            continue
        if plugin.failure:
            failures[entry.name] = plugin.failure
        else:
            plugins[entry.name] = plugin
    _refuse_shared_columns(built_in | plugins)
    asked = {entry.name for entry in entries} - set(failures)
    if not asked:
        name, failure = next(iter(failures.items()))
        raise RunError(f"The metric {name} failed: {failure.reason}")
    return Selection(built_in | plugins, asked, failures).only(asked)


def _built_in(entry: Entry, settings: Settings, assigned: Options) -> Metric:
    cls = entry.source.load()
    if not cls.section:
        return cls({} if entry.name in SECTIONS else assigned.get(entry.name, {}))
    section = getattr(settings, cls.section)
    return cls({option.name: getattr(section, option.name) for option in fields(cls.Options)})


def _refuse_shared_columns(metrics: dict[str, Any]) -> None:
    owners = dict.fromkeys(RESERVED, "the per-state tables")
    for name, metric in metrics.items():
        for column in metric.columns:
            if (owner := owners.setdefault(column.name, name)) != name:
                raise InputError(
                    f"The column {column.name!r} of {name} is also one of {owner}. Rename it."
                )
