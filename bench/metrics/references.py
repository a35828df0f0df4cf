"""The same maps, scored under each of the references."""

from collections.abc import Sequence
from dataclasses import asdict

from bench.jobs.cache import Cache
from bench.maps.trial import Trial
from bench.metrics.auc import Auc
from bench.metrics.base import Measured, Metric, Score, audited_maps, joined
from bench.metrics.budgets import Budgets
from bench.metrics.fidelity import Fidelity
from bench.settings import REFERENCES, Settings

ACCURACY = Fidelity.columns[0]


class References(Metric):
    columns = tuple(
        column.model_copy(update={"name": f"{reference}/{column.name}", "table": "references"})
        for reference in REFERENCES
        for column in (ACCURACY, *Auc.columns, *Budgets.columns)
    )
    sections = Auc.sections
    every_seed = False
    Options = Auc.Options  # type: ignore[assignment]

    def jobs(self, trial: Trial, settings: Settings) -> list[Score]:
        metrics = Fidelity(), Auc(asdict(self.options)), Budgets()
        return [
            Score(metric, maps, reference_name=reference)
            for maps in audited_maps(trial, settings)
            for reference in REFERENCES
            for metric in metrics
        ]

    def collect(self, jobs: Sequence[Score], cache: Cache) -> Measured:
        tables = (job.table(cache).add_prefix(f"{job.reference_name}/") for job in jobs)
        return Measured(joined(tables))
