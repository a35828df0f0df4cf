"""The overview answers "which explainer?" in a few sentences that are made from the scores."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations

from bench.report import wording
from bench.report.verdicts import summarise_verdicts
from bench.statistics.leaderboard import EnvLeaderboard, Leaderboard
from bench.statistics.rankings import kendall_tau, mean_of_defined, reference_rankings, signed_means
from bench.statistics.truth import TRUTH, TruthLeaderboard, agreement_of_tests
from bench.store.columns import Column, with_roles
from bench.store.roles import PLANTED, REAL, RIGHT

NO_TRUTH = (
    "Ground truth was not measured. To see which explainer is right, add --metrics real, or "
    "--metrics truth for both tests."
)
MOST_NAMES = 4


@dataclass(frozen=True)
class Groups:
    """The tested explainers fall into three groups, each with its best first."""

    right: list[str]
    """These fail no test, and their truth is clearly above the threshold `RIGHT`."""
    unclear: list[str]
    failing: list[str]


def groups(board: Leaderboard) -> Groups:
    """Sort the explainers into the right, the failing, and those whose tests say neither."""
    truth = TruthLeaderboard(board)
    found = Groups([], [], [])
    for label in truth.best_first(board.explainers, TRUTH):
        verdicts = summarise_verdicts(board, label)
        score = truth.summary(label)
        if verdicts.faults:
            found.failing.append(label)
        elif score.ci_low >= RIGHT and truth.competes(label, TRUTH):
            found.right.append(label)
        elif score.known:
            found.unclear.append(label)
    return found


def answer(board: Leaderboard) -> list[str]:
    """Say which explainers are right, which of those is the cheapest, and which fail.

    Without truth, the sentences say who leads on the scores that were measured.
    """
    found = groups(board)
    if board.headlines("truth"):
        sentences = [_right(board, found), _best_and_cheapest(board, found.right)]
    else:
        sentences = [*leaders(board), _cheapest(board, board.explainers, "The cheapest")]
    sentences.append(_failing(board, found))
    return [sentence for sentence in sentences if sentence]


def _right(board: Leaderboard, found: Groups) -> str:
    if found.right:
        verbs = "finds the true cause and fails"
        if len(found.right) > 1:
            verbs = "find the true cause and fail"
        return f"{_names(board, found.right, 2 * MOST_NAMES)} {verbs} no test."
    truth = TruthLeaderboard(board)
    if not any(truth.summary(label).has_interval for label in board.labels):
        return "There are too few episodes to say which explainer is right."
    return "No explainer clearly finds the true cause and fails no test."


def _best_and_cheapest(board: Leaderboard, right: list[str]) -> str:
    """Name the best of the right explainers, those that tie with it, and the cheapest."""
    if len(right) < 2:
        return ""
    tied = [label for label in TruthLeaderboard(board).ties(right[0]) if label in right]
    if len(tied) == len(right) - 1:
        best = "They tie"
    elif tied:
        best = f"Of these, {_names(board, [right[0], *tied])} tie for the best score"
    else:
        best = f"Of these, {board.titles[right[0]]} scores best"
    return _cheapest(board, right, f"{best}, and the cheapest") or f"{best}."


def _cheapest(board: Leaderboard, labels: list[str], opening: str) -> str:
    """Finish a sentence with the cheapest of some explainers, if several have a cost."""
    column = cost_column(board)
    if column is None or sum(board.competes(label, column.name) for label in labels) < 2:
        return ""
    cheapest = board.best_first(labels, column.name)[0]
    cost = wording.significant(board.summary(cheapest, column.name).mean, 2)
    return f"{opening} is {board.titles[cheapest]}, at {cost} {column.role.cost_unit} per state."


def _failing(board: Leaderboard, found: Groups) -> str:
    clauses = []
    if found.failing:
        verb = "fails" if len(found.failing) == 1 else "fail"
        names = _names(board, found.failing, 2 * MOST_NAMES)
        clauses.append(f"{names} {verb} at least one test")
    if found.unclear and (found.right or found.failing):
        verb = "is" if len(found.unclear) == 1 else "are"
        clauses.append(f"{_names(board, found.unclear)} {verb} undecided")
    return f"{'; '.join(clauses)}." if clauses else ""


def cost_column(board: Leaderboard) -> Column | None:
    """Return the first cost in which the rows compare: seconds, or queries if machines differ."""
    for column in with_roles(board.columns):
        if column.role.cost_unit and board.is_ranked(column.name) and board.has(column.name):
            return column
    return None


def missing_truth(board: Leaderboard) -> str:
    """Say which tests of truth are missing and why, or nothing if both are there."""
    if board.has(PLANTED) and board.has(REAL):
        return ""
    if board.has(PLANTED) or board.has(REAL):
        kind, metric = ("Real", "real") if board.has(PLANTED) else ("Planted", "truth")
        if any(env.details(metric) for env in board.envs):
            return f"{kind} causes could not be tested, as every rule was skipped."
        return f"{kind} causes, the other test of truth, were not tested: add --metrics {metric}."
    if any(env.rules for env in board.envs):
        return "Ground truth could not be measured, as every rule was skipped."
    return NO_TRUTH


def leaders(board: Leaderboard) -> Iterator[str]:
    """Say who leads on each of the study's headline scores, or on those that stand in for them."""
    headlines = board.headlines("study") or board.headlines("budget")
    wins: dict[tuple[str, ...], list[str]] = {}
    for column_name, headline in headlines.items():
        if not (best := board.leaders(column_name)):
            continue
        mean = board.summary(best[0], column_name).mean
        score = wording.number(mean, board.columns[column_name], 2)
        if "controls" in board.cautions(best[0], column_name):
            score += ", which does not beat a map that ignores the agent"
        wins.setdefault(tuple(best), []).append(f"the best {headline.title.lower()} ({score})")
    for labels, scores in wins.items():
        verb = "tie for" if len(labels) > 1 else "has"
        yield f"{_names(board, labels)} {verb} {wording.listed(scores)}."


