"""A comparison as text, Markdown and JUnit XML."""

import math
from xml.etree import ElementTree

from bench.compare.changes import Change
from bench.report.plain import escape

HEADINGS = ("env", "explainer", "metric", "baseline", "candidate", "change", "tolerance", "result")


def headline(changes: list[Change], strict: bool) -> str:
    failed = sum(change.fails(strict) for change in changes)
    checked = sum(change.kind != "new" for change in changes)
    return f"FAILED: {failed} of {checked} checks." if failed else f"Passed all {checked} checks."


def to_text(changes: list[Change], strict: bool) -> str:
    lines = [HEADINGS, *_moved(changes, strict)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    table = ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
    return "\n".join([*(table if table[1:] else ["Nothing moved."]), headline(changes, strict)])


def to_markdown(changes: list[Change], strict: bool) -> str:
    moved = [[escape(cell) for cell in line] for line in _moved(changes, strict)]
    table = [f"| {' | '.join(line)} |" for line in (HEADINGS, ["---"] * len(HEADINGS), *moved)]
    return "\n".join([f"**{headline(changes, strict)}**", "", *(table if moved else []), ""])


def to_junit(changes: list[Change], strict: bool) -> bytes:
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
    """Failures first. What did not move in the digits shown is left out."""
    moved = (c for c in changes if c.kind != "within" or abs(c.candidate - c.baseline) >= 5e-5)
    return [_cells(c, strict) for c in sorted(moved, key=lambda change: not change.fails(strict))]


def _cells(change: Change, strict: bool) -> tuple[str, ...]:
    def shown(value: float, sign: str = "") -> str:
        return "–" if math.isnan(value) else f"{value:{sign}.4f}"

    kind = {"missing": "missing or failed", "within": "within tolerance"}.get(change.kind)
    return (
        change.env,
        change.explainer,
        change.metric,
        shown(change.baseline),
        shown(change.candidate),
        shown(change.candidate - change.baseline, "+"),
        shown(change.tolerance),
        "FAIL: " * change.fails(strict) + (kind or change.kind),
    )
