"""What moved between a baseline and a candidate, and whether that is tolerated."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal

from bench.errors import InputError
from bench.statistics.scores import GameScores, RowScores

DEFAULT_TOLERANCE = 0.01
QUERIES = "queries_per_state"
"""Its tolerance is a share of the baseline. The other timings are seconds, and never gate."""

Kind = Literal["within", "better", "worse", "moved", "missing", "new"]


@dataclass(frozen=True)
class Tolerance:
    explainer: str
    metric: str
    value: float

    @classmethod
    def parse(cls, text: str) -> "Tolerance":
        """`VALUE`, `METRIC=VALUE` or `EXPLAINER:METRIC=VALUE`, where * matches anything."""
        target, _, number = text.rpartition("=")
        explainer, _, metric = (part.strip() for part in target.rpartition(":"))
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not value >= 0:
            raise InputError(
                f"Write --tolerance {text} as [[EXPLAINER:]METRIC=]VALUE with a value of 0 or "
                "more, like 'visionmask:insertion*=0.05'."
            )
        return cls(explainer or "*", metric or "*", value)

    def covers(self, explainer: str, metric: str) -> bool:
        named = explainer == self.explainer or fnmatchcase(explainer, self.explainer)
        return named and fnmatchcase(metric, self.metric)


@dataclass(frozen=True)
class Change:
    env: str
    explainer: str
    metric: str
    kind: Kind
    baseline: float = math.nan
    candidate: float = math.nan
    tolerance: float = math.nan

    def fails(self, strict: bool) -> bool:
        return self.kind in ("worse", "missing") or (strict and self.kind in ("better", "moved"))


def changes(
    baseline: list[GameScores], candidate: list[GameScores], tolerances: Sequence[Tolerance] = ()
) -> list[Change]:
    """The last tolerance that covers a metric applies."""
    before, after = _rows(baseline), _rows(candidate)
    gated = [(row.label, m) for game in baseline for row in game.rows for m in _gated(game)]
    for tolerance in tolerances:
        if not any(tolerance.covers(label, metric) for label, metric in gated):
            raise InputError(
                f"--tolerance {tolerance.explainer}:{tolerance.metric} matches no explainer and "
                "metric of the baseline. Check it against the report's CSV files."
            )
    found: list[Change] = []
    for game in baseline:
        _require_comparable(game, candidate)
        metrics = _gated(game)
        for row in game.rows:
            new = after.get((game.name, row.label))
            if new and new.record.status == "ok":
                found += _row_changes(row, new, metrics, tolerances)
            elif row.record.status == "ok":
                found.append(Change(game.name, row.label, "all", "missing"))
    for key, row in after.items():
        if key not in before:
            found.append(Change(*key, "all", "missing" if row.record.status == "failed" else "new"))
    return found


def _gated(game: GameScores) -> list[str]:
    """Every column but the seconds, and but the sweep, which scores the same maps again."""
    return [n for n, c in game.columns.items() if not c.in_seconds and c.table != "references"]


def _rows(games: list[GameScores]) -> dict[tuple[str, str], RowScores]:
    return {(game.name, row.label): row for game in games for row in game.rows}


def _require_comparable(game: GameScores, candidate: list[GameScores]) -> None:
    for other in (other for other in candidate if other.name == game.name):
        if unlike := other.record.identity.conditions.differences(game.record.identity.conditions):
            raise InputError(
                f"Not comparable: on {game.name}, the candidate has another {' and '.join(unlike)}."
                " Run it with the baseline's settings, or refresh the baseline."
            )


def _row_changes(
    old: RowScores, new: RowScores, metrics: list[str], tolerances: Sequence[Tolerance]
) -> Iterator[Change]:
    for metric in metrics:
        before, after = old.summary(metric), new.summary(metric)
        if not before.known:
            continue
        given = [t.value for t in tolerances if t.covers(old.label, metric)]
        tolerance = [DEFAULT_TOLERANCE, *given][-1] * (before.mean or 1 if metric == QUERIES else 1)
        moved = after.mean - before.mean
        gain = old.columns[metric].sign * moved
        kind: Kind = "better" if gain > 0 else "worse" if gain < 0 else "moved"
        if not after.known:
            kind = "missing"
        elif abs(moved) <= tolerance + 1e-9:
            kind = "within"
        yield Change(old.record.env, old.label, metric, kind, before.mean, after.mean, tolerance)
