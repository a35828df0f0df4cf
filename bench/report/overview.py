"""The overview answers "which explainer?" in a few sentences that are made from the scores."""

import math
from collections.abc import Iterable, Iterator

from bench.report import wording
from bench.report.cells import FIT
from bench.report.recommendation import recommend
from bench.report.verdicts import summarise_verdicts
from bench.statistics.leaderboard import Leaderboard
from bench.statistics.pooled import where_ranked
from bench.store.roles import PLANTED, PREDICTION, REAL

NO_TRUTH = (
    "Ground truth was not measured. To see which explainer is right, add --metrics real, or "
    "--metrics truth for both tests."
)


def answer(whole: Leaderboard) -> list[str]:
    """Word the recommendation: the best explainer that fails no test, its ties, and a cheap one."""
    verdicts = {label: summarise_verdicts(whole, label) for label in whole.explainers}
    if (found := recommend(whole)) is None:
        has_faults = any(each.faults for each in verdicts.values())
        return ["Every explainer that could be ranked fails a test."] if has_faults else []
    board, best = found.board, found.best
    is_judged = any(each.tested for each in verdicts.values())
    text = "Of the explainers that fail no test, " if is_judged else ""
    text += f"{board.titles[best]} leads on {_score_name(board)}, with {_score(board, best)}"
    text += _cost(board, best)
    if not board.summary(best, found.column_name).has_interval:
        text += ". There are too few episodes to test its lead"
    if found.ties:
        text += f". It ties with {_names(board, found.ties)}"
    if board.trails_controls(best, found.column_name):
        text += ". It does not beat a map that ignores the agent"
    sentences = [*_coverage(whole), f"{text}."]
    if is_judged:
        sentences.append(verdicts[best].sentence)
    if cheap := found.cheap:
        sentences.append(
            f"At a tenth of its cost the best is {board.titles[cheap]}, with "
            f"{_score(board, cheap)}{_cost(board, cheap)}."
        )
    return sentences


def to_beat(whole: Leaderboard) -> str:
    """Tell a new method's author what prediction to beat, by how much, and what room there is."""
    board = where_ranked(whole)
    if PREDICTION not in board.ranked_by or not (top := board.best(board.explainers, PREDICTION)):
        return ""
    text = f"A new method must beat {_score(board, top)} ({board.titles[top]})"
    if not math.isnan(lead := board.lead_needed(top, PREDICTION)):
        text += f" by about {wording.small(lead, 2)}"
    if fitted := board.best(board.of_kind("reference"), PREDICTION):
        text += f". The reference row {board.titles[fitted]} shows that a map can reach "
        text += _score(board, fitted)
    if control := board.best(board.controls, PREDICTION):
        text += f". A map that ignores the agent gets {_score(board, control)}"
    return f"{text}."


def standings(whole: Leaderboard) -> Iterator[str]:
    """Say of each of the user's rows whom it beats, ties with and loses to, and its room."""
    if not whole.ranked_by:
        return
    board, column_name = where_ranked(whole), whole.ranked_by[0]
    users = {row.label for env in board.envs for row in env.explainers if row.is_the_users}
    ranked = [label for label in board.in_order() if board.competes(label, column_name)]
    for label in (label for label in ranked if label in users):
        rivals: dict[str, list[str]] = {"beats": [], "ties with": [], "loses to": []}
        for other in (other for other in ranked if other in board.explainers and other != label):
            loses = "loses to" if board.beats(other, label, column_name) else "ties with"
            rivals["beats" if board.beats(label, other, column_name) else loses].append(other)
        text = f"{board.titles[label]} has {_score(board, label)} on {_score_name(board)}."
        if clauses := [f"{verb} {_names(board, own)}" for verb, own in rivals.items() if own]:
            has_test = board.summary(label, column_name).has_interval
            text += f" {'It' if has_test else 'By the means alone, it'} {'; it '.join(clauses)}."
        if board.trails_controls(label, column_name):
            text += " It does not beat a map that ignores the agent."
        yield text + _distance_from_fitted(board, label)


def _distance_from_fitted(board: Leaderboard, label: str) -> str:
    fitted = board.best(board.of_kind("reference"), PREDICTION)
    if not (fitted and (paired := board.difference(label, fitted, PREDICTION))):
        return ""
    gap, _ = paired
    size = wording.small(abs(gap.mean))
    if not math.isnan(gap.error):
        size += f" ± {wording.small(gap.interval()[1] - gap.mean)}"
    return f" It is {size} {'above' if gap.mean > 0 else 'below'} {board.titles[fitted]}."


def _coverage(whole: Leaderboard) -> list[str]:
    """Name the envs that have the ranking score, if some lack it."""
    board = where_ranked(whole)
    if board is whole:
        return []
    envs = wording.listed(env.title for env in board.envs)
    count = f"{len(board.envs)} of the {len(whole.envs)} {wording.env_noun(whole.envs)}"
    return [f"The ranking rests on {count}: {envs}."]


def _score_name(board: Leaderboard) -> str:
    column = board.columns[board.ranked_by[0]]
    name = column.role.headline.title.lower() if column.role.headline else column.title
    return f"{name} causes" if column.table == "truth" else name


def _score(board: Leaderboard, label: str) -> str:
    column = board.columns[board.ranked_by[0]]
    return wording.number(board.summary(label, column.name).mean, column, 2)


def _cost(board: Leaderboard, label: str) -> str:
    """Write what a row costs for a state, and for its fit, as the end of a sentence."""
    column = board.cost_column
    if column is None or not board.summary(label, column.name).known:
        return ""
    cost = wording.significant(board.summary(label, column.name).mean, 2)
    text = f" at {cost} {column.role.cost_unit} a state"
    if (fit := board.summary(label, FIT).mean) > 0:
        text += f", after a fit of {wording.significant(fit, 2)} seconds"
    return text


def missing_prediction(board: Leaderboard) -> str:
    """Say what orders the rows if prediction does not."""
    if not board.ranked_by or PREDICTION in board.ranked_by:
        return ""
    return f"Rows are sorted by {_score_name(board)}. To rank them, add --metrics prediction."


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


def _names(board: Leaderboard, labels: Iterable[str]) -> str:
    return wording.listed(board.titles[label] for label in labels)
