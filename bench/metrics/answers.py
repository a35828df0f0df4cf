"""Putting the questions of truth to an explainer, and keeping pictures of its answers."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from torch import nn

from bench.datasets.dataset import Dataset
from bench.datasets.trace import SPLITS
from bench.files import Arrays
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.maps.explaining import Explain
from bench.maps.trial import Trial, TrialJob, Variant, explain_each
from bench.metrics.ranking import ranks, soft_mask
from bench.truth.certificate import pointing
from bench.truth.jobs import Twins
from bench.truth.marks import Canvas
from bench.truth.questions import Question, RealCauses, RuleQuestions
from bench.truth.real import REAL_RULES, was_bypassed
from bench.truth.rules import TWINS, WHEN, mark_at_random
from explainers import UnsupportedAgentError, create

WITNESSES = ("occlusion", "integrated-gradients", "lime")
"""A row's worst question is pictured beside the first of these that gets it right."""


class Answer(NamedTuple):
    """An explainer's answer to one question."""

    question: Question
    saliency: np.ndarray
    frame_maps: np.ndarray | None
    """(F,H,W), if the explainer gave a map for each frame."""

    @property
    def score(self) -> float:
        """Return 1 if the map prefers the cause to the decoy, and 0 if it prefers the decoy."""
        question = self.question
        if question.rule in REAL_RULES:
            on_cause = self.saliency[question.causes[0]]
            return _is_higher(on_cause.mean(), self.saliency[question.decoys[0]].mean())
        if question.rule != WHEN.name:
            return pointing(ranks(self.saliency, question.pixels), question.causes, question.decoys)
        if self.frame_maps is None:
            return np.nan
        oldest, *_, newest = self.frame_maps[:, question.causes[0]].mean(1)
        return _is_higher(oldest, newest) if question.twin == 0 else _is_higher(newest, oldest)


def _is_higher(cause: float, decoy: float) -> float:
    return 0.5 if cause == decoy else float(cause > decoy)


@dataclass(frozen=True)
class Twin(Variant):
    """A learned explainer is fitted on marked training states, with this twin's greedy actions."""

    metric = "truth"
    twins: Twins
    which: int

    @property
    def name(self) -> str:
        return f"twin-{'ab'[self.which]}" if self.twins.card else ""

    @property
    def needs(self) -> list[Job]:
        return [self.twins.sources[self.which]]

    def identity(self) -> Any:
        return self.which

    def exists(self, cache: Cache) -> bool:
        return bool(cache.read(self.needs[0]))

    def policy(self, intact: nn.Module, data: Dataset, cache: Cache) -> nn.Module:
        return self.twins.policy(self.which, cache)

    def samples(
        self, trial: Trial, split: Literal["train", "valid"], cache: Cache
    ) -> tuple[np.ndarray, np.ndarray]:
        states = cache.read(getattr(trial.data, split))["states"]
        canvas = Canvas.of(trial.data.agent.game, states.shape[1:])
        marked, _ = mark_at_random(states, canvas, np.random.RandomState(SPLITS.index(split)))
        return marked, trial.outputs(marked, [], cache).argmax(1)


@dataclass(frozen=True)
class ExplainQuestions(Explain):
    """This explains a shard of one rule's certified states, of which there may be fewer."""

    rule: RuleQuestions

    @cached_property
    def needs(self) -> list[Job]:
        return [*self.trial.needs, *self.rule.needs]

    @property
    def metric_name(self) -> str:
        return "real" if self.rule.rule in REAL_RULES else "truth"

    def identity(self) -> Any:
        return super().identity(), self.rule.rule

    def asked(self, cache: Cache) -> list[Question]:
        """Return the shard's questions: all of a real rule's, or those put to this trial's twin."""
        questions = self.rule.questions(cache, self.shard)
        if isinstance(self.trial.variant, Twin):
            return [each for each in questions if each.twin == self.trial.variant.which]
        return questions

    def questions(self, cache: Cache) -> tuple[np.ndarray, np.ndarray]:
        asked = self.asked(cache)
        return np.stack([each.pixels for each in asked]), np.array([each.action for each in asked])

    def numbers(self, cache: Cache) -> list[int]:
        return [question.number for question in self.asked(cache)]

    def outputs(self, states: np.ndarray, actions: np.ndarray, cache: Cache) -> Iterator[Any]:
        trial = self.trial
        if self.rule.rule not in REAL_RULES:
            yield from super().outputs(states, actions, cache)
        elif trial.fit:  # It is not fitted again, so it is asked about the agent's own actions.
            own = np.array([question.agents_action for question in self.asked(cache)])
            yield from super().outputs(states, own, cache)
        else:
            for index, question in enumerate(self.asked(cache)):
                state = states[[index]]
                policy = question.new_policy()
                if not trial.shares_weights:
                    policy = copy.deepcopy(policy).to(trial.device)
                explainer = trial.explainer(cache, policy)
                (output,) = explain_each(explainer, state, actions[[index]], trial.device)
                if was_bypassed(policy):  # It is asked about the agent's own action instead.
                    explainer = trial.explainer_at(cache, question.number)
                    own = np.array([question.agents_action])
                    (output,) = explain_each(explainer, state, own, trial.device)
                yield output

    def compute(self, cache: Cache) -> Arrays:
        if not self.asked(cache):
            return {}
        if self.rule.rule == WHEN.name:  # Only a map for each frame can answer, so try one first.
            first = replace(self, shard=self.shard[:1])
            if "frame_maps" not in Explain.compute(first, cache):
                return {}
        return super().compute(cache)

    def answers(self, cache: Cache) -> list[Answer]:
        """Return the finished job's answers."""
        arrays = cache.read(self)
        if not arrays:
            return []
        frame_maps = arrays.get("frame_maps", [None] * len(arrays["maps"]))
        return list(map(Answer, self.asked(cache), arrays["maps"], frame_maps))


