"""The overview answers "which explainer?" in a few sentences that are made from the scores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from bench.report import wording
from bench.report.dataframes import validity_frame
from bench.report.verdicts import faults, verdicts
from bench.statistics.leaderboard import EnvLeaderboard, Leaderboard
from bench.statistics.rankings import mean_kendall_tau, reference_rankings, signed_means

TRUTH = "localization"
STUDY = {"insertion@0.25": "insertion", "deletion@0.25": "deletion"}
NO_TRUTH = "Ground truth was not measured. To see which explainer is right, add --metrics truth."
MOST_NAMES = 4


@dataclass(frozen=True)
class VerdictSummary:
    """This class says how a method fared in the tests of all the envs."""

    words: list[str]
    """Each fault has a few words, which say where it was found if there are several envs."""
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


def summarise_verdicts(board: Leaderboard, label: str) -> VerdictSummary:
    """Gather one row's verdicts from every env of a leaderboard."""
    where: dict[str, list[str]] = {}
    outcomes = []
    for env_board in map(EnvLeaderboard, board.envs):
        outcomes += [verdict.outcome for verdict in verdicts(env_board, label)]
        for fault in faults(env_board, label):
            where.setdefault(fault, []).append(env_board.title)
    words = []
    for fault, titles in where.items():
        place = titles[0] if len(titles) == 1 else f"{len(titles)} of {len(board.envs)}"
        words.append(f"{fault} ({place})" if len(board.envs) > 1 else fault)
    return VerdictSummary(words, outcomes.count("passed"), outcomes.count("unclear"))


def answer(board: Leaderboard) -> dict[str, str]:
    """Return a sentence or two under each heading that has something to say."""
    parts = {
        "Truth": _truth(board),
        "Tests": _tests(board),
        "The study's scores": _study(board),
        "Cost": _cost(board),
        "Stability of the ranking": _stability(board),
    }
    joined = {heading: " ".join(sentences) for heading, sentences in parts.items()}
    return {heading: text for heading, text in joined.items() if text}


def missing_truth(board: Leaderboard) -> str:
    """Say why there is no truth, or nothing if there is."""
    if board.has(TRUTH):
        return ""
    if any(env.details("truth") for env in board.envs):
        return "Ground truth could not be measured, as every rule was skipped."
    return NO_TRUTH


def leader(board: Leaderboard, column_name: str, name: str) -> str:
    """Say who leads in a column, by how much, and with what caution.

    `name` is what the sentence calls the column. The text is empty if no explainer has a score in
    it.
    """
    if not (leaders := board.leaders(column_name)):
        return ""
    first = leaders[0]
    column = board.columns[column_name]
    titles = board.titles

    def mean(label: str) -> str:
        return wording.number(board.summary(label, column_name).mean, column)

    def scored(label: str) -> str:
        return f"{titles[label]} ({mean(label)})"

    second = board.best([label for label in board.explainers if label != first], column_name)
    if len(leaders) > 1:
        rivals = wording.listed((titles[label] for label in leaders[1:]), MOST_NAMES)
        text = f"{scored(first)} leads on {name}, too close to tell from {rivals}"
    elif second and (lead := board.lead(first, second, column_name)):
        text = f"{scored(first)} leads {titles[second]} on {name} by {wording.gap(lead, column)}"
    else:
        text = f"{titles[first]} scores {mean(first)} on {name}"

    cautions = board.cautions(first, column_name)
    control = board.best(board.controls, column_name)
    if "controls" in cautions:
        text += ", but does not beat the best control"
    elif control and (lead := board.lead(first, control, column_name)) and lead.difference > 0:
        text += f", and is {wording.number(lead.difference, column)} ahead of the best control"
    if inflating := [caution for caution in cautions if caution in ("steering", "overshoot")]:
        text += f"; that score is marked for {wording.listed(inflating)}"
        unmarked = [label for label in board.explainers if not board.cautions(label, column_name)]
        if best := board.best(unmarked, column_name):
            text += f", and the best unmarked is {scored(best)}"
    return f"{text}."


def _truth(board: Leaderboard) -> Iterator[str]:
    if reason := missing_truth(board):
        yield reason
        return
    if text := leader(board, TRUTH, "finding a planted cause"):
        yield text
    validity = validity_frame(board.envs)
    if not validity.empty and len(taus := validity["kendall_tau"].dropna()):
        yield f"The other scores match this order at a mean Kendall's τ of {_tau(taus.mean())}."


def _tests(board: Leaderboard) -> Iterator[str]:
    """Name the explainers that fail none of the tests."""
    records = {label: summarise_verdicts(board, label) for label in board.explainers}
    tested = {label: each for label, each in records.items() if each.tested}
    if not tested:
        return
    clean = [board.titles[label] for label, each in tested.items() if not each.words]
    if not clean:
        yield "Every tested explainer fails a test that a right method cannot fail."
    else:
        verb = "fails" if len(clean) == 1 else "fail"
        yield f"{wording.listed(clean, 2 * MOST_NAMES)} {verb} none of the tests that were run."


def _study(board: Leaderboard) -> Iterator[str]:
    yield from filter(
        None, (leader(board, column_name, name) for column_name, name in STUDY.items())
    )


def _cost(board: Leaderboard) -> Iterator[str]:
    for column_name, unit in (("seconds_per_state", "seconds"), ("queries_per_state", "queries")):
        if len(scores := signed_means(board, column_name)) > 1:
            cheapest, *_, dearest = sorted(scores, key=lambda label: -scores[label])
            low, high = (wording.significant(-scores[x], 2) for x in (cheapest, dearest))
            titles = board.titles
            yield f"From {low} ({titles[cheapest]}) to {high} ({titles[dearest]}) {unit} a state."
            return


def _stability(board: Leaderboard) -> Iterator[str]:
    """How far the order of the explainers survives a change of game, agent and reference."""
    envs = [EnvLeaderboard(env) for env in board.envs]
    if len(board.explainers) < 3 or not any(map(board.has, [TRUTH, *STUDY])):
        return
    pairs = list(combinations(envs, 2))
    changes = {
        "game": [(a, b) for a, b in pairs if a.env.game_name != b.env.game_name],
        "agent": [(a, b) for a, b in pairs if a.env.game_name == b.env.game_name],
    }

    def between(
        changed: list[tuple[EnvLeaderboard, EnvLeaderboard]], column_names: list[str]
    ) -> float:
        return mean_kendall_tau(
            (signed_means(a, m), signed_means(b, m)) for a, b in changed for m in column_names
        )

    swept = [
        each.agreement
        for env in envs
        for each in reference_rankings(env)
        if each.column_name in STUDY
    ]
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
