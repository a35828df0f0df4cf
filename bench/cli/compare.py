"""The `compare` command checks a candidate's results against a baseline's."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option


def compare(
    baseline: Annotated[Path, Argument(help="A folder results/NAME.")],
    candidate: Annotated[Path, Argument(help="Another.")],
    strict: Annotated[
        bool, Option("--strict", help="Fail on any change beyond the tolerance, even a gain.")
    ] = False,
    tolerance: Annotated[
        list[str] | None,
        Option(metavar="[[EXPLAINER:]METRIC=]VALUE", help="0.01 by default. * matches anything."),
    ] = None,
    markdown: Annotated[Path | None, Option(help="Write a summary to this file.")] = None,
    junit: Annotated[Path | None, Option(help="Write JUnit XML to this file.")] = None,
) -> None:
    """Check for regressions. Exits 1 if there is one, and 2 if the results are not comparable."""
    from bench.compare import Tolerance, changes, to_junit, to_markdown, to_text
    from bench.files import require_writable
    from bench.statistics.scores import read_results

    for flag, path in (("--markdown", markdown), ("--junit", junit)):
        if path and not path.exists():
            require_writable(path.parent, flag)
            path.parent.mkdir(parents=True, exist_ok=True)
    tolerances = [Tolerance.parse(text) for text in tolerance or []]
    found = changes(read_results(baseline), read_results(candidate), tolerances)
    print(to_text(found, strict))
    if markdown:
        markdown.write_text(to_markdown(found, strict), encoding="utf-8")
    if junit:
        junit.write_bytes(to_junit(found, strict))
    raise Exit(1 if any(change.fails(strict) for change in found) else 0)
