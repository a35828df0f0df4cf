"""Verdicts on a method, from tests that a right method cannot fail.

A method fails a test only if its whole 95% interval is on the wrong side of the threshold, and
passes only if the whole of it is on the right side. docs/statistics.md explains the thresholds.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from bench.report import wording
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.rankings import HEADLINES
from bench.statistics.scores import Summary

Outcome = Literal["passed", "unclear", "failed"]


@dataclass(frozen=True)
class Check:
    metric: str
    threshold: float
    fails_above: bool
    fault: str
    """A few words for a method that fails."""
    subject: str
    """What the score is, for a reader."""


def _rule(rule: str, threshold: float, fault: str, subject: str) -> Check:
    return Check(f"pointing@{rule}", threshold, False, fault, f"Pointing at {subject}")


PLAIN_CAUSE = _rule("one", 0.75, "misses a plain cause", "a single cause")
RULES = (
    # Each threshold is halfway between a right method's 1 and the score of the fault that it is
    # named for: chance's 0.5, or 0.75 for finding one of two joint causes.
    PLAIN_CAUSE,
    _rule("both", 0.875, "misses joint causes", "two causes that are both needed"),
    _rule("either", 0.75, "misses redundant causes", "two causes of which either is enough"),
    _rule("rival", 0.75, "ignores the action", "the cause of the action asked about"),
    _rule("frame", 0.75, "ignores time", "a cause in one frame of the stack"),
)
CONSTANT = Check("degenerate", 0.5, True, "constant maps", "The share of constant maps")
CHECKS = (
    *RULES,
    # Halfway between a right method's 0 and chance's 0.5.
    Check(
        "blind_share", 0.25, True, "marks unseen pixels", "The share of top pixels in a blind half"
    ),
    # Beyond it, half of the ranks' variance is shared with the map of an unrelated agent.
    Check("randomization", 0.7, True, "ignores the weights", "Likeness to a random agent's map"),
    CONSTANT,
)
STABILITY = 0.5


@dataclass(frozen=True)
class Verdict:
    check: Check
    outcome: Outcome
    summary: Summary

    @property
    def text(self) -> str:
        check, summary = self.check, self.summary
        interval = f" ({summary.ci_low:.2f} to {summary.ci_high:.2f})" * summary.has_interval
        side = "above" if check.fails_above else "below"
        figures = (
            f"{check.subject} is {summary.mean:.2f}{interval}; {side} {check.threshold} fails."
        )
        opening = {"passed": "", "unclear": "Unclear. ", "failed": f"{check.fault.capitalize()}. "}
        return opening[self.outcome] + figures


def verdicts(board: EnvLeaderboard, label: str) -> list[Verdict]:
    """One for each test that was run. Maps that vary are no merit, so that is not a pass."""
    found = []
    for check in CHECKS:
        if (summary := board.summary(label, check.metric)).known:
            outcome = _outcome(check, summary)
            if check is not CONSTANT or outcome != "passed":
                found.append(Verdict(check, outcome, summary))
    return found


def faults(board: EnvLeaderboard, label: str) -> list[str]:
    """The failed tests, in a few words each. Missing a plain cause explains the harder rules."""
    failed = [each.check for each in verdicts(board, label) if each.outcome == "failed"]
    implied = RULES[1:] if PLAIN_CAUSE in failed else ()
    return [check.fault for check in failed if check not in implied]


def remarks(board: EnvLeaderboard, label: str) -> Iterator[str]:
    """What is worth knowing about a method's scores, and is no verdict on it."""
    yield from _leads(board, label)
    if board.steers(label):
        yield (
            "‡ Asked about an action not taken, its mask brings that action about on "
            f"{board.summary(label, 'steering').mean:.0%} of states, and a control's on at "
            f"most {board.steering_chance:.0%}."
        )
    if board.overshoots(label):
        overshoot = board.summary(label, "overshoot").mean
        yield f"§ Its insertion@1.0 exceeds the agent's own confidence by {overshoot:.2f}."
    if (constant := board.summary(label, "degenerate")).mean > 0:
        count = round(constant.mean * constant.n, 1)
        yield f"Gives a constant map on {count:g} of {constant.n:,} states."
    if (stability := board.summary(label, "stability").mean) < STABILITY:
        yield f"Changes under noise of one grey level (rank correlation {stability:.2f})."
    for check in CHECKS:
        summary = board.summary(label, check.metric)
        if summary.status == "ok" and not summary.known and check not in RULES:
            yield f"{check.subject} is undefined on every state."


def _outcome(check: Check, summary: Summary) -> Outcome:
    ends = (summary.ci_low, summary.ci_high) if summary.has_interval else (summary.mean,)
    wrong = [end > check.threshold if check.fails_above else end < check.threshold for end in ends]
    if not any(wrong):
        return "passed"
    return "failed" if all(wrong) else "unclear"


def _leads(board: EnvLeaderboard, label: str) -> Iterator[str]:
    won, rest = [], []
    for column_name in HEADLINES:
        control = board.best(board.controls, column_name)
        if not (control and (lead := board.lead(label, control, column_name))):
            continue
        size = wording.gap(lead, board.columns[column_name])
        if board.beats(label, control, column_name):
            won.append(f"{column_name} by {size}")
        else:
            rest.append(f"{column_name} ({'behind' if lead.difference < 0 else 'ahead'} by {size})")
    if won:
        yield f"Beats the best control on {wording.listed(won)}."
    if rest:
        yield f"† Has no significant lead over the best control on {wording.listed(rest)}."
