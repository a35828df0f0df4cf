"""The jobs behind one row."""

from dataclasses import dataclass

from bench.datasets.dataset import Dataset
from bench.jobs.job import Job
from bench.maps.spec import ExplainerSpec
from bench.maps.trial import Trial
from bench.metrics.choices import Selection
from bench.settings import Settings


@dataclass(frozen=True)
class Request:
    """One row, and what is to be measured of it."""

    spec: ExplainerSpec
    selection: Selection


@dataclass(frozen=True)
class Plan:
    """The work behind one record."""

    trial: Trial
    jobs: dict[str, list[Job]]
    """By metric."""

    @property
    def all_jobs(self) -> list[Job]:
        return [job for jobs in self.jobs.values() for job in jobs]


def plans(request: Request, data: Dataset, settings: Settings, device: str) -> list[Plan]:
    """One for each seed, or none for an explainer that could not be imported."""
    spec = request.spec
    if spec.failure or spec.skipped:
        return []
    seeds = settings.seeds if spec.stochastic else [0]
    found = []
    for seed in seeds:
        trial = Trial(data, spec, seed, device, settings.precision)
        jobs = {
            name: list(metric.jobs(trial, settings))
            for name, metric in request.selection.metrics.items()
            if (metric.every_seed or seed == seeds[0])
            and not (metric.calls_explainer and spec.imported)
        }
        if jobs or seed == seeds[0]:
            found.append(Plan(trial, jobs))
    return found
