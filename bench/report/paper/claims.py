"""This module tests whether each of the study's claims holds in our results."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Literal

from bench.report import wording
from bench.report.cells import FIT
from bench.report.paper.study import CLAIMS, GAMES, TextTable, describe, stand_ins, study_game
from bench.statistics.estimates import Estimate, average, average_of_independent
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import EnvScores, row_titles
from bench.store.roles import CLEAR_TIME_RATIO

ABOUT = (
    "The claims are counted for each pair of rows that can stand for VisionMask and LIME, the "
    "nearest to the study first. A single claim is shown with the nearest rows that measured it. "
    "A lead holds if VisionMask beats every rival, and fails if any rival beats it "
    "(paired t-test over episodes, at 5% after Holm's correction for the ten pairs of the five); "
    "the difference is from the best rival, with half its 95% interval. A margin is over the mean "
    "of LIME and RISE on all four games, and holds or fails if its whole interval does. Speed is "
    "in seconds for all the test states. It is undecided across machines, and unless one side "
    f"takes at least {CLEAR_TIME_RATIO} times as long as the other."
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
    subject: str = ""
    """This row stands for VisionMask."""
    lime: str = ""
    """This row stands for LIME."""

    @property
    def title(self) -> str:
        if math.isnan(self.published_margin):
            return self.claim
        return f"{self.claim} of {self.published_margin:+g}".replace("-", "−")

    @property
    def gap(self) -> str:
        """Write the difference, with half its interval if it has one."""
        decimals = 3 if abs(self.difference) < 10 else 0
        text = f"{self.difference:+,.{decimals}f}".replace("-", "−")
        if not math.isnan(self.ci_low):
            text += f" ± {wording.small(self.ci_high - self.difference)}"
        return text


@dataclass(frozen=True)
class Lineup:
    """A lineup says which rows stand for VisionMask and for LIME."""

    subject: str
    lime: str

    def rivals(self, kind: str) -> list[str]:
        """Return the rivals that one kind of claim is made against."""
        return [self.lime if label == "lime" else label for label in CLAIMS[kind]["rivals"]]

    def on(self, envs: list[EnvScores]) -> list[EnvScores]:
        """Return the envs that have the lineup's five rows, with those rows alone.

        Leaving out the other rows keeps a plugin from changing the correction of the tests.
        """
        found = []
        for env in envs:
            has_subject = self.subject in _labels([env], "visionmask")
            if has_subject and self.lime in _labels([env], "lime"):
                labels = [self.subject, *self.rivals("leads")]
                found.append(EnvScores([env.row(label) for label in labels]))
        return found


def findings(envs: list[EnvScores]) -> list[Finding]:
    """Test each claim that was measured on the envs of `study.comparable`, nearest rows first."""
    found = []
    for subject, lime in product(_labels(envs, "visionmask"), _labels(envs, "lime")):
        lineup = Lineup(subject, lime)
        having = lineup.on(envs)
        own: list[Finding] = []
        for env in having:
            own += _leads(env, lineup)
            own += _speed(env, lineup)
        if {study_game(env) for env in having} == set(GAMES):
            own += _margins(having, lineup)
        found += [replace(finding, subject=subject, lime=lime) for finding in own]
    return found


def outcome(envs: list[EnvScores], found: list[Finding]) -> str:
    """Say how the claims fare with the rows that are nearest to the study's."""
    lineup, own = next(iter(_by_lineup(found).items()))
    having = lineup.on(envs)
    rows = [describe(having[0].row(label)) for label in (lineup.subject, lineup.lime)]
    sentences = []
    if leads := _lead_outcomes(own):
        sentences.append(
            f"Of the {len(leads)} leads in score that the study claims for VisionMask, we confirm "
            f"{leads.count('holds')}, refute {leads.count('fails')} and leave "
            f"{leads.count('undecided')} undecided."
        )
    if margins := [finding.outcome for finding in own if finding.claim == "margin"]:
        reached = margins.count("holds") or "none"
        sentences.append(f"It reaches {reached} of its {len(margins)} stated margins.")
    sentences.append(
        f"The claims are judged on {wording.listed(env.title for env in having)}, with the rows "
        f"nearest to the study's: {rows[0]} and {rows[1]}."
    )
    return " ".join(sentences)


