"""Whether each of the study's claims holds in our results."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from bench.report.paper.study import CLAIMS, GAMES, study_game
from bench.statistics.estimates import Estimate, average, average_of_independent
from bench.statistics.scores import GameScores
from bench.statistics.standings import Standings

SUBJECT = CLAIMS["subject"]
HEADINGS = ("Claim", "Env", "Metric", "Against", "Difference", "95% interval", "Outcome")
ABOUT = (
    "The study's claims about VisionMask, and its difference from its best rival here, paired on "
    "the same states. A lead holds if it beats every rival and fails if any rival beats it "
    "(bootstrap over episodes, Holm-corrected among these explainers, 5% level). A margin, over "
    "all four games, holds or fails if its whole interval does. Speed is one measurement, in "
    "seconds for the test split, and is undecided across machines."
)

Outcome = Literal["holds", "fails", "undecided"]


@dataclass(frozen=True)
class Finding:
    """One line of `claims.csv`. The difference is the subject's score minus the rival's."""

    claim: str
    env: str
    metric: str
    rival: str
    outcome: Outcome
    difference: float
    ci_low: float = math.nan
    ci_high: float = math.nan
    published_margin: float = math.nan

    def texts(self, games: list[GameScores]) -> tuple[str, ...]:
        """Under `HEADINGS`."""
        env = next((game.title for game in games if game.name == self.env), self.env)
        rival = re.sub(r"\w+", lambda word: games[0].titles.get(word[0], word[0]), self.rival)
        stated = "" if math.isnan(self.published_margin) else f" of {self.published_margin:+g}"
        interval = "–" if math.isnan(self.ci_low) else f"{self.ci_low:+.3f} to {self.ci_high:+.3f}"
        figures = f"{self.difference:+,.{3 if abs(self.difference) < 10 else 0}f}", interval
        return self.claim + stated, env, self.metric, rival, *figures, self.outcome


def findings(games: list[GameScores]) -> list[Finding]:
    """`games` are those of `study.comparable`."""
    found = [finding for game in games for finding in (*_leads(game), *_speed(game))]
    return found + (list(_margins(games)) if set(map(study_game, games)) == set(GAMES) else [])


def _leads(game: GameScores) -> Iterator[Finding]:
    standings, rivals = Standings(game), CLAIMS["leads"]["rivals"]
    for claim, metrics in CLAIMS["leads"]["claims"].items():
        for metric in metrics:
            if not (_measured(game, metric) and (best := standings.best(rivals, metric))):
                continue
            outcome = _outcome(
                holds=all(standings.beats(SUBJECT, rival, metric) for rival in rivals),
                fails=any(standings.beats(rival, SUBJECT, metric) for rival in rivals),
                testable=standings.summary(SUBJECT, metric).has_interval,
            )
            gap = standings.comparisons(metric)[SUBJECT, best]
            figures = gap.difference, gap.ci_low, gap.ci_high
            yield Finding(f"leads on {claim}", game.name, metric, best, outcome, *figures)


def _speed(game: GameScores) -> Iterator[Finding]:
    for claim, parts in CLAIMS["speed"]["claims"].items() if _measured(game, "fit_seconds") else ():
        seconds = {row.label: sum(row.summary(part).mean for part in parts) for row in game.rows}
        best = min(CLAIMS["speed"]["rivals"], key=seconds.__getitem__)
        gap = seconds[SUBJECT] - seconds[best]
        outcome = _outcome(gap < 0, gap >= 0, testable=len(game.machines) == 1)
        yield Finding(f"leads on {claim}", game.name, " + ".join(parts), best, outcome, gap)


def _margins(games: list[GameScores]) -> Iterator[Finding]:
    rivals = CLAIMS["margins"]["rivals"]
    for name, claim in CLAIMS["margins"]["claims"].items():
        metrics, stated = claim["metrics"], claim["stated"]
        if not all(_measured(game, metric) for game in games for metric in metrics):
            continue
        by_game = defaultdict(list)
        for game in games:
            gaps = [_gap(game, rival, metric) for metric in metrics for rival in rivals]
            by_game[study_game(game)].append(average(gaps))
        gap = _mean_of_games(list(by_game.values()))
        surplus = [games[0].columns[metrics[0]].sign * (end - stated) for end in gap.interval()]
        outcome = _outcome(all(s >= 0 for s in surplus), all(s < 0 for s in surplus))
        against = f"mean of {', '.join(rivals)}"
        yield Finding("margin", "all", name, against, outcome, gap.mean, *gap.interval(), stated)


def _mean_of_games(games: list[list[Estimate]]) -> Estimate:
    """Each game weighs alike, however many agents and stages it has."""
    count = sum(map(len, games))
    weighted = []
    for envs in games:
        weight = count / (len(games) * len(envs))
        weighted += [replace(e, values=weight * e.values, floor=weight * e.floor) for e in envs]
    return average_of_independent(weighted)


def _gap(game: GameScores, rival: str, metric: str) -> Estimate:
    return game.row(SUBJECT).estimate(metric) - game.row(rival).estimate(metric)


def _measured(game: GameScores, metric: str) -> bool:
    return all(row.summary(metric).known for row in game.rows)


def _outcome(holds: bool, fails: bool, testable: bool = True) -> Outcome:
    if not (testable and (holds or fails)):
        return "undecided"
    return "holds" if holds else "fails"
