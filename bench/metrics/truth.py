"""Whether a map finds a cause that was planted, and whether the other metrics can tell."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from torch import nn

from bench.datasets.dataset import Dataset
from bench.datasets.trace import SPLITS
from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.maps.explaining import Explain, shards
from bench.maps.trial import Trial, Variant
from bench.metrics.audit import Budgets
from bench.metrics.base import Case, Measured, Metric, Score
from bench.metrics.curves import Auc
from bench.metrics.fidelity import Fidelity
from bench.metrics.ranking import soft_mask
from bench.settings import Settings
from bench.store.columns import Column, unit_column
from bench.truth.certificate import MarkedState, localization, pointing
from bench.truth.jobs import Twins
from bench.truth.marks import Canvas
from bench.truth.rules import RULES, TWINS, Rule, mark_at_random

SCORES = ("pointing", "localization")
JUDGED = ("accuracy", "insertion@0.25", "deletion@0.25", "agreement@25", "distance@25")
"""The metrics whose validity is measured, on the same marked states and maps."""


@dataclass(frozen=True)
class Twin(Variant):
    """A learned explainer is fitted on marked training states, with this twin's greedy actions."""

    metric = "truth"
    twins: Twins
    which: int

    @property
    def needs(self) -> list[Job]:
        return [self.twins.sources[self.which]]

    def identity(self) -> Any:
        return self.which

    def policy(self, data: Dataset, cache: Cache) -> nn.Module:
        return self.twins.policy(self.which, cache)

    def samples(
        self, trial: Trial, split: Literal["train", "valid"], cache: Cache
    ) -> tuple[np.ndarray, np.ndarray]:
        states = cache.read(getattr(trial.data, split))["states"]
        canvas = Canvas.of(trial.data.agent.game, states.shape[1:])
        if not cache.read(self.needs[0]):  # There are no twins, and nothing will be asked.
            return super().samples(trial, split, cache)
        marked, _ = mark_at_random(states, canvas, np.random.RandomState(SPLITS.index(split)))
        return marked, trial.outputs(marked, cache).argmax(1)


@dataclass(frozen=True)
class ExplainMarked(Explain):
    """A shard of one rule's certified states, of which there may be fewer than it asks for."""

    twins: Twins
    rule: Rule

    @property
    def needs(self) -> list[Job]:
        return [*self.trial.needs, self.twins, *self.twins.needs]

    @property
    def size(self) -> int:
        return len(self.shard) * len(self.rule.questions)

    def identity(self) -> Any:
        return super().identity(), self.rule.name

    def asked(self, cache: Cache) -> list[tuple[MarkedState, int]]:
        """Each state with each of its questions."""
        states = self.twins.certified(self.rule, cache)[self.shard.start : self.shard.stop]
        return [(marked, question) for marked in states for question in self.rule.questions]

    def questions(self, cache: Cache) -> tuple[np.ndarray, np.ndarray]:
        asked = self.asked(cache)
        actions = self.twins.actions(cache)[[question for _, question in asked]]
        return np.stack([marked.state for marked, _ in asked]), actions

    def compute(self, cache: Cache) -> Arrays:
        return super().compute(cache) if self.asked(cache) else {}


@dataclass(frozen=True)
class ScoreMarked(Score):
    """A line for each question put to one twin, with its `state`."""

    maps: ExplainMarked
    which: int = 0

    def compute(self, cache: Cache) -> Arrays:
        if not (explained := cache.read(self.maps)):
            return {}
        trial, rows = self.maps.trial, []
        policy, reference = trial.policy(cache), trial.data.reference(cache)
        for index, (marked, question) in enumerate(self.maps.asked(cache)):
            action, saliency = int(explained["actions"][index]), explained["maps"][index]
            case = Case(policy, marked.state, reference, action, saliency, trial.spec, trial.device)
            truth, decoys = marked.regions(self.which, question)
            found = {
                "state": marked.seed,
                "pointing": pointing(case.rank, truth, decoys),
                "localization": localization(case.rank, case.live, truth),
            }
            rows.append(found | dict(self.metric.measure(case)))
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def table(self, cache: Cache) -> pd.DataFrame:
        lines = pd.DataFrame(cache.read(self))
        if lines.empty:
            return lines
        by_rule = {f"{score}@{self.maps.rule.name}": lines[score] for score in SCORES}
        return lines.assign(**by_rule).set_index("state")


