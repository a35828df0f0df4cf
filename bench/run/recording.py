"""Turning one env's finished jobs into records, and storing them."""

from collections.abc import Iterable
from dataclasses import dataclass
from statistics import mean
from typing import Any

import pandas as pd

from bench.files import Arrays
from bench.identity import without_folders
from bench.jobs.cache import Cache
from bench.jobs.job import Failure, Job
from bench.jobs.scheduler import Failures
from bench.maps.explaining import Explain, shards
from bench.metrics import registry as metric_registry
from bench.metrics.base import Measured
from bench.metrics.selection import MetricSet
from bench.run.arguments import Setup
from bench.run.copying import copies
from bench.run.plan import EnvPlan, RowPlan, SeedPlan
from bench.store.folders import Result, StoredRow
from bench.store.provenance import package_of
from bench.store.records import (
    FIRST_OWN_POSITION,
    AgentScores,
    Experiment,
    Measurement,
    Provenance,
    Record,
    distinct,
    overall_provenance,
)
from bench.store.transactions import locked
from bench.store.updating import EnvStore
from explainers import registry as explainer_registry

WHOLE_ROW = ""
"""This stands in for a metric's name where the explainer itself failed."""


@dataclass(frozen=True)
class Recorder:
    """This stores the results of one env."""

    setup: Setup
    plan: EnvPlan
    cache: Cache

    def store(self, failed: Failures, metrics: MetricSet) -> list[str]:
        """Store every row, and return a line for each thing that was asked for and failed."""
        plan, store = self.plan, self.plan.store
        failures = {row.spec.label: _failures_of(row, failed) for row in plan.rows}
        rows = [self._row(row, failures[row.spec.label]) for row in plan.rows]
        logs = {label: _log(own) for label, own in failures.items() if own}
        with locked(store.results):
            copied = copies(plan, store.rows(), metrics) if plan.published else []
            trace = plan.data.trace.to_json()
            store.save(plan.conditions, trace, copied + rows, logs, metrics.metrics)

        problems = []
        for row in plan.rows:
            failure = failures[row.spec.label].get(WHOLE_ROW)
            if failure and failure.is_unsupported:
                del failures[row.spec.label]
                if row.requested.by_name:
                    reason = failure.reason
                    problems.append(f"{row.spec.label} cannot explain {plan.name}: {reason}.")
        problems += _problems(store, failures)
        if self.setup.arguments.metrics is not None and _skipped_every_rule(rows):
            problems.append(f"Truth was not measured on {plan.name}: every rule was skipped.")
        return problems

    def _row(self, row: RowPlan, failures: dict[str, Failure]) -> StoredRow:
        if row.spec.skipped or WHOLE_ROW in failures:
            is_skipped = row.spec.skipped or failures[WHOLE_ROW].is_unsupported
            status = "skipped" if is_skipped else "failed"
            reason = without_folders(row.spec.skipped or failures[WHOLE_ROW].reason)
            record = self._record(row, seed=None, status=status, reason=reason)
            return StoredRow([Result(record, None)])
        results = []
        pictures: dict[str, Arrays] = {}
        for seed in row.seeds:
            found = {}
            for name, jobs in seed.jobs.items():
                if name not in failures:
                    found[name] = row.metrics.metrics[name].collect(jobs, self.cache)
            results.append(self._result(row, seed, found, failures))
            pictures |= {name: one.pictures for name, one in found.items() if one.pictures}
        return StoredRow(sorted(results, key=lambda result: result.record.seed or 0), pictures)

    def _result(
        self,
        row: RowPlan,
        seed: SeedPlan,
        found: dict[str, Measured],
        failures: dict[str, Failure],
    ) -> Result:
        trial = seed.trial
        fit, fit_notes, maps = "", {}, []
        if trial.fit and any(row.metrics.metrics[name].uses_fit for name in found):
            fit = trial.fit.weights_digest(self.cache)
            fit_notes = trial.fit.notes(self.cache)
        if "fidelity" in found:  # It comes with every metric that scores the test states' maps.
            maps = [Explain(trial, shard) for shard in shards(self.setup.settings.states)]
        measurements = {}
        for name, measured in found.items():
            measurements[name] = self._measurement(row, name, measured, seed.jobs[name], fit)
        table = self._table(found.values())
        record = self._record(
            row,
            seed=trial.seed if trial.spec.stochastic else None,
            status="ok",
            lines=len(table),
            measurements=measurements,
            failures={name: without_folders(failure.reason) for name, failure in failures.items()},
            fit=fit,
            fit_notes=fit_notes,
            maps=[self.cache.address(job) for job in maps],
        )
        record.provenance = overall_provenance(measurements.values()) or record.provenance
        return Result(record, table)

    def _table(self, found: Iterable[Measured]) -> pd.DataFrame:
        scored = pd.DataFrame(index=range(self.setup.settings.states))
        table = pd.concat([scored, *(one.table for one in found if len(one.table))], axis=1)
        table = table.sort_index().rename_axis("state")
        split = self.plan.data.states(self.cache)
        keys = {"episode": split["episodes"][table.index], "action": split["actions"][table.index]}
        return pd.concat([pd.DataFrame(keys, table.index), table], axis=1).astype(float)

    def _measurement(
        self, row: RowPlan, name: str, measured: Measured, jobs: list[Job], fit: str
    ) -> Measurement:
        metric: Any = row.metrics.metrics[name]
        identity = metric.identity
        if measured.inputs:
            identity = identity.model_copy(update={"inputs": measured.inputs})
        return Measurement(
            identity=identity,
            fit=fit if metric.uses_fit else None,
            position=_position(name, [entry.name for entry in metric_registry.built_in()]),
            shown=name in row.metrics.shown,
            columns=list(metric.columns),
            fields=list(measured.table) if len(measured.table) else [],
            details=measured.details,
            provenance=self._provenances(jobs),
        )

    def _provenances(self, jobs: list[Job]) -> list[Provenance]:
        """Return where some jobs were computed, and the maps that they scored."""
        maps = []
        for job in jobs:
            maps += [need for need in job.needs if isinstance(need, Explain)]
        origins = filter(None, map(self.cache.provenance_of, [*maps, *jobs]))
        found = distinct(self._provenance(origin) for origin in origins)
        return found or [self._provenance(self.cache.own_provenance)]

    def _provenance(self, origin: dict[str, Any]) -> Provenance:
        return Provenance(command=self.setup.command, **origin)

    def _record(self, row: RowPlan, **outcome: Any) -> Record:
        spec, trace = row.spec, self.plan.data.trace
        distribution = getattr(spec.source, "distribution", "")
        stock = [entry.name for entry in explainer_registry.built_in()] if spec.is_stock else []
        return Record(
            env=self.plan.name,
            env_title=self.plan.env.title + (", value" if trace.value else ""),
            explainer=spec.label,
            title=spec.title,
            control=spec.is_control,
            position=_position(spec.label, stock),
            identity=Experiment(
                conditions=self.plan.conditions,
                explainer=spec.stored_identity(self.setup.settings.precision),
            ),
            set_by_game=self.setup.set_by_game(row.requested),
            agent=AgentScores(
                name=self.plan.agent.name,
                score=trace.score,
                random_score=mean(trace.random_scores),
                beats_random=trace.beats_random(),
                action_names=trace.action_names,
                outside_changes=self.cache.read(self.plan.outside_changes)["share"].item(),
            ),
            citation=spec.citation,
            package=package_of(distribution) if distribution else None,
            provenance=self._provenance(self.cache.own_provenance),
            **outcome,
        )