def explain_questions(trial: Trial, rule: RuleQuestions, shard: range) -> list[ExplainQuestions]:
    """Return the jobs that answer a rule's questions about some of its certified states."""
    if isinstance(rule.source, RealCauses):
        return [ExplainQuestions(trial, shard, rule)]
    on_twins = [replace(trial, variant=Twin(rule.source, which)) for which in TWINS]
    return [ExplainQuestions(each, shard, rule) for each in on_twins]


@dataclass(frozen=True)
class PickQuestions(TrialJob):
    """This keeps pictures of each rule's first state and of its worst question.

    docs/formats.md lists the arrays.
    """

    stage = "score"
    maps: Sequence[ExplainQuestions]

    @property
    def metric_name(self) -> str:
        return self.maps[0].metric_name

    @cached_property
    def needs(self) -> list[Job]:
        found: list[Job] = list(self.maps)
        for rule in {job.rule.rule: job.rule for job in self.maps}.values():
            found += rule.needs
        return found

    def identity(self) -> Any:
        return None

    def compute(self, cache: Cache) -> Arrays:
        by_rule: dict[str, list[Answer]] = {}
        for job in self.maps:
            by_rule.setdefault(job.rule.rule, []).extend(job.answers(cache))
        lines = [self._pictures(answers) for answers in by_rule.values() if answers]
        if not lines:
            return {}
        return {name: np.array([line[name] for line in lines]) for name in lines[0]}

    def _pictures(self, answers: list[Answer]) -> dict[str, Any]:
        answers.sort(key=lambda answer: answer.question.index)
        firsts = [next(each for each in answers if each.question.twin == twin) for twin in TWINS]
        worst = min(answers, key=lambda answer: (answer.score, self._preference(answer)))
        question = worst.question
        is_shown = worst.score < 1 and not self.trial.spec.is_control
        witness, witness_heat = _witness(question) if is_shown else ("", None)
        return {
            "rules": question.rule,
            "frames": firsts[0].question.picture,
            "heat": [self._heat(each.saliency) for each in firsts],
            "truth": [each.question.causes.any(0) for each in firsts],
            "worst_index": question.index,
            "worst_score": worst.score,
            "worst_action": question.action_name,
            "worst_twin": question.twin,
            "worst_frame": question.picture,
            "worst_heat": self._heat(worst.saliency),
            "worst_causes": question.causes.any(0),
            "worst_decoys": question.decoys.any(0),
            "witness": witness,
            "witness_heat": np.zeros_like(question.picture) if not witness else witness_heat,
        }

    def _preference(self, answer: Answer) -> float:
        """Return how much more of the soft mask lies on the causes than on the decoys."""
        heat = self._heat(answer.saliency)
        return (
            heat[answer.question.causes.any(0)].mean() - heat[answer.question.decoys.any(0)].mean()
        )

    def _heat(self, saliency: np.ndarray) -> np.ndarray:
        return _as_bytes(soft_mask(saliency, self.trial.spec.outputs_mask, self.trial.spec.signed))


def _witness(question: Question) -> tuple[str, np.ndarray | None]:
    """Return the title and the soft mask of a built-in that answers a question rightly."""
    if question.rule == WHEN.name:
        return "", None
    for name in WITNESSES:
        explainer = create(name, question.new_policy(), question.reference)
        try:
            saliency = explainer.explain(question.state, question.action).numpy()
        except UnsupportedAgentError:
            continue
        if Answer(question, saliency, None).score == 1:
            return explainer.title, _as_bytes(soft_mask(saliency, False, explainer.signed))
    return "", None


def _as_bytes(mask: np.ndarray) -> np.ndarray:
    return (255 * mask).round().astype(np.uint8)
