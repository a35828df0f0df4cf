"""This module finds what moved between two folders of results, and whether that is tolerated.

It writes its findings as text, Markdown or JUnit XML.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import product
from typing import Literal
from xml.etree import ElementTree

from bench.errors import InputError
from bench.identity import Identity
from bench.report.wording import escape_markdown
from bench.statistics.scores import EnvScores, RowScores
from bench.store.columns import Column
from bench.store.sameness import differences, same_across_envs, same_definition

DEFAULT_TOLERANCE = 0.01


Kind = Literal["within", "better", "worse", "moved", "missing", "new"]


@dataclass(frozen=True)
class Tolerance:
    """A tolerance is how far the scores that match two patterns may move."""

    explainer: str
    metric: str
    value: float

    @classmethod
    def parse(cls, text: str) -> "Tolerance":
        """Read `VALUE`, `METRIC=VALUE` or `EXPLAINER:METRIC=VALUE`, where * matches anything."""
        target, _, number = text.rpartition("=")
        explainer, _, column_name = (part.strip() for part in target.rpartition(":"))
        try:
            value = float(number)
        except ValueError:
            value = math.nan
        if not value >= 0:
            raise InputError(
                f"Write --tolerance {text} as [[EXPLAINER:]METRIC=]VALUE with a value of 0 or "
                "more, like 'visionmask:insertion*=0.05'."
            )
        return cls(explainer or "*", column_name or "*", value)

    def covers(self, explainer: str, column_name: str) -> bool:
        named = explainer == self.explainer or fnmatchcase(explainer, self.explainer)
        return named and fnmatchcase(column_name, self.metric)


@dataclass(frozen=True)
class Change:
    """A change is the outcome of one check: one score, or a row that only one side has."""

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
    baseline: list[EnvScores], candidate: list[EnvScores], tolerances: Sequence[Tolerance] = ()
) -> list[Change]:
    """Check every score of the baseline. The last tolerance that covers a score applies."""
    for tolerance in tolerances:
        _require_a_match(tolerance, baseline)
    old_rows = _rows(baseline)
    new_rows = _rows(candidate)
    found: list[Change] = []
    for env in baseline:
        _require_same_conditions(env, candidate)
        column_names = _gated(env)
        for old in env.rows:
            new = new_rows.get((env.name, old.label))
            if new and new.record.status == "ok":
                _require_same_metrics(old, new, column_names)
                found += _row_changes(old, new, column_names, tolerances)
            elif old.record.status == "ok":
                found.append(Change(env.name, old.label, "all", "missing"))
    for (env_name, label), new in new_rows.items():
        if (env_name, label) not in old_rows:
            kind: Kind = "missing" if new.record.status == "failed" else "new"
            found.append(Change(env_name, label, "all", kind))
    return found


def _require_a_match(tolerance: Tolerance, baseline: list[EnvScores]) -> None:
    """Refuse a tolerance that covers no score, since it is probably misspelt."""
    for env in baseline:
        for row, column_name in product(env.rows, _gated(env)):
            if tolerance.covers(row.label, column_name):
                return
    raise InputError(
        f"--tolerance {tolerance.explainer}:{tolerance.metric} matches no explainer and "
        "metric of the baseline. Check it against the report's CSV files."
    )


def _gated(env: EnvScores) -> list[str]:
    """Name every column but the seconds, and but those that score under other references."""
    return [
        column.name
        for column in env.columns.values()
        if not column.in_seconds and column.table != "references"
    ]


def _rows(envs: list[EnvScores]) -> dict[tuple[str, str], RowScores]:
    return {(env.name, row.label): row for env in envs for row in env.rows}


def _require_same_conditions(env: EnvScores, candidate: list[EnvScores]) -> None:
    for other in candidate:
        if other.name != env.name:
            continue
        if unlike := differences(other.record.identity.conditions, env.record.identity.conditions):
            raise InputError(
                f"Not comparable: on {env.name}, the candidate has another {' and '.join(unlike)}."
                " Run it with the baseline's settings, or refresh the baseline."
            )


def _require_same_metrics(old: RowScores, new: RowScores, column_names: list[str]) -> None:
    """Refuse to compare a column that the two rows measured in different ways."""
    for name in column_names:
        if name not in old.columns or name not in new.columns:
            continue
        _, before = old.measurement(name)
        _, after = new.measurement(name)
        if not _is_same_metric(before.identity, after.identity):
            raise InputError(
                f"Not comparable: on {old.record.env}, the metric {before.identity.name} has "
                "another definition in the candidate (version, code, options or input files), so "
                f"its column {name} means something else. Run the candidate with the baseline's "
                "metric, or refresh the baseline."
            )


def _is_same_metric(old: Identity, new: Identity) -> bool:
    """Say whether two metrics' scores can be compared. An old record may have no fingerprint."""
    return same_across_envs(old, new) or (not old.fingerprint and same_definition(old, new))