def ties(truth: TruthLeaderboard, label: str) -> str:
    """State a row's truth, and name the explainers that it ties with."""
    score = truth.summary(label)
    if not score.known:
        return ""
    text = f"Its truth is {score.mean:.2f}"
    if score.has_interval and (tied := truth.ties(label)):
        text += f", which ties with {_names(truth, tied, 2 * MOST_NAMES)}"
    return f"{text}."


def agreement(board: Leaderboard) -> str:
    """Say how well the two tests of truth agree, if both were taken."""
    found = agreement_of_tests(board)
    if found is None:
        return ""
    text = (
        f"The planted and the real test put {found.same_side} of {found.explainers} explainers on "
        f"the same side of {RIGHT}"
    )
    if not math.isnan(found.kendall_tau):
        text += f", and their rankings agree at a Kendall's τ of {wording.tau(found.kendall_tau)}"
    return f"{text}."


def stability(board: Leaderboard) -> Iterator[str]:
    """Say how far the order of the explainers survives a change of game, agent and reference."""
    if len(board.explainers) < 3:
        return
    boards = [EnvLeaderboard(env) for env in board.envs]
    for column_name, headline in board.headlines("truth", "study").items():
        taus = _taus_by_change(boards, column_name)
        if figures := [f"{wording.tau(tau)} across {change}" for change, tau in taus.items()]:
            yield f"{headline.title}: τ is {wording.listed(figures)}."


def _taus_by_change(boards: list[EnvLeaderboard], column_name: str) -> dict[str, float]:
    """Return a column's mean Kendall's τ across each kind of change that the results have."""
    taus: dict[str, list[float]] = {"games": [], "agents of one game": [], "references": []}
    for first, second in combinations(boards, 2):
        change = "agents of one game" if first.env.game_name == second.env.game_name else "games"
        rankings = signed_means(first, column_name), signed_means(second, column_name)
        taus[change].append(kendall_tau(*rankings))
    for board in boards:
        for by_reference in reference_rankings(board):
            if by_reference.column_name == column_name:
                taus["references"].append(by_reference.agreement)
    means = {change: mean_of_defined(values) for change, values in taus.items()}
    return {change: mean for change, mean in means.items() if not math.isnan(mean)}


def _names(board: Leaderboard, labels: Iterable[str], most: int = MOST_NAMES) -> str:
    return wording.listed((board.titles[label] for label in labels), most)
