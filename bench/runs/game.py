"""One game of a run, from its test set to its stored results."""

from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from agents.notes import preprocessing_note
from bench.datasets.agent import AgentSpec
from bench.datasets.dataset import Dataset
from bench.datasets.preparing import known_trace, prepare
from bench.datasets.trace import Trace
from bench.jobs.cache import Cache
from bench.jobs.job import Failure
from bench.jobs.scheduler import Scheduler
from bench.maps.trial import Trial
from bench.report.wording import significant
from bench.runs.plan import Plan, Request, plans
from bench.runs.published import PublishedResults
from bench.runs.recording import WHOLE_ROW, Recorder, conditions, failures_of
from bench.settings import Settings
from bench.store.folders import TRACE
from bench.store.records import Conditions
from bench.store.updating import GameStore


@dataclass(frozen=True)
class GameRun:
    agent: AgentSpec
    title: str
    requests: list[Request]
    settings: Settings
    device: str
    store: GameStore
    published: PublishedResults | None = None

    @property
    def env(self) -> str:
        return self.store.env

    def check(self, cache: Cache) -> None:
        """Refuse, before any work, what could not join the stored results."""
        self._require(conditions(self.settings, self.agent, self._known_trace(cache)))

    def preview(self, cache: Cache) -> Dataset:
        """The dataset without collecting it. If it is not known, its trace has no episodes."""
        agent, settings = self.agent, self.settings
        empty = Trace(game=agent.game.identity, agent=agent.digest, collect=settings.collect)
        return Dataset(agent, self._known_trace(cache) or empty, settings.reference, settings.split)

    def plans(self, data: Dataset) -> dict[str, list[Plan]]:
        """By label."""
        return {r.spec.label: plans(r, data, self.settings, self.device) for r in self.requests}

    def execute(self, scheduler: Scheduler, command: str) -> tuple[list[Trial], list[str]]:
        """Do the work and store it. Returns the trials that ran, and a line for each failure."""
        cache, console = scheduler.cache, scheduler.console
        data = prepare(self.agent, self.settings, scheduler, self._stored_trace)
        recorder = Recorder(self.env, self.title, data, self.settings, cache, command)
        self._require(recorder.conditions)
        for maps in filter(None, (request.spec.imported for request in self.requests)):
            maps.require_match(data.exported(cache, self.settings.states), self.env)
        console.print(self._scores_line(data.trace))

        planned = self.plans(data)
        every_plan = [plan for seeds in planned.values() for plan in seeds]
        failed = scheduler.run([job for plan in every_plan for job in plan.all_jobs], self.env)

        rows, failures = [], {}
        for request in self.requests:
            label = request.spec.label
            failures[label] = failures_of(request, planned[label], failed)
            rows.append(recorder.row(request, planned[label], failures[label]))
        logs = {label: _log(own) for label, own in failures.items() if own}
        published = self.published.rows if self.published else None
        self.store.save(recorder.conditions, data.trace.to_json(), rows, logs, published)
        if self.store.replaced:
            replaced = ", ".join(self.store.replaced)
            console.print(
                f"{self.env}: replaced {replaced}. The old files are in {self.store.attic}"
            )
        return [plan.trial for plan in every_plan], self._problems(failures)

    @property
    def _stored_trace(self) -> Path | None:
        return None if self.store.overwrite else self.store.folder.path / TRACE

    def _known_trace(self, cache: Cache) -> Trace | None:
        return known_trace(self.agent, self.settings.collect, cache, self._stored_trace)

    def _require(self, new: Conditions) -> None:
        if self.published:
            self.published.require(new)
        self.store.check(new)

    def _problems(self, failures: dict[str, dict[str, Failure]]) -> list[str]:
        finished = {r.explainer for r in self.store.folder.records() if r.status == "ok"}
        lines = []
        for label in (label for label, own in failures.items() if WHOLE_ROW in own):
            kept = ", and keeps its earlier results" if label in finished else ""
            lines.append(f"{label} failed on {self.env}{kept}: see {self.store.log(label)}")
        for metric in sorted({name for own in failures.values() for name in own} - {WHOLE_ROW}):
            labels = [label for label, own in failures.items() if metric in own]
            lines.append(
                f"The metric {metric} failed on {self.env} for {', '.join(labels)}: see "
                f"{self.store.log(labels[0])}"
            )
        return lines

    def _scores_line(self, trace: Trace) -> str:
        own, at_random = significant(trace.score), significant(mean(trace.random_scores))
        line = f"{self.env}: the agent scores {own}, and a random player {at_random}."
        source = self.agent.source
        note = preprocessing_note(self.agent.game, None if source is None else str(source))
        if trace.beats_random():
            return f"{line} {note}".strip()
        return (
            f"Warning: {line} The agent plays no better than random. Check its preprocessing "
            "(frame skip, stacking, channel order, a second division by 255); if it is a Q-network "
            f"of your own, give it the attribute outputs_q_values = True. {note}".strip()
        )


def _log(failures: dict[str, Failure]) -> str:
    return "\n".join(f"{name}\n{failure.traceback}".lstrip() for name, failure in failures.items())