def _row_changes(
    old: RowScores, new: RowScores, column_names: list[str], tolerances: Sequence[Tolerance]
) -> Iterator[Change]:
    for name in column_names:
        before = old.summary(name)
        after = new.summary(name)
        if not before.known:
            continue
        column = old.columns[name]
        given = [each.value for each in tolerances if each.covers(old.label, name)]
        tolerance = given[-1] if given else DEFAULT_TOLERANCE
        if column.role.cost_unit and before.mean != 0:
            tolerance *= before.mean  # A cost's tolerance is a share of the baseline.
        kind = _kind_of_change(after.mean - before.mean, column, tolerance)
        yield Change(old.record.env, old.label, name, kind, before.mean, after.mean, tolerance)


def _kind_of_change(difference: float, column: Column, tolerance: float) -> Kind:
    if math.isnan(difference):
        return "missing"
    if abs(difference) <= tolerance + 1e-9:
        return "within"
    if column.sign == 0:
        return "moved"
    return "better" if column.sign * difference > 0 else "worse"


HEADINGS = ("env", "explainer", "metric", "baseline", "candidate", "change", "tolerance", "result")


def headline(changes: list[Change], strict: bool) -> str:
    """Say in one sentence how many of the checks failed."""
    failed = sum(change.fails(strict) for change in changes)
    checked = sum(change.kind != "new" for change in changes)
    return f"FAILED: {failed} of {checked} checks." if failed else f"Passed all {checked} checks."


def to_text(changes: list[Change], strict: bool) -> str:
    """Write what moved as an aligned table, followed by the headline."""
    moved = _moved(changes, strict)
    if not moved:
        return f"Nothing moved.\n{headline(changes, strict)}"
    table = [HEADINGS, *moved]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    return "\n".join([*lines, headline(changes, strict)])


def to_markdown(changes: list[Change], strict: bool) -> str:
    """Write the headline, followed by a Markdown table of what moved."""
    lines = [f"**{headline(changes, strict)}**", ""]
    if moved := _moved(changes, strict):
        for cells in (HEADINGS, ["---"] * len(HEADINGS), *moved):
            lines.append(f"| {' | '.join(map(escape_markdown, cells))} |")
    return "\n".join(lines) + "\n"


def to_junit(changes: list[Change], strict: bool) -> bytes:
    """Write each check as a test case of JUnit XML."""
    failures = sum(change.fails(strict) for change in changes)
    counts = {"tests": str(len(changes)), "failures": str(failures)}
    suite = ElementTree.Element("testsuite", counts, name="rl-saliency-bench")
    for change in changes:
        where = f"{change.env}.{change.explainer}"
        case = ElementTree.SubElement(suite, "testcase", classname=where, name=change.metric)
        if change.fails(strict):
            details = zip(HEADINGS[3:], _cells(change, strict)[3:], strict=True)
            ElementTree.SubElement(case, "failure", message=", ".join(map(" ".join, details)))
    return ElementTree.tostring(suite, encoding="utf-8", xml_declaration=True)


def _moved(changes: list[Change], strict: bool) -> list[tuple[str, ...]]:
    """Return the cells of each change that shows in four decimals, with the failures first."""
    moved = (c for c in changes if c.kind != "within" or abs(c.candidate - c.baseline) >= 5e-5)
    return [_cells(c, strict) for c in sorted(moved, key=lambda change: not change.fails(strict))]


def _cells(change: Change, strict: bool) -> tuple[str, ...]:
    def shown(value: float, sign: str = "") -> str:
        return "–" if math.isnan(value) else f"{value:{sign}.4f}"

    longer = {"missing": "missing or failed", "within": "within tolerance"}
    result = longer.get(change.kind, change.kind)
    return (
        change.env,
        change.explainer,
        change.metric,
        shown(change.baseline),
        shown(change.candidate),
        shown(change.candidate - change.baseline, "+"),
        shown(change.tolerance),
        f"FAIL: {result}" if change.fails(strict) else result,
    )