def _columns() -> list[Column]:
    names = [*SCORES, *(f"{score}@{rule.name}" for score in SCORES for rule in RULES)]
    columns = [unit_column("truth", name, name, "higher", against_controls=True) for name in names]
    others = {c.name: c for metric in (Fidelity, Auc, Budgets) for c in metric.columns}
    for name in JUDGED:
        moved = {"name": f"marked/{name}", "table": "validity", "aggregate": "mean"}
        columns.append(others[name].model_copy(update=moved))
    return columns


class Truth(Metric):
    """Whether a map finds a cause that was planted, and whether the other metrics can tell."""

    name = "truth"
    columns = tuple(_columns())
    sections = ("truth", "curve")
    every_seed = False
    calls_explainer = True
    requires = ()

    @dataclass(frozen=True)
    class Options:
        steps: int | None
        states: int
        max_points: int

    def jobs(self, trial: Trial, settings: Settings) -> list[ScoreMarked]:
        twins, jobs = Twins(trial.data, self.options.steps), []
        for which in TWINS:
            altered = replace(trial, variant=Twin(twins, which))
            for rule in RULES:
                for shard in shards(self.options.states):
                    maps = ExplainMarked(altered, shard, twins, rule)
                    jobs.append(ScoreMarked(self, maps, which=which))
        return jobs

    def measure(self, case: Case) -> dict[str, float]:
        """The judged metrics alone. The job, which knows the marks, adds the rest."""
        scores = Auc({"max_points": self.options.max_points}).measure(case) | Budgets().measure(
            case
        )
        scores["accuracy"] = float(Fidelity().measure(case)["predicted"] == case.action)
        return {f"marked/{name}": scores[name] for name in JUDGED}

    def collect(self, jobs: Sequence[ScoreMarked], cache: Cache) -> Measured:
        twins, lines = jobs[0].maps.twins, pd.concat(job.table(cache) for job in jobs)
        names = [column.name for column in self.columns if column.name in lines]
        table = lines[names].groupby(level=0).mean()
        rules = {
            rule.name: {
                "certified": twins.share(rule, cache),
                "states": min(len(twins.certified(rule, cache)), self.options.states),
                "skipped": twins.reason_to_skip(rule, cache),
            }
            for rule in RULES
        }
        moved = {name: value.item() for name, value in cache.read(twins).items() if not value.ndim}
        details = {"rules": rules} | moved
        return Measured(table, details, _pictures(jobs, cache), twins.weights_digest(cache))


def _pictures(jobs: Sequence[ScoreMarked], cache: Cache) -> Arrays | None:
    """For each rule's first state: its newest frame, and by twin its marks and the soft mask."""
    found: dict[str, list[Any]] = {"rules": [], "frames": [], "heat": [], "truth": []}
    for rule in RULES:
        firsts = [job.maps for job in jobs if job.maps.rule == rule and job.maps.shard.start == 0]
        for marked, question in firsts[0].asked(cache)[:1]:
            spec, maps = firsts[0].trial.spec, [cache.read(job)["maps"][0] for job in firsts]
            masks = np.stack([soft_mask(m, spec.outputs_mask, spec.signed) for m in maps])
            found["rules"].append(rule.name)
            found["frames"].append(marked.picture)
            found["heat"].append((255 * masks).round().astype(np.uint8))
            found["truth"].append([marked.regions(twin, question)[0].any(0) for twin in TWINS])
    return {name: np.array(values) for name, values in found.items()} if found["rules"] else None
