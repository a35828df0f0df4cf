"""Whether a map finds a known cause: one planted in twins of the agent, or a real one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bench.files import Arrays
from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.maps.explaining import shards
from bench.maps.trial import Trial
from bench.metrics.answers import Answer, ExplainQuestions, PickQuestions, explain_questions
from bench.metrics.audit import Budgets
from bench.metrics.base import Case, Measured, Metric, Score
from bench.metrics.curves import Auc
from bench.metrics.fidelity import Fidelity
from bench.metrics.ranking import is_constant
from bench.settings import Settings
from bench.store.columns import Column, unit_column
from bench.truth.certificate import localization
from bench.truth.questions import RuleQuestions
from bench.truth.real import REAL_RULES
from bench.truth.rules import PLANTED_RULES, RULES, WHEN

JUDGED = ("accuracy", "insertion@0.25", "deletion@0.25", "agreement@25", "distance@25")
"""The columns whose validity is measured, on the same marked states and maps."""
CONSTANT = "real@constant"
"""Only a row whose every map is constant has this column, which explains its score of 0.5."""


@dataclass(frozen=True)
class ScoreQuestions(Score):
    """This gives a line of scores for each question, with the place of its `state`."""

    metric: "TruthMetric"
    maps: ExplainQuestions

    def compute(self, cache: Cache) -> Arrays:
        answers = self.maps.answers(cache)
        if not answers:
            return {}
        lines = self.metric.score(answers, self.maps.trial, cache)
        arrays = {name: np.array([line[name] for line in lines]) for name in lines[0]}
        return arrays | {"state": np.array([answer.question.number for answer in answers])}

    def table(self, cache: Cache) -> pd.DataFrame:
        lines = pd.DataFrame(cache.read(self))
        return lines if lines.empty else lines.set_index("state")


class TruthMetric(Metric):
    """Both tests of truth put each rule's questions to the explainer, and score its answers."""

    rules: Sequence[str]
    every_seed = False
    calls_explainer = True
    requires = ()

    def score(self, answers: list[Answer], trial: Trial, cache: Cache) -> list[dict[str, float]]:
        """Return the columns of each answer. All are under one rule, and about one agent."""
        raise NotImplementedError

    def jobs(self, trial: Trial, settings: Settings) -> list[Job]:
        maps = []
        for name in self.rules:
            rule = RuleQuestions.of(name, trial.data, settings, trial.device)
            for shard in shards(self.options.states):
                maps += explain_questions(trial, rule, shard)
        return [*(ScoreQuestions(self, each) for each in maps), PickQuestions(trial, maps)]

    def collect(self, jobs: Sequence[Any], cache: Cache) -> Measured:
        *scoring, pictures = jobs
        lines = pd.concat(job.table(cache) for job in scoring)
        names = [column.name for column in self.columns if column.name in lines]  # type: ignore[union-attr]
        rules = {job.maps.rule.rule: job.maps.rule for job in scoring}
        facts = {name: rule.facts(cache, self.options.states) for name, rule in rules.items()}
        measured = Measured(
            table=lines[names].groupby(level=0).mean(),
            details={"rules": facts},
            pictures=cache.read(pictures) or None,
        )
        return self.with_sources(measured, [rule.source for rule in rules.values()], cache)

    def with_sources(self, measured: Measured, sources: list[Any], cache: Cache) -> Measured:
        """Add what is to be said of the jobs that certified the states."""
        raise NotImplementedError


def _truth_column(name: str, against_controls: bool = True) -> Column:
    return unit_column("truth", name, name, "higher", against_controls=against_controls)


def _planted_columns() -> list[Column]:
    columns = [_truth_column("pointing"), _truth_column("localization", against_controls=False)]
    columns += [_truth_column(f"pointing@{rule}") for rule in PLANTED_RULES]
    columns += [_truth_column(f"localization@{rule.name}", False) for rule in RULES]
    ordinary = {
        column.name: column for column in (*Fidelity.columns, *Auc.columns, *Budgets.columns)
    }
    for name in JUDGED:
        moved = {"name": f"marked/{name}", "table": "validity", "aggregate": "mean"}
        columns.append(ordinary[name].model_copy(update=moved))
    return columns


class Planted(TruthMetric):
    """Whether a map finds a cause planted in a twin, and whether the other metrics can tell."""

    name = "truth"
    rules = tuple(PLANTED_RULES)
    columns = tuple(_planted_columns())
    sections = ("truth", "curve")
    uses_fit = False

    @dataclass(frozen=True)
    class Options:
        steps: int | None
        states: int
        max_points: int

    def score(self, answers: list[Answer], trial: Trial, cache: Cache) -> list[dict[str, float]]:
        rule = answers[0].question.rule
        if rule == WHEN.name:
            return [{"pointing@when": answer.score} for answer in answers]
        policy = trial.policy(cache)
        lines = []
        for answer in answers:
            question = answer.question
            case = Case(
                policy=policy,
                pixels=question.pixels,
                reference=question.reference,
                action=question.action,
                saliency=answer.saliency,
                spec=trial.spec,
                device=trial.device,
            )
            scores = {
                "pointing": answer.score,
                "localization": localization(case.rank, case.live, question.causes),
            }
            by_rule = {f"{name}@{rule}": value for name, value in scores.items()}
            lines.append(scores | by_rule | self.measure(case))
        return lines

    def measure(self, case: Case) -> dict[str, float]:
        """Return the judged columns alone, which need no knowledge of the marks."""
        scores = Auc({"max_points": self.options.max_points}).measure(case)
        scores |= Budgets().measure(case)
        scores["accuracy"] = float(Fidelity().measure(case)["predicted"] == case.action)
        return {f"marked/{name}": scores[name] for name in JUDGED}

    def with_sources(self, measured: Measured, sources: list[Any], cache: Cache) -> Measured:
        twins = sources[0]
        details = dict(measured.details)
        if "pointing@when" not in measured.table:  # The explainer gives no map for each frame.
            del details["rules"][WHEN.name]
        for name, value in cache.read(twins).items():
            if not value.ndim:  # Such as how far the twins drift from the agent.
                details[name] = value.item()
        return replace(measured, details=details, inputs=twins.weights_digest(cache))


class Real(TruthMetric):
    """Whether a map prefers the window that matters more to the real agent, in a real state."""

    name = "real"
    rules = REAL_RULES
    columns = (
        _truth_column("real"),
        *(_truth_column(f"real@{rule}") for rule in REAL_RULES),
        unit_column("truth", CONSTANT, "constant", "none"),
    )
    sections = ("truth",)

    @dataclass(frozen=True)
    class Options:
        states: int

    def score(self, answers: list[Answer], trial: Trial, cache: Cache) -> list[dict[str, float]]:
        return [
            {
                "real": each.score,
                f"real@{each.question.rule}": each.score,
                CONSTANT: is_constant(each.saliency) and not trial.spec.is_control,
            }
            for each in answers
        ]

    def with_sources(self, measured: Measured, sources: list[Any], cache: Cache) -> Measured:
        table = measured.table
        if CONSTANT in table and not (table[CONSTANT] == 1).all():
            table = table.drop(columns=CONSTANT)
        inputs = digest([source.found_digest(cache) for source in sources])
        return replace(measured, table=table, inputs=inputs)