def _position(name: str, built_in: list[str]) -> int:
    return built_in.index(name) if name in built_in else FIRST_OWN_POSITION


def _failures_of(row: RowPlan, failed: Failures) -> dict[str, Failure]:
    """Return a row's failures by metric. A seed's failure to make maps fails the whole row."""
    if row.spec.failure:
        return {WHOLE_ROW: row.spec.failure}
    found = dict(row.metrics.failures)
    for seed in row.seeds:
        own = {}
        for name, jobs in seed.jobs.items():
            for job in jobs:
                if job.key in failed:
                    own[name] = failed[job.key]
        if "fidelity" in own or (own and own.keys() == seed.jobs.keys()):
            return {WHOLE_ROW: next(iter(own.values()))}
        found |= own
    return found


def _skipped_every_rule(rows: list[StoredRow]) -> bool:
    """Tell whether truth was asked for, and none of its rules could be scored."""
    rules = []
    for row in rows:
        for result in row.results:
            for measured in result.record.measurements.values():
                rules += measured.details.get("rules", {}).values()
    return bool(rules) and all(rule["skipped"] for rule in rules)


def _log(failures: dict[str, Failure]) -> str:
    return "\n".join(f"{name}\n{failure.traceback}".lstrip() for name, failure in failures.items())


def _problems(store: EnvStore, failures: dict[str, dict[str, Failure]]) -> list[str]:
    """Return a line for each row and each metric that failed."""
    finished = {record.explainer for record in store.folder.records() if record.status == "ok"}
    lines = []
    rows_by_metric: dict[str, list[str]] = {}
    for label, own in failures.items():
        if WHOLE_ROW in own:
            kept = ", and keeps its earlier results" if label in finished else ""
            lines.append(f"{label} failed on {store.env}{kept}: see {store.log(label)}")
        for metric in own.keys() - {WHOLE_ROW}:
            rows_by_metric.setdefault(metric, []).append(label)
    for metric, labels in sorted(rows_by_metric.items()):
        lines.append(
            f"The metric {metric} failed on {store.env} for {', '.join(labels)}: see "
            f"{store.log(labels[0])}"
        )
    return lines
