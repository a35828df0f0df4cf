"""One game of a run, from its test set to its stored results."""

from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from bench.engine.baselines import Baselines
from bench.engine.plan import Plan, plans
from bench.engine.recording import Recorder, clashes, conditions, refuse_clashes
from bench.engine.rows import Row
from bench.engine.scheduler import Scheduler
from bench.engine.subject import Subject
from bench.files import write_whole
from bench.results.records import Conditions, Provenance
from bench.results.store import TRACE, GameFolder
from bench.settings import Settings
from bench.testsets.collect import known_trace
from bench.testsets.export import prepare
from bench.testsets.states import StateSet
from bench.testsets.trace import Trace


@dataclass(frozen=True)
class GameRun:
    subject: Subject
    rows: list[Row]
    settings: Settings
    device: str
    provenance: Provenance
    results: Path
    """The folder `results/<name>`."""
    overwrite: bool
    baselines: Baselines | None = None

    @property
    def name(self) -> str:
        return self.subject.game.name

    @property
    def folder(self) -> GameFolder:
        return GameFolder(self.results / self.name)

    def check(self) -> None:
        """Refuse, before any work, what could not join the stored results."""
        self._require(conditions(self.settings, self.subject.digest, testset="", reference=""))

    def preview(self, scheduler: Scheduler) -> StateSet:
        """The test set without collecting it. If it is not known, its trace has no episodes."""
        subject, collect = self.subject, self.settings.collect
        trace = known_trace(subject, collect, scheduler.cache, self._stored_trace)
        trace = trace or Trace(game=subject.game.identity, agent=subject.digest, collect=collect)
        return StateSet(subject, trace, self.settings.reference)

    def plans(self, data: StateSet) -> dict[str, list[Plan]]:
        """By label, for the rows that can run."""
        hardware = self.provenance.hardware
        return {
            row.label: list(plans(data, row, self.settings, self.device, hardware))
            for row in self.rows
            if not (row.failure or row.skipped)
        }

    def execute(self, scheduler: Scheduler) -> list[Row]:
        """Do the work and store it. Returns the rows that failed."""
        data = prepare(self.subject, self.settings, scheduler, self._stored_trace)
        recorder = Recorder(data, self.settings, scheduler.cache, self.provenance)
        self._require(recorder.conditions())
        for row in self.rows:
            if row.imported:
                export = data.exported(scheduler.cache, self.settings.states)
                row.imported.require_match(export, self.name)
        scheduler.console.print(_scores_line(self.name, data.trace))

        planned = self.plans(data)
        units = [unit for seeds in planned.values() for plan in seeds for unit in plan.units]
        failures = scheduler.run(units, self.name)
        # Rows that differ only in their label share their units, and so their failure.
        failed = [
            (row.identity(), failures[row.label]) for row in self.rows if row.label in failures
        ]
        rows = [
            replace(
                row, failure=next((f for key, f in failed if key == row.identity()), row.failure)
            )
            for row in self.rows
        ]
        self._store(rows, planned, recorder)
        return [row for row in rows if row.failure]

    def log(self, row: Row) -> Path:
        """Holds a failed row's traceback."""
        return self.folder.path / f"{quote(row.label, safe='')}.log"

    @property
    def _stored_trace(self) -> Path | None:
        return None if self.overwrite else self.folder.path / TRACE

    def _require(self, new: Conditions) -> None:
        if self.baselines:
            self.baselines.require(new)
        if not self.overwrite:
            refuse_clashes(self.results, self.name, new)

    def _store(self, rows: list[Row], planned: dict[str, list[Plan]], recorder: Recorder) -> None:
        if self.overwrite:
            others = clashes(self.results, self.name, recorder.conditions(), own=False)
            for folder in (self.folder, *others):
                folder.clear()
        write_whole(self.folder.path / TRACE, recorder.data.trace.to_json())
        if self.baselines:
            self.folder.add(self.baselines.folder)
        for row in rows:
            self.log(row).unlink(missing_ok=True)
            if row.failure:
                write_whole(self.log(row), row.failure.traceback)
            if row.failure or row.skipped:
                self.folder.save([recorder.unfinished(row)], None)
                continue
            seeds = planned[row.label]
            gallery = recorder.cache.read(seeds[0].gallery.key) if seeds[0].gallery else None
            self.folder.save([recorder.finished(plan) for plan in seeds], gallery)


def _scores_line(game: str, trace: Trace) -> str:
    at_random = sum(trace.random_scores) / len(trace.random_scores)
    line = f"{game}: the agent scores {trace.score:.0f}, and a random player {at_random:.0f}."
    if trace.beats_random():
        return line
    return (
        f"Warning: {line} The agent plays no better than random. Check its preprocessing (frame "
        "skip, stacking, channel order, a second division by 255); if it is a Q-network of your "
        "own, give it the attribute outputs_q_values = True."
    )
