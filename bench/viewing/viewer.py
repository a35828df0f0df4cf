"""Getting the maps that `explain` draws, with the fits and the cache that `run` uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bench.datasets.dataset import Dataset, from_png
from bench.errors import InputError, RunError
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.jobs.scheduler import Scheduler
from bench.maps.explaining import Explain
from bench.maps.imported import ImportedMaps
from bench.maps.rows import RequestedRow
from bench.maps.spec import specify
from bench.maps.trial import Trial
from bench.metrics import Case
from bench.metrics.answers import Answer, explain_questions
from bench.run.fingerprints import Fingerprinter
from bench.run.rechecking import discard_changed
from bench.settings import Options, Settings
from bench.truth.questions import RuleQuestions


@dataclass(frozen=True)
class ExplainAction(Explain):
    """This asks about one action, whichever the agent takes."""

    action: int

    def identity(self) -> Any:
        return super().identity(), self.action

    def questions(self, cache: Cache) -> tuple[np.ndarray, np.ndarray]:
        states, _ = super().questions(cache)
        return states, np.full(len(states), self.action)


@dataclass(frozen=True)
class MapViewer:
    """Some explainers, ready to be asked about any test state."""

    data: Dataset
    trials: list[Trial]
    scheduler: Scheduler
    settings: Settings
    device: str

    @classmethod
    def of(
        cls,
        rows: list[RequestedRow],
        data: Dataset,
        settings: Settings,
        assigned: Options,
        scheduler: Scheduler,
        device: str,
    ) -> Self:
        fingerprinter = Fingerprinter(scheduler, device)
        trials = []
        for row in rows:
            spec = specify(row, data.agent.game.name, settings, assigned, scheduler.workers)
            if spec.failure:
                raise RunError(f"{spec.label} failed: {spec.failure.reason}")
            if spec.skipped:
                continue
            if spec.is_plugin:
                spec = fingerprinter.with_fingerprint(spec, data)
            seed = settings.seeds[0] if spec.stochastic else 0
            trials.append(Trial(data, spec, seed, device, settings.precision))
        return cls(data, trials, scheduler, settings, device)

    @property
    def action_names(self) -> list[str]:
        return self.data.trace.action_names

    def action(self, text: str) -> int:
        """Find an action by its number or its name."""
        names = self.action_names
        for number, name in enumerate(names):
            if text.strip().lower() in (str(number), name.lower()):
                return number
        raise InputError(
            f"There is no action {text}. Actions run from 0 to {len(names) - 1}: "
            f"{', '.join(names)}."
        )

    def state(self, number: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return a test state, its reference, and its colour frame."""
        test = self.data.states(self.scheduler.cache)
        state = test["states"][number]
        reference = self.data.reference(self.scheduler.cache).of_pixels(state)
        return state, reference, from_png(test["screens"][number])

    def cases(self, number: int, action: int | None) -> Iterator[Case]:
        """Yield each explainer's map of one test state."""
        cache, shard = self.scheduler.cache, range(number, number + 1)
        if action is None:
            jobs = [Explain(trial, shard) for trial in self.trials]
            for maps in filter(None, (trial.spec.imported for trial in self.trials)):
                self._require_state(maps, number)
        else:
            jobs = [ExplainAction(trial, shard, action) for trial in self._callable_trials()]
        self._compute(jobs)
        for job in jobs:
            explained, trial = cache.read(job), job.trial
            yield Case(
                self.data.policy(cache, number, trial.device),
                self.data.states(cache)["states"][number],
                self.data.reference(cache),
                int(explained["actions"][0]),
                explained["maps"][0],
                trial.spec,
                trial.device,
                frame_maps=explained.get("frame_maps", [None])[0],
            )

    def answers(self, rule: str, index: int) -> list[Answer]:
        """Return each explainer's answer to one question of a rule of truth, in their order."""
        cache, game = self.scheduler.cache, self.data.agent.game.name
        trials = self._callable_trials()
        asked = RuleQuestions.of(rule, self.data, self.settings, self.device)
        self.scheduler.run(asked.needs, f"{game} {asked.rule}")
        if reason := asked.facts(cache, 0)["skipped"]:
            raise InputError(f"The rule {asked.rule} has no questions on {game}: {reason}.")
        questions = asked.questions(cache, range(self.settings.truth.states))
        if not 0 <= index < len(questions):
            raise InputError(
                f"The questions of {asked.rule} run from 0 to {len(questions) - 1}, not {index}. "
                "For more, raise truth.states."
            )

        place = index // len(asked.questions(cache, range(1)))
        answers = []
        for trial in trials:
            jobs = explain_questions(trial, asked, range(place, place + 1))
            jobs = [job for job in jobs if index in (each.index for each in job.asked(cache))]
            self._compute(jobs)
            found = [each for each in jobs[0].answers(cache) if each.question.index == index]
            if not found:
                raise InputError(
                    f"{trial.spec.label} gives no map for each frame, which the rule {asked.rule} "
                    "needs. Leave it out, or set its option frames=true if it has one."
                )
            answers += found
        return answers

    def ready_trials(self) -> list[Trial]:
        """Return the trials, with all that their explainers need in the cache."""
        trials = self._callable_trials()
        self._compute([job for trial in trials for job in trial.needs])
        return trials

    def _callable_trials(self) -> list[Trial]:
        for trial in self.trials:
            if trial.spec.imported:
                label = trial.spec.label
                raise InputError(f"{label} holds maps only of the test states and their actions.")
        return self.trials

    def _require_state(self, maps: ImportedMaps, number: int) -> None:
        count = min(max(maps.shape[:1], default=1), self.data.trace.collect.test)
        exported = self.data.exported(self.scheduler.cache, count)
        maps.require_match(exported, self.data.agent.game.name)
        if number >= count:
            raise InputError(f"{maps.path.name} holds states 0 to {count - 1}, not {number}.")

    def _compute(self, jobs: Sequence[Job]) -> None:
        discard_changed(jobs, self.scheduler)
        failures = self.scheduler.run(jobs, self.data.agent.game.name)
        for job in jobs:
            if job.key in failures:
                raise RunError(f"{job.row} failed: {failures[job.key].reason}")
