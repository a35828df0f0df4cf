"""How much a trick that knows nothing of the agent can add to the two scores of truth.

    python -m tests.benchmarks.tricks [GAME ...]

It prints each trick's gain, pooled over the games, and fails if one is over the limit.
"""

import sys

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter
from scipy.stats import rankdata

from agents.games import STUDY
from bench.datasets.preparing import prepared
from bench.maps.explaining import shards
from bench.maps.rows import requested_rows
from bench.maps.spec import specify
from bench.maps.trial import Trial
from bench.metrics.answers import explain_questions
from bench.settings import resolve_settings
from bench.truth.questions import RuleQuestions
from bench.truth.real import REAL_RULES
from bench.truth.rules import RULES

LIMIT = 0.05
EXPLAINERS = "deeplift,integrated-gradients,occlusion"
TESTS = {"pointing": [rule.name for rule in RULES], "real": REAL_RULES}


def blur(sigma):
    return lambda saliency, question: gaussian_filter(saliency, sigma, mode="constant")


def times_contrast(saliency, question):
    hidden = question.reference.of_pixels(question.pixels)
    return saliency * np.abs(question.pixels.astype(float) - hidden).max(0)


TRICKS = {
    **{f"blur, σ = {sigma}": blur(sigma) for sigma in (1, 2, 4, 8)},
    "cube": lambda saliency, question: saliency**3,
    "ranks": lambda saliency, question: rankdata(saliency).reshape(saliency.shape),
    "times contrast": times_contrast,
}


def answers(trial, rules, settings, scheduler):
    jobs = []
    for name in rules:
        rule = RuleQuestions.of(name, trial.data, settings)
        for shard in shards(settings.truth.states):
            jobs += explain_questions(trial, rule, shard)
    assert not scheduler.run(jobs, trial.spec.label)
    for job in jobs:
        yield from job.answers(scheduler.cache)


def gains_on(game):
    """Return a line for each explainer, test, trick and question."""
    settings = resolve_settings("standard")
    lines = []
    with prepared(game, None, settings, None, None, jobs=1) as (data, scheduler):
        for row in requested_rows(EXPLAINERS, with_controls=False):
            trial = Trial(data, specify(row, game, settings, {}, scheduler.workers), seed=0)
            for test, rules in TESTS.items():
                for answer in answers(trial, rules, settings, scheduler):
                    question, plain = answer.question, answer.score
                    for name, trick in TRICKS.items():
                        tricked = answer._replace(saliency=trick(answer.saliency, question))
                        place = game, row.label, test, name, question.number
                        lines.append((*place, tricked.score - plain))
    return pd.DataFrame(lines, columns=["game", "explainer", "test", "trick", "state", "gain"])


if __name__ == "__main__":
    gains = pd.concat(map(gains_on, sys.argv[1:] or STUDY))
    for level in ("state", "game"):  # A state's questions first, then a game's states.
        gains = gains.groupby([c for c in gains if c != "gain"]).mean().reset_index()
        gains = gains.drop(columns=level)
    table = gains.pivot_table("gain", "trick", ["test", "explainer"])
    print(table.round(3).to_string())
    sys.exit(int(table.max(axis=None) > LIMIT))
