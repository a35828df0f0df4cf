"""How far the insertion curve rises above the action's probability on the whole state."""

from collections.abc import Sequence
from dataclasses import asdict

from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.maps.trial import Trial
from bench.metrics.auc import Auc
from bench.metrics.base import Measured, Metric, Score, joined
from bench.metrics.fidelity import Fidelity
from bench.settings import Settings
from bench.store.columns import share


class Overshoot(Metric):
    columns = (share("audit", "overshoot", "overshoot", "none", bounds=(-1.0, 1.0)),)
    sections = Auc.sections
    requires = (*Metric.requires, "auc")
    Options = Auc.Options  # type: ignore[assignment]

    def jobs(self, trial: Trial, settings: Settings) -> list[Job]:
        auc = Auc(asdict(self.options))
        return [*auc.jobs(trial, settings), *Fidelity().jobs(trial, settings)]

    def collect(self, jobs: Sequence[Score], cache: Cache) -> Measured:
        table = joined(job.table(cache) for job in jobs)
        return Measured((table["insertion@1.0"] - table["confidence"]).to_frame("overshoot"))