def tally(found: list[Finding]) -> TextTable:
    """Give each lineup a line: how many leads in score hold, and the outcome of each margin."""
    margins = {each.metric: f"{each.metric} {each.title}" for each in found if each.env == "all"}
    lines = []
    for lineup, own in _by_lineup(found).items():
        leads = _lead_outcomes(own)
        counts = [str(leads.count(outcome)) for outcome in ("holds", "fails", "undecided")]
        outcomes = {each.metric: f"{each.gap}: {each.outcome}" for each in own if each.env == "all"}
        texts = [outcomes.get(metric, "–") for metric in margins]
        lines.append((lineup.subject, lineup.lime, " / ".join(counts), *texts))
    head = "VisionMask", "LIME", "Leads that hold / fail / are undecided", *margins.values()
    return head, lines


def table(envs: list[EnvScores], found: list[Finding]) -> TextTable:
    """Give each claim a line, with its outcome for the nearest rows that were measured."""
    titles = row_titles(envs)
    places = {env.name: env.title for env in envs}
    lines: dict[tuple[str, ...], tuple[str, ...]] = {}
    for each in found:
        names = each.title, places.get(each.env, each.env), each.metric
        rival = f" ({titles[each.rival]})" if each.rival in titles else ""
        rows = f"{each.subject}, {each.lime}"
        lines.setdefault(names, (*names, each.outcome, each.gap + rival, rows))
    return ("Claim", "Game", "Metric", "Outcome", "Difference", "Rows"), list(lines.values())


def _labels(envs: list[EnvScores], method: str) -> list[str]:
    return list(dict.fromkeys(row.label for row in stand_ins(envs, method)))


def _by_lineup(found: list[Finding]) -> dict[Lineup, list[Finding]]:
    by_lineup = defaultdict(list)
    for finding in found:
        by_lineup[Lineup(finding.subject, finding.lime)].append(finding)
    return by_lineup


def _lead_outcomes(found: list[Finding]) -> list[ClaimOutcome]:
    """Return the outcome of each claim to a lead in score."""
    claims = [f"leads on {claim}" for claim in CLAIMS["leads"]["claims"]]
    return [finding.outcome for finding in found if finding.claim in claims]


def _leads(env: EnvScores, lineup: Lineup) -> Iterator[Finding]:
    """Test the claims that the subject is ahead of each rival."""
    board = EnvLeaderboard(env)
    subject = lineup.subject
    rivals = lineup.rivals("leads")
    for claim, column_names in CLAIMS["leads"]["claims"].items():
        for column_name in column_names:
            if not (_measured(env, column_name) and (best := board.best(rivals, column_name))):
                continue
            outcome = _outcome(
                holds=all(board.beats(subject, rival, column_name) for rival in rivals),
                fails=any(board.beats(rival, subject, column_name) for rival in rivals),
                testable=board.summary(subject, column_name).has_interval,
            )
            gap = board.comparisons(column_name)[subject, best]
            figures = gap.difference, gap.ci_low, gap.ci_high
            yield Finding(f"leads on {claim}", env.name, column_name, best, outcome, *figures)


def _speed(env: EnvScores, lineup: Lineup) -> Iterator[Finding]:
    """Test the claims that the subject explains the test split sooner than each rival."""
    if not _measured(env, FIT):
        return
    fitted_elsewhere = wording.other_fit_machine(env.row(lineup.subject).timing)
    for claim, parts in CLAIMS["speed"]["claims"].items():
        seconds = {row.label: sum(row.summary(part).mean for part in parts) for row in env.rows}
        best = min(lineup.rivals("speed"), key=seconds.__getitem__)
        own, rival = seconds[lineup.subject], seconds[best]
        one_machine = len(env.machines) == 1 and not (FIT in parts and fitted_elsewhere)
        outcome = _outcome(
            holds=rival >= CLEAR_TIME_RATIO * own,
            fails=own >= CLEAR_TIME_RATIO * rival,
            testable=one_machine,
        )
        yield Finding(f"leads on {claim}", env.name, " + ".join(parts), best, outcome, own - rival)


def _margins(envs: list[EnvScores], lineup: Lineup) -> Iterator[Finding]:
    """Test the stated margins of the subject over its rivals' mean, over all four games."""
    rivals = lineup.rivals("margins")
    for name, claim in CLAIMS["margins"]["claims"].items():
        column_names, stated = claim["metrics"], claim["stated"]
        if not all(_measured(env, column_name) for env in envs for column_name in column_names):
            continue
        by_game = defaultdict(list)
        for env in envs:
            gaps = []
            for column_name, rival in product(column_names, rivals):
                own = env.row(lineup.subject).estimate(column_name)
                gaps.append(own - env.row(rival).estimate(column_name))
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


def _measured(env: EnvScores, column_name: str) -> bool:
    return all(row.summary(column_name).known for row in env.rows)


def _outcome(holds: bool, fails: bool, testable: bool = True) -> ClaimOutcome:
    if not (testable and (holds or fails)):
        return "undecided"
    return "holds" if holds else "fails"
