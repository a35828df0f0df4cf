"""A verdict on a method comes from a test that a right method cannot fail.

A method fails a test only if its whole 95% interval is on the wrong side of the threshold, and
passes only if the whole of it is on the right side. So there is no verdict without an interval.
Each column's role gives its test.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from bench.report import wording
from bench.statistics.leaderboard import EnvLeaderboard, Leaderboard
from bench.statistics.pooled import PooledLeaderboard
from bench.statistics.scores import Summary
from bench.store.columns import with_roles
from bench.store.roles import PLANTED_TEST, REAL_TEST, Check, is_beyond

CheckOutcome = Literal["passed", "unclear", "failed"]


@dataclass(frozen=True)
class Verdict:
    """A verdict is the outcome of one column's check, for one row on one env."""

    column_name: str
    check: Check
    summary: Summary

    @property
    def outcome(self) -> CheckOutcome:
        summary = self.summary
        if not summary.has_interval:
            return "unclear"
        ends = summary.ci_low, summary.ci_high
        wrong = [is_beyond(end, self.check.fails, self.check.threshold) for end in ends]
        if not any(wrong):
            return "passed"
        return "failed" if all(wrong) else "unclear"

    @property
    def text(self) -> str:
        check = self.check
        score = f"{self.summary.mean:.2f}"
        if self.summary.has_interval:
            score += f" ({self.summary.ci_low:.2f} to {self.summary.ci_high:.2f})"
        else:
            score += ", on too few episodes for an interval"
        opening = {"passed": "", "unclear": "Unclear. ", "failed": f"{check.fault.capitalize()}. "}
        figures = f"{check.subject} is {score}; {check.fails} {check.threshold} fails."
        return opening[self.outcome] + figures


def verdicts(board: EnvLeaderboard, label: str) -> list[Verdict]:
    """Return a verdict for each check that was run on a row. A reference row gets none."""
    if board.kinds.get(label) == "reference":
        return []
    found = []
    for column in with_roles(board.columns):
        check = column.role.check
        summary = board.summary(label, column.name)
        if check is None or not summary.known:
            continue
        verdict = Verdict(column.name, check, summary)
        is_suspect = is_beyond(summary.mean, check.fails, check.threshold)
        if check.passing_counts or is_suspect:
            found.append(verdict)
    return found


@dataclass(frozen=True)
class Fault:
    """A fault is a check that a row fails on some of a leaderboard's envs."""

    column_name: str
    check: Check
    failed_on: list[EnvLeaderboard]
    """The env with the worst score comes first."""
    place: str
    """This says where the row fails, such as `3 of 4`. It is empty if there is only one env."""

    @property
    def text(self) -> str:
        return f"{self.check.fault} ({self.place})" if self.place else self.check.fault


@dataclass(frozen=True)
class VerdictSummary:
    """This class says how a method fared in the tests of all the envs."""

    faults: list[Fault]
    passed: list[str]
    """These tests are passed in every part. One taken on only some of the envs says so."""
    unclear: list[str]
    untaken: list[str]
    """The method took these tests of truth on no env."""

    @property
    def tested(self) -> bool:
        return bool(self.faults or self.passed or self.unclear)

    @property
    def text(self) -> str:
        """Say in a few words what the method fails."""
        if self.faults:
            return ", ".join(fault.text for fault in self.faults)
        if self.unclear:
            return f"unclear on {wording.listed(self.unclear)}"
        return "nothing" if self.passed else "not tested"

    @property
    def sentence(self) -> str:
        """Say how a method without a fault stands in each test."""
        parts = {
            "passes": self.passed,
            "is unclear": self.unclear,
            "was not tested": self.untaken,
        }
        clauses = [f"{verb} on {wording.listed(tests)}" for verb, tests in parts.items() if tests]
        return f"It {', and '.join(clauses)}."


def summarise_verdicts(board: Leaderboard, label: str) -> VerdictSummary:
    """Gather one row's verdicts from every env that has its latest revision.

    A fault is left out only if a plainer one explains it on every env where it was found.
    """
    outcomes: dict[str, set[CheckOutcome]] = {}
    taken_on: dict[str, set[str]] = {}
    tested: Counter[str] = Counter()
    failed_on: dict[str, list[EnvLeaderboard]] = {}
    pooled = board if isinstance(board, PooledLeaderboard) else PooledLeaderboard(board.envs)
    for env_board in pooled.boards:
        current = [name for name in _checks(board) if env_board in pooled.envs_of(label, name)]
        tested.update(current)
        for verdict in (each for each in verdicts(env_board, label) if each.column_name in current):
            outcomes.setdefault(verdict.check.test, set()).add(verdict.outcome)
            taken_on.setdefault(verdict.check.test, set()).add(env_board.name)
            if verdict.outcome == "failed":
                failed_on.setdefault(verdict.column_name, []).append(env_board)

    found = []
    for name, check in _checks(board).items():
        boards = failed_on.get(name, [])
        if set(boards) <= set(failed_on.get(check.implied_by, [])):
            continue
        boards.sort(key=lambda each: each.summary(label, name).mean, reverse=check.fails == "above")
        place = boards[0].title if len(boards) == 1 else f"{len(boards)} of {tested[name]}"
        found.append(Fault(name, check, boards, place if len(board.envs) > 1 else ""))

    passed = []
    for test in (test for test, own in outcomes.items() if own == {"passed"}):
        count, total = len(taken_on[test]), len(board.envs)
        passed.append(test if count == total else f"{test} (taken on {count} of {total})")
    unclear = [test for test, own in outcomes.items() if "unclear" in own and "failed" not in own]
    untaken = [test for test in (PLANTED_TEST, REAL_TEST) if test not in outcomes]
    return VerdictSummary(found, passed, unclear, untaken)


def _checks(board: Leaderboard) -> dict[str, Check]:
    """Return the check of each column that has one, by the column's name."""
    columns = with_roles(board.columns)
    return {column.name: column.role.check for column in columns if column.role.check}


def remarks(board: EnvLeaderboard, label: str) -> Iterator[str]:
    """Yield what is worth knowing about a method's scores, but is no verdict on the method."""
    for column_name, remark in board.remarks(label).items():
        summary = board.summary(label, column_name)
        yield remark.text.format(
            mean=summary.mean,
            n=summary.n,
            count=round(summary.mean * summary.n, 1),
            control=board.highest_control(column_name),
        )
