"""A plan says which jobs lie behind each record that a run will store."""

from dataclasses import dataclass, field

from bench.datasets.agent import AgentSpec
from bench.datasets.dataset import Dataset
from bench.datasets.donors import OutsideChanges
from bench.jobs.job import Job
from bench.maps.rows import RequestedRow
from bench.maps.spec import ExplainerSpec
from bench.maps.trial import Trial
from bench.metrics.selection import MetricSet
from bench.run.envs import Env
from bench.store.folders import Rows
from bench.store.records import Conditions
from bench.store.updating import EnvStore


@dataclass
class SeedPlan:
    """The work behind one record."""

    trial: Trial
    jobs: dict[str, list[Job]]
    """The jobs of each metric."""


@dataclass
class RowPlan:
    """One row, and what is to be measured of it."""

    requested: RequestedRow
    spec: ExplainerSpec
    metrics: MetricSet
    seeds: list[SeedPlan] = field(default_factory=list)
    """There are none for an explainer that cannot run."""

    def jobs(self) -> list[Job]:
        found: list[Job] = []
        for seed in self.seeds:
            for jobs in seed.jobs.values():
                found += jobs
        return found


@dataclass
class EnvPlan:
    """One env's part of a run."""

    env: Env
    agent: AgentSpec
    store: EnvStore
    stored: Rows
    """The rows that the run adds to."""
    rows: list[RowPlan]
    published: Rows = field(default_factory=dict)
    """The published rows that still hold, under `--published`."""
    critic: AgentSpec | None = None
    """It is explained in the agent's place, under `--target value`."""
    data: Dataset = field(init=False)
    conditions: Conditions = field(init=False)

    @property
    def name(self) -> str:
        return self.env.name

    @property
    def outside_changes(self) -> Job:
        return OutsideChanges(self.data, self.conditions.states)

    def jobs(self) -> list[Job]:
        found = [*self.data.jobs, self.outside_changes]
        for row in self.rows:
            found += row.jobs()
        return found
