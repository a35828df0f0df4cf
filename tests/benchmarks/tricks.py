"""How much a trick that knows nothing of the agent can add to `prediction` and to truth.

    python -m tests.benchmarks.tricks [--tests prediction,pointing,real] [GAME[@AGENT] ...]

It prints each trick's gain, pooled over the games, and fails if one is over the limit.
"""

import argparse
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
from bench.metrics.prediction import Prediction, edits_of, scores
from bench.settings import resolve_settings
from bench.truth.questions import RuleQuestions
from bench.truth.real import REAL_RULES
from bench.truth.rules import RULES

LIMIT = 0.05
EXPLAINERS = "deeplift,integrated-gradients,occlusion"
PREDICTORS = f"{EXPLAINERS},masked-gradients,lime,rise"
PREDICTED_STATES = 50
TESTS = {"pointing": [rule.name for rule in RULES], "real": REAL_RULES}


def blur(sigma):
    return lambda saliency, contrast: gaussian_filter(saliency, sigma, mode="constant")


TRICKS = {
    **{f"blur, σ = {sigma}": blur(sigma) for sigma in (1, 2, 4, 8)},
    "cube": lambda saliency, contrast: saliency**3,
    "root": lambda saliency, contrast: np.sign(saliency) * np.abs(saliency) ** 0.5,
    "ranks": lambda saliency, contrast: rankdata(saliency).reshape(saliency.shape),
    "times contrast": lambda saliency, contrast: saliency * contrast,
    "times live": lambda saliency, contrast: saliency * (contrast > 0),
    "plus contrast": lambda saliency, contrast: saliency + contrast * np.ptp(saliency) / 255 / 10,
}


def contrast_of(pixels, reference):
    return np.abs(pixels.astype(float) - reference.of_pixels(pixels)).max(0)


def answers(trial, rules, settings, scheduler):
    jobs = []
    for name in rules:
        rule = RuleQuestions.of(name, trial.data, settings)
        for shard in shards(settings.truth.states):
            jobs += explain_questions(trial, rule, shard)
    assert not scheduler.run(jobs, trial.spec.label)
    for job in jobs:
        yield from job.answers(scheduler.cache)


def truth_gains(trial, rules, settings, scheduler):
    """Yield each trick's name, state and gain."""
    for answer in answers(trial, rules, settings, scheduler):
        question = answer.question
        contrast = contrast_of(question.pixels, question.reference)
        for name, trick in TRICKS.items():
            tricked = answer._replace(saliency=trick(answer.saliency, contrast))
            yield name, question.number, tricked.score - answer.score


def prediction_gains(trial, settings, scheduler):
    """Yield each trick's name, state and gain."""
    jobs = Prediction({"states": PREDICTED_STATES}).jobs(trial, settings)
    assert not scheduler.run(jobs, trial.spec.label)
    for job in jobs:
        falls = scheduler.cache.read(job.answers)["falls"]
        for number, case, own in zip(
            job.maps.shard, job.cases(scheduler.cache), falls, strict=True
        ):
            edits = edits_of(case.pixels, case.reference_pixels, seed=0)
            plain = scores(case.saliency, edits, own)["prediction"]
            contrast = contrast_of(case.pixels, case.reference)
            for name, trick in TRICKS.items():
                tricked = scores(trick(case.saliency, contrast), edits, own)["prediction"]
                yield name, number, tricked - plain


def gains_on(env, tests):
    """Return a line for each explainer, test, trick and question."""
    game, _, agent = env.partition("@")
    settings = resolve_settings("standard")
    lines = []
    with prepared(game, agent or None, settings, None, None, jobs=1) as (data, scheduler):
        for test in tests:
            for row in requested_rows(EXPLAINERS if test in TESTS else PREDICTORS, False):
                spec = specify(row, game, settings, {}, scheduler.workers)
                trial = Trial(data, spec, seed=42 if spec.stochastic else 0)
                if test in TESTS:
                    gains = truth_gains(trial, TESTS[test], settings, scheduler)
                else:
                    gains = prediction_gains(trial, settings, scheduler)
                lines += [(env, row.label, test, *each) for each in gains]
    return pd.DataFrame(lines, columns=["game", "explainer", "test", "trick", "state", "gain"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("envs", nargs="*", default=STUDY)
    parser.add_argument("--tests", default="prediction,pointing,real")
    given = parser.parse_args()
    gains = pd.concat(gains_on(env, given.tests.split(",")) for env in given.envs)
    for level in ("state", "game"):  # A state's questions first, then a game's states.
        gains = gains.groupby([c for c in gains if c != "gain"]).mean().reset_index()
        gains = gains.drop(columns=level)
    table = gains.pivot_table("gain", "trick", ["test", "explainer"])
    print(table.round(3).to_string())
    sys.exit(int(table.max(axis=None) > LIMIT))
