"""The overview answers "which explainer?" in a few sentences that are made from the scores."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

from bench.report import wording
from bench.report.dataframes import validity_frame
from bench.report.verdicts import faults, verdicts
from bench.statistics.leaderboard import EnvLeaderboard, Leaderboard
from bench.statistics.rankings import (
    kendall_tau,
    mean_of_defined,
    reference_rankings,
    signed_means,
)
from bench.store.columns import with_roles
from bench.store.roles import HeadlineKind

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
        "The study's scores": _leaders(board, "study"),
        "Cost": _cost(board),
        "Stability of the ranking": _stability(board),
    }
    joined = {heading: " ".join(sentences) for heading, sentences in parts.items()}
    return {heading: text for heading, text in joined.items() if text}


def missing_truth(board: Leaderboard) -> str:
    """Say why there is no truth, or nothing if there is."""
    if board.headlines("truth"):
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
    if inflating := [caution for caution in cautions if caution in column.role.inflated_by]:
        text += f"; that score is marked for {wording.listed(inflating)}"
        unmarked = [label for label in board.explainers if not board.cautions(label, column_name)]
        if best := board.best(unmarked, column_name):
            text += f", and the best unmarked is {scored(best)}"
    return f"{text}."


def _truth(board: Leaderboard) -> Iterator[str]:
    """Say who leads on truth, and how well the other scores agree with it."""
    if reason := missing_truth(board):
        yield reason
        return
    yield from _leaders(board, "truth")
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


def _leaders(board: Leaderboard, kind: HeadlineKind) -> Iterator[str]:
    """Say who leads in each headline of one kind."""
    for column_name, headline in board.headlines(kind).items():
        if text := leader(board, column_name, headline.phrase):
            yield text


def _cost(board: Leaderboard) -> Iterator[str]:
    """Name the cheapest and the dearest explainer, in the first unit in which they compare."""
    for column in with_roles(board.columns):
        unit = column.role.cost_unit
        scores = signed_means(board, column.name) if unit else {}
        if len(scores) < 2:
            continue
        costs = {label: -score for label, score in scores.items()}
        cheapest, *_, dearest = sorted(costs, key=lambda label: costs[label])
        low = f"{wording.significant(costs[cheapest], 2)} ({board.titles[cheapest]})"
        high = f"{wording.significant(costs[dearest], 2)} ({board.titles[dearest]})"
        yield f"From {low} to {high} {unit} a state."
        return


def _stability(board: Leaderboard) -> Iterator[str]:
    """Say how far the order of the explainers survives a change of game, agent and reference."""
    if len(board.explainers) < 3 or not board.headlines("truth", "study"):
        return
    boards = [EnvLeaderboard(env) for env in board.envs]
    taus_by_score = {
        "truth": _taus_by_change(boards, list(board.headlines("truth"))),
        "insertion and deletion": _taus_by_change(boards, list(board.headlines("study"))),
    }
    clauses = []
    tried: set[str] = set()
    for score, taus in taus_by_score.items():
        tried.update(taus)
        if taus:
            figures = [f"{_tau(tau)} across {change}s" for change, tau in taus.items()]
            clauses.append(f"by {score}, {wording.listed(figures)}")
    if clauses:
        yield f"Kendall's τ (1: the same order, 0: unrelated) is, {'; '.join(clauses)}."
    if untried := [change for change in ("game", "agent", "reference") if change not in tried]:
        yield f"No change of {' or '.join(untried)} is compared here."


def _taus_by_change(boards: list[EnvLeaderboard], column_names: list[str]) -> dict[str, float]:
    """Return the columns' mean Kendall's τ across each kind of change that the results have."""
    taus: dict[str, list[float]] = {"game": [], "agent": [], "reference": []}
    for first, second in combinations(boards, 2):
        change = "agent" if first.env.game_name == second.env.game_name else "game"
        for name in column_names:
            taus[change].append(kendall_tau(signed_means(first, name), signed_means(second, name)))
    for board in boards:
        for rankings in reference_rankings(board):
            if rankings.column_name in column_names:
                taus["reference"].append(rankings.agreement)
    means = {change: mean_of_defined(values) for change, values in taus.items()}
    return {change: mean for change, mean in means.items() if not math.isnan(mean)}


def _tau(value: float) -> str:
    return f"{round(value, 2) + 0:.2f}".replace("-", "−")
