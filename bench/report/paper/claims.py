"""This module tests whether each of the study's claims holds in our results."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from bench.report.paper.study import CLAIMS, GAMES, study_game
from bench.statistics.estimates import Estimate, average, average_of_independent
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import EnvScores

SUBJECT = CLAIMS["subject"]
HEADINGS = ("Claim", "Env", "Metric", "Against", "Difference", "95% interval", "Outcome")
ABOUT = (
    "The study's claims about VisionMask, and its difference from its best rival here, paired on "
    "the same states. A lead holds if it beats every rival and fails if any rival beats it "
    "(bootstrap over episodes, Holm-corrected among these explainers, 5% level). A margin, over "
    "all four games, holds or fails if its whole interval does. Speed is one measurement, in "
    "seconds for the test split, and is undecided across machines."
)

ClaimOutcome = Literal["holds", "fails", "undecided"]


@dataclass(frozen=True)
class Finding:
    """A finding is one line of `claims.csv`. Its difference is the subject minus the rival."""

    claim: str
    env: str
    metric: str
    rival: str
    outcome: ClaimOutcome
    difference: float
    ci_low: float = math.nan
    ci_high: float = math.nan
    published_margin: float = math.nan

    def texts(self, envs: list[EnvScores]) -> tuple[str, ...]:
        """Return the finding's text under each of the `HEADINGS`."""
        place = next((env.title for env in envs if env.name == self.env), self.env)
        rival = re.sub(r"\w+", lambda word: envs[0].titles.get(word[0], word[0]), self.rival)
        stated = "" if math.isnan(self.published_margin) else f" of {self.published_margin:+g}"
        interval = "–" if math.isnan(self.ci_low) else f"{self.ci_low:+.3f} to {self.ci_high:+.3f}"
        decimals = 3 if abs(self.difference) < 10 else 0
        difference = f"{self.difference:+,.{decimals}f}"
        return self.claim + stated, place, self.metric, rival, difference, interval, self.outcome


def findings(envs: list[EnvScores]) -> list[Finding]:
    """Test every claim that was measured on the envs, which come from `study.comparable`."""
    found: list[Finding] = []
    for env in envs:
        found += _leads(env)
        found += _speed(env)
    if {study_game(env) for env in envs} == set(GAMES):
        found += _margins(envs)
    return found


def _leads(env: EnvScores) -> Iterator[Finding]:
    """Test the claims that the subject is ahead of each rival."""
    board = EnvLeaderboard(env)
    rivals = CLAIMS["leads"]["rivals"]
    for claim, column_names in CLAIMS["leads"]["claims"].items():
        for column_name in column_names:
            if not (_measured(env, column_name) and (best := board.best(rivals, column_name))):
                continue
            outcome = _outcome(
                holds=all(board.beats(SUBJECT, rival, column_name) for rival in rivals),
                fails=any(board.beats(rival, SUBJECT, column_name) for rival in rivals),
                testable=board.summary(SUBJECT, column_name).has_interval,
            )
            gap = board.comparisons(column_name)[SUBJECT, best]
            figures = gap.difference, gap.ci_low, gap.ci_high
            yield Finding(f"leads on {claim}", env.name, column_name, best, outcome, *figures)


def _speed(env: EnvScores) -> Iterator[Finding]:
    """Test the claims that the subject explains the test split sooner than each rival."""
    if not _measured(env, "fit_seconds"):
        return
    for claim, parts in CLAIMS["speed"]["claims"].items():
        seconds = {row.label: sum(row.summary(part).mean for part in parts) for row in env.rows}
        best = min(CLAIMS["speed"]["rivals"], key=seconds.__getitem__)
        gap = seconds[SUBJECT] - seconds[best]
        outcome = _outcome(gap < 0, gap >= 0, testable=len(env.machines) == 1)
        yield Finding(f"leads on {claim}", env.name, " + ".join(parts), best, outcome, gap)


def _margins(envs: list[EnvScores]) -> Iterator[Finding]:
    """Test the stated margins of the subject over its rivals' mean, over all four games."""
    rivals = CLAIMS["margins"]["rivals"]
    for name, claim in CLAIMS["margins"]["claims"].items():
        column_names, stated = claim["metrics"], claim["stated"]
        if not all(_measured(env, column_name) for env in envs for column_name in column_names):
            continue
        by_game = defaultdict(list)
        for env in envs:
            gaps = [
                _gap(env, rival, column_name) for column_name in column_names for rival in rivals
            ]
            by_game[study_game(env)].append(average(gaps))
        gap = _mean_of_games(list(by_game.values()))
        surplus = [envs[0].columns[column_names[0]].sign * (end - stated) for end in gap.interval()]
        outcome = _outcome(all(s >= 0 for s in surplus), all(s < 0 for s in surplus))
        against = f"mean of {', '.join(rivals)}"
        yield Finding("margin", "all", name, against, outcome, gap.mean, *gap.interval(), stated)


def _mean_of_games(games: list[list[Estimate]]) -> Estimate:
    """Average the envs' estimates so that each game weighs alike, however many envs it has."""
    count = sum(map(len, games))
    weighted = []
    for estimates in games:
        weight = count / (len(games) * len(estimates))
        for each in estimates:
            weighted.append(replace(each, values=weight * each.values, floor=weight * each.floor))
    return average_of_independent(weighted)


def _gap(env: EnvScores, rival: str, column_name: str) -> Estimate:
    return env.row(SUBJECT).estimate(column_name) - env.row(rival).estimate(column_name)


def _measured(env: EnvScores, column_name: str) -> bool:
    return all(row.summary(column_name).known for row in env.rows)


def _outcome(holds: bool, fails: bool, testable: bool = True) -> ClaimOutcome:
    if not (testable and (holds or fails)):
        return "undecided"
    return "holds" if holds else "fails"
