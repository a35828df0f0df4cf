"""Plain sentences about each explainer, from the rules that docs/metrics.md states."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from bench.results.scores import HEADLINES, RowScores, Summary
from bench.results.standings import Standings

CONSTANT_SHARE = 0.5
BLIND_SHARE = 0.25
"""Halfway between a faithful map's 0 and chance's 0.5."""
RANDOMIZATION = 0.5
STEERING_OVER_CONTROLS = 0.25
OVERSHOOT = 0.1
STABILITY = 0.5


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "note", "adverse"]
    rule: str
    text: str


def verdicts(row: RowScores, standings: Standings) -> list[Verdict]:
    if row.record.status != "ok":
        status = row.record.status
        tone: Literal["note", "adverse"] = "adverse" if status == "failed" else "note"
        return [Verdict(tone, status, f"{status.capitalize()}: {row.record.reason}")]
    rules = (_controls, _constant, _blind, _randomization, _steering, _overshoot, _stability)
    return [verdict for rule in rules for verdict in rule(row, standings)]


def _controls(row: RowScores, standings: Standings) -> Iterator[Verdict]:
    best = {metric: standings.best(standings.game.controls, metric) for metric in HEADLINES}
    rivals = {m: control for m, control in best.items() if control and row.summary(m).known}
    won = [m for m, control in rivals.items() if standings.beats(row, control, m)]
    rest = [metric for metric in rivals if metric not in won]
    basis = "" if standings.has_intervals else " (by means alone: too few episodes for a test)"
    if won:
        but = f", but not on {_listed(rest)}" if rest else ""
        yield Verdict("good", "controls", f"Beats the best control on {_listed(won)}{basis}{but}.")
    elif rivals and all(standings.ahead(row, control, m) for m, control in rivals.items()):
        yield Verdict("note", "controls", "Is ahead of the controls, but not significantly.")
    elif rivals:
        text = (
            "Does no better than a control that ignores the agent: it has no significant lead on "
            f"any of {_listed(rest)}{basis}."
        )
        yield Verdict("adverse", "controls", text)


def _constant(row: RowScores, standings: Standings) -> Iterator[Verdict]:
    share = row.summary("degenerate")
    if share.mean > 0:
        text = f"Gives a constant map on {round(share.mean * share.n, 1):g} of {share.n} states."
        yield Verdict("adverse" if share.mean >= CONSTANT_SHARE else "note", "constant", text)


def _blind(row: RowScores, standings: Standings) -> Iterator[Verdict]:
    share = row.summary("blind_share")
    figure = f"{share.mean:.0%} of its top pixels lie in a hidden half, where chance is 50%."
    if share.mean > BLIND_SHARE:
        yield Verdict("adverse", "blind", f"Marks pixels that the agent cannot see: {figure}")
    elif share.known:
        yield Verdict("good", "blind", f"Keeps to what the agent can see: {figure}")
    elif _undefined(share):
        yield Verdict("note", "blind", "The blind-half test is undefined on every state.")


def _randomization(row: RowScores, standings: Standings) -> Iterator[Verdict]:
    likeness = row.summary("randomization")
    figure = f"(rank correlation {likeness.mean:.2f})"
    if likeness.mean > RANDOMIZATION:
        text = (
            f"Survives randomising the agent {figure}, so it reflects the image or its own noise."
        )
        yield Verdict("adverse", "randomization", text)
    elif likeness.known:
        yield Verdict("good", "randomization", f"Changes when the agent is randomised {figure}.")
    elif _undefined(likeness):
        text = "Is constant on the live pixels, for the agent or for a randomised one."
        yield Verdict("note", "randomization", text)


def _steering(row: RowScores, standings: Standings) -> Iterator[Verdict]:
    steering = row.summary("steering").mean
    rates = [control.summary("steering") for control in standings.game.controls]
    chance = max((rate.mean for rate in rates if rate.known), default=0)
    if steering > chance + STEERING_OVER_CONTROLS:
        text = (
            f"Steers the agent: asked about an action not taken, it brings that action about on "
            f"{steering:.0%} of states, and the controls on at most {chance:.0%}."
        )
        yield Verdict("adverse", "steering", text)


def _overshoot(row: RowScores, standings: Standings) -> Iterator[Verdict]:
    overshoot = row.summary("overshoot").mean
    if overshoot > OVERSHOOT:
        text = (
            f"Builds evidence that the state lacks: its insertion@1.0 exceeds the agent's own "
            f"confidence by {overshoot:.2f}."
        )
        yield Verdict("adverse", "overshoot", text)


def _stability(row: RowScores, standings: Standings) -> Iterator[Verdict]:
    stability = row.summary("stability").mean
    if stability < STABILITY:
        text = f"Changes under noise of one grey level (rank correlation {stability:.2f})."
        yield Verdict("note", "stability", text)


def _undefined(summary: Summary) -> bool:
    return summary.status == "ok" and summary.n == 0


def _listed(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
