"""The answer to "which explainer?", in a few sentences made from the scores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bench.report import wording
from bench.report.frames import validity_frame
from bench.report.sweep import rankings
from bench.report.verdicts import faults, verdicts
from bench.statistics.contest import Contest
from bench.statistics.pooled import Pooled
from bench.statistics.rankings import mean_kendall_tau, merits
from bench.statistics.scores import GameScores
from bench.statistics.standings import Standings

TRUTH = "localization"
STUDY = {"insertion@0.25": "insertion", "deletion@0.25": "deletion"}
NO_TRUTH = "Ground truth was not measured. To see which explainer is right, add --metrics truth."
MOST_NAMES = 4


@dataclass(frozen=True)
class Faults:
    """How a method fared in the tests of all the games."""

    words: list[str]
    """With where it failed, if there are several games."""
    passed: int
    unclear: int

    @property
    def tested(self) -> bool:
        return bool(self.words or self.passed or self.unclear)

    @property
    def text(self) -> str:
        if self.words:
            return ", ".join(self.words)
        if not self.tested:
            return "not tested"
        return f"none ({self.unclear} unclear)" if self.unclear else "none"


def contest_of(games: list[GameScores]) -> Contest:
    return Standings(games[0]) if len(games) == 1 else Pooled(games)


def faults_of(contest: Contest, label: str) -> Faults:
    where: dict[str, list[str]] = {}
    outcomes = []
    for standings in map(Standings, contest.games):
        outcomes += [verdict.outcome for verdict in verdicts(standings, label)]
        for fault in faults(standings, label):
            where.setdefault(fault, []).append(standings.title)
    words = []
    for fault, titles in where.items():
        place = titles[0] if len(titles) == 1 else f"{len(titles)} of {len(contest.games)}"
        words.append(f"{fault} ({place})" if len(contest.games) > 1 else fault)
    return Faults(words, outcomes.count("passed"), outcomes.count("unclear"))


def answer(contest: Contest) -> dict[str, str]:
    """A sentence or two under each heading that has any."""
    parts = {
        "Truth": _truth(contest),
        "Tests": _tests(contest),
        "The study's scores": _study(contest),
        "Cost": _cost(contest),
        "Stability of the ranking": _stability(contest),
    }
    joined = {heading: " ".join(sentences) for heading, sentences in parts.items()}
    return {heading: text for heading, text in joined.items() if text}


def missing_truth(contest: Contest) -> str:
    """Why there is no truth; empty if there is."""
    if contest.has(TRUTH):
        return ""
    if any(game.details("truth") for game in contest.games):
        return "Ground truth could not be measured, as every rule was skipped."
    return NO_TRUTH


def leader(contest: Contest, metric: str, name: str) -> str:
    """Who leads, by how much, and with what caution; empty if no explainer has the score."""
    if not (leaders := contest.leaders(metric)):
        return ""
    first, column, titles = leaders[0], contest.columns[metric], contest.titles

    def mean(label: str) -> str:
        return wording.number(contest.summary(label, metric).mean, column)

    def scored(label: str) -> str:
        return f"{titles[label]} ({mean(label)})"

    second = contest.best([label for label in contest.explainers if label != first], metric)
    if len(leaders) > 1:
        rivals = wording.listed((titles[label] for label in leaders[1:]), MOST_NAMES)
        text = f"{scored(first)} leads on {name}, too close to tell from {rivals}"
    elif second and (lead := contest.lead(first, second, metric)):
        text = f"{scored(first)} leads {titles[second]} on {name} by {wording.gap(lead, column)}"
    else:
        text = f"{titles[first]} scores {mean(first)} on {name}"

    cautions = contest.cautions(first, metric)
    control = contest.best(contest.controls, metric)
    if "controls" in cautions:
        text += ", but does not beat the best control"
    elif control and (lead := contest.lead(first, control, metric)) and lead.difference > 0:
        text += f", and is {wording.number(lead.difference, column)} ahead of the best control"
    if inflating := [caution for caution in cautions if caution in ("steering", "overshoot")]:
        text += f"; that score is marked for {wording.listed(inflating)}"
        unmarked = [label for label in contest.explainers if not contest.cautions(label, metric)]
        if best := contest.best(unmarked, metric):
            text += f", and the best unmarked is {scored(best)}"
    return f"{text}."


def _truth(contest: Contest) -> Iterator[str]:
    if reason := missing_truth(contest):
        yield reason
        return
    if text := leader(contest, TRUTH, "finding a planted cause"):
        yield text
    validity = validity_frame(contest.games)
    if not validity.empty and len(taus := validity["kendall_tau"].dropna()):
        yield f"The other scores match this order at a mean Kendall's τ of {_tau(taus.mean())}."


def _tests(contest: Contest) -> Iterator[str]:
    records = {label: faults_of(contest, label) for label in contest.explainers}
    tested = {label: each for label, each in records.items() if each.tested}
    if not tested:
        return
    clean = [contest.titles[label] for label, each in tested.items() if not each.words]
    if not clean:
        yield "Every tested explainer fails a test that a right method cannot fail."
    else:
        verb = "fails" if len(clean) == 1 else "fail"
        yield f"{wording.listed(clean, 2 * MOST_NAMES)} {verb} none of the tests that were run."


def _study(contest: Contest) -> Iterator[str]:
    yield from filter(None, (leader(contest, metric, name) for metric, name in STUDY.items()))


def _cost(contest: Contest) -> Iterator[str]:
    for metric, unit in (("seconds_per_state", "seconds"), ("queries_per_state", "queries")):
        if len(scores := merits(contest, metric)) > 1:
            cheapest, *_, dearest = sorted(scores, key=lambda label: -scores[label])
            low, high = (wording.significant(-scores[x], 2) for x in (cheapest, dearest))
            titles = contest.titles
            yield f"From {low} ({titles[cheapest]}) to {high} ({titles[dearest]}) {unit} a state."
            return


def _stability(contest: Contest) -> Iterator[str]:
    """How far the order of the explainers survives a change of game, agent and reference."""
    games = [Standings(game) for game in contest.games]
    if len(contest.explainers) < 3 or not any(map(contest.has, [TRUTH, *STUDY])):
        return
    pairs = list(combinations(games, 2))
    changes = {
        "game": [(a, b) for a, b in pairs if a.game.game_name != b.game.game_name],
        "agent": [(a, b) for a, b in pairs if a.game.game_name == b.game.game_name],
    }

    def between(changed: list[tuple[Standings, Standings]], metrics: list[str]) -> float:
        return mean_kendall_tau((merits(a, m), merits(b, m)) for a, b in changed for m in metrics)

    swept = [each.agreement for game in games for each in rankings(game) if each.metric in STUDY]
    defined = [tau for tau in swept if not math.isnan(tau)]
    study = {change: between(changed, list(STUDY)) for change, changed in changes.items()}
    study["reference"] = float(np.mean(defined)) if defined else math.nan
    truth = {change: between(changed, [TRUTH]) for change, changed in changes.items()}

    clauses, tried = [], set()
    for name, taus in (("truth", truth), ("insertion and deletion", study)):
        known = {change: tau for change, tau in taus.items() if not math.isnan(tau)}
        tried |= set(known)
        if known:
            figures = (f"{_tau(tau)} across {change}s" for change, tau in known.items())
            clauses.append(f"by {name}, {wording.listed(figures)}")
    if clauses:
        yield f"Kendall's τ (1: the same order, 0: unrelated) is, {'; '.join(clauses)}."
    if untried := [change for change in study if change not in tried]:
        yield f"No change of {' or '.join(untried)} is compared here."


def _tau(value: float) -> str:
    return f"{round(value, 2) + 0:.2f}".replace("-", "−")
