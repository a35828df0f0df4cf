"""Turning finished jobs into records."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bench.datasets.agent import AgentSpec
from bench.datasets.dataset import Dataset
from bench.datasets.format1 import as_format_1_named_it
from bench.datasets.trace import Trace
from bench.files import Arrays
from bench.identity import digest, without_folders
from bench.jobs.cache import Cache
from bench.jobs.job import Failure, Job
from bench.jobs.scheduler import Failures
from bench.maps.explaining import Explain, shards
from bench.maps.spec import ExplainerSpec
from bench.metrics import registry as metrics
from bench.metrics.base import Measured
from bench.metrics.choices import Selection
from bench.runs.plan import Plan, Request
from bench.settings import Settings
from bench.store.folders import Result, StoredRow
from bench.store.records import (
    FIRST_OWN_POSITION,
    AgentScores,
    Conditions,
    Experiment,
    Measurement,
    Method,
    Provenance,
    Record,
    distinct,
    overall_provenance,
)
from explainers import registry as explainers

WHOLE_ROW = ""
"""Stands in for a metric's name, where the explainer itself failed."""


def conditions(settings: Settings, agent: AgentSpec, trace: Trace | None = None) -> Conditions:
    """As far as they are known before the states are there."""
    known = trace or Trace(game=agent.game.identity, agent=agent.digest, collect=settings.collect)
    former = as_format_1_named_it(known, agent)
    in_format_1 = {"agent": former.agent, "testset": former.digest}
    return Conditions(
        agent=agent.digest,
        testset=trace.digest if trace else "",
        split=settings.split,
        states=settings.states,
        reference=settings.reference,
        reference_digest="",
        max_points=settings.curve.max_points,
        in_format_1={} if former.digest == known.digest else in_format_1,
    )


def method(spec: ExplainerSpec, precision: str) -> Method:
    """Controls never query the agent."""
    return Method(
        **dict(spec.identity),
        outputs_mask=spec.outputs_mask,
        signed=spec.signed,
        precision="float32" if spec.is_control else precision,
    )


def failures_of(request: Request, plans: list[Plan], failed: Failures) -> dict[str, Failure]:
    """By metric. Any seed's failure to make the scored maps fails the whole row."""
    if request.spec.failure:
        return {WHOLE_ROW: request.spec.failure}
    found = dict(request.selection.failures)
    for plan in plans:
        own = {n: failed[j.key] for n, jobs in plan.jobs.items() for j in jobs if j.key in failed}
        if "fidelity" in own or (own and own.keys() == plan.jobs.keys()):
            return {WHOLE_ROW: next(iter(own.values()))}
        found |= own
    return found


@dataclass(frozen=True)
class Recorder:
    """Makes the records of one `env`."""

    env: str
    env_title: str
    data: Dataset
    settings: Settings
    cache: Cache
    command: str

    @cached_property
    def conditions(self) -> Conditions:
        samples = self.data.states(self.cache)["states"][:10]
        reference = digest(self.data.reference(self.cache).of_pixels(samples))
        known = conditions(self.settings, self.data.agent, self.data.trace)
        return known.model_copy(update={"reference_digest": reference})

    def row(self, request: Request, plans: list[Plan], failures: dict[str, Failure]) -> StoredRow:
        spec = request.spec
        if WHOLE_ROW in failures or spec.skipped:
            status = "skipped" if spec.skipped else "failed"
            reason = without_folders(spec.skipped or failures[WHOLE_ROW].reason)
            record = self._record(spec, seed=None, status=status, reason=reason)
            return StoredRow([Result(record, None)])
        results = []
        pictures: dict[str, Arrays] = {}
        for plan in plans:
            found = {
                name: request.selection.metrics[name].collect(jobs, self.cache)
                for name, jobs in plan.jobs.items()
                if name not in failures
            }
            results.append(self._result(plan, request.selection, found, failures))
            pictures |= {name: one.pictures for name, one in found.items() if one.pictures}
        return StoredRow(sorted(results, key=lambda result: result.record.seed or 0), pictures)

    def _result(
        self,
        plan: Plan,
        selection: Selection,
        found: dict[str, Measured],
        failures: dict[str, Failure],
    ) -> Result:
        trial, table = plan.trial, self._table(found.values())
        measurements = {n: self._measurement(n, plan, selection, one) for n, one in found.items()}
        maps = [Explain(trial, shard) for shard in shards(self.settings.states)]
        has_maps = "fidelity" in found
        record = self._record(
            trial.spec,
            seed=trial.seed if trial.spec.stochastic else None,
            status="ok",
            lines=len(table),
            measurements=measurements,
            failures={name: without_folders(failure.reason) for name, failure in failures.items()},
            fit=trial.fit.weights_digest(self.cache) if trial.fit and has_maps else "",
            maps=[self.cache.address(job) for job in maps] if has_maps else [],
        )
        record.provenance = overall_provenance(measurements.values()) or record.provenance
        return Result(record, table)

    def _table(self, found: Iterable[Measured]) -> pd.DataFrame:
        scored = pd.DataFrame(index=range(self.settings.states))
        table = pd.concat([scored, *(one.table for one in found if len(one.table))], axis=1)
        table = table.sort_index().rename_axis("state")
        split = self.data.states(self.cache)
        keys = {"episode": split["episodes"][table.index], "action": split["actions"][table.index]}
        return pd.concat([pd.DataFrame(keys, table.index), table], axis=1).astype(float)

    def _measurement(
        self, name: str, plan: Plan, selection: Selection, found: Measured
    ) -> Measurement:
        metric: Any = selection.metrics[name]
        identity = metric.identity
        if found.inputs:
            identity = identity.model_copy(update={"inputs": found.inputs})
        return Measurement(
            identity=identity,
            definition=identity.digest,
            position=_position(name, [entry.name for entry in metrics.built_in()]),
            shown=name in selection.shown,
            columns=list(metric.columns),
            fields=list(found.table) if len(found.table) else [],
            details=found.details,
            provenance=self._provenances(plan.jobs[name]),
        )

    def _provenances(self, jobs: list[Job]) -> list[Provenance]:
        """Of the jobs, and of the maps that they scored."""
        maps = [need for job in jobs for need in job.needs if isinstance(need, Explain)]
        origins = filter(None, map(self.cache.provenance_of, [*maps, *jobs]))
        found = distinct(Provenance(command=self.command, **origin) for origin in origins)
        return found or [self._own_provenance]

    @cached_property
    def _own_provenance(self) -> Provenance:
        return Provenance(command=self.command, **self.cache.own_provenance)

    def _record(self, spec: ExplainerSpec, **outcome: Any) -> Record:
        trace = self.data.trace
        stock = [entry.name for entry in explainers.built_in()] if spec.is_stock else []
        return Record(
            env=self.env,
            env_title=self.env_title,
            explainer=spec.label,
            title=spec.title,
            control=spec.is_control,
            position=_position(spec.label, stock),
            identity=Experiment(
                conditions=self.conditions, explainer=method(spec, self.settings.precision)
            ),
            agent=AgentScores(
                name=self.data.agent.name,
                score=trace.score,
                random_score=float(np.mean(trace.random_scores)),
                beats_random=trace.beats_random(),
                action_names=trace.action_names,
            ),
            citation=spec.citation,
            provenance=self._own_provenance,
            **outcome,
        )


def _position(name: str, built_in: list[str]) -> int:
    return built_in.index(name) if name in built_in else FIRST_OWN_POSITION
