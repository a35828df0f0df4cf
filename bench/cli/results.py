"""The commands that read stored results: `report`, `table`, `figure` and `compare`."""

import warnings
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option

from bench.cli import shared
from bench.errors import InputError

Name = Annotated[str, Argument(help="A name under results/, or a folder of results.")]
Rows = Annotated[list[str] | None, Option(help="Explainers, with commas, in the order to show.")]
Titles = Annotated[
    list[str] | None, Option("--title", metavar="NAME=TEXT", help="Another name, as plain text.")
]
Width = Annotated[str, Option(help="Of a two-column paper: column or page.")]


def table(
    name: Name,
    to: Annotated[Path, Option(help="A .tex, .csv or .md file.")],
    rows: Rows = None,
    columns: Annotated[
        list[str] | None, Option(help="Scores, as in truth,accuracy,insertion@0.25.")
    ] = None,
    env: Annotated[list[str] | None, Option(help="Games, with commas; by default, all.")] = None,
    titles: Titles = None,
    latex_titles: Annotated[
        list[str] | None,
        Option("--latex-title", metavar="NAME=LATEX", help="Another name, as raw LaTeX."),
    ] = None,
    width: Width = "column",
    spread: Annotated[
        Literal["ci", "std", "none"], Option(case_sensitive=False, help="What follows ±.")
    ] = "ci",
    pooled: Annotated[bool, Option("--pooled", help="The mean over the games.")] = False,
    out: shared.Out = Path(),
) -> None:
    """Write a table of chosen rows and columns."""
    to = shared.target_file(to, ".tex", ".csv", ".md")
    (folder,) = _folders(out, name)

    from bench.report.chosen import TooWideWarning
    from bench.run.results import load_results

    with warnings.catch_warnings(record=True, action="always", category=TooWideWarning) as said:
        load_results(folder).write_table(
            to,
            rows=shared.joined(rows),
            columns=shared.joined(columns),
            env=shared.joined(env),
            titles=shared.pairs(titles, "--title", "mine=Ours"),
            latex_titles=shared.pairs(latex_titles, "--latex-title", "mine='SG$^2$'"),
            width=width,
            spread=spread,
            pooled=pooled,
        )
    for warning in said:
        shared.complain(warning.message, "Warning")
    print(f"Wrote {to}")


def figure(
    name: Name,
    kind: Annotated[
        str,
        Argument(
            help="answer, maps, curves, cost, truth, questions, worst, reference, state-curves or "
            "confusion."
        ),
    ],
    to: Annotated[Path, Option(help="A .pdf, .png or .svg file.")],
    rows: Rows = None,
    env: Annotated[str | None, Option(help="The game, if there are several.")] = None,
    states: Annotated[
        list[str] | None, Option(help="For `maps`: which of the stored states.")
    ] = None,
    rules: Annotated[
        list[str] | None, Option(help="For `questions` and `truth`: which rules, with commas.")
    ] = None,
    titles: Titles = None,
    width: Width = "column",
    out: shared.Out = Path(),
) -> None:
    """Draw a figure of chosen rows."""
    to = shared.target_file(to, ".pdf", ".png", ".svg")
    (folder,) = _folders(out, name)
    renamed = shared.pairs(titles, "--title", "mine=Ours")

    from bench.run.results import load_results

    results = load_results(folder)
    results.figure(
        kind,
        to,
        rows=shared.joined(rows),
        env=env,
        states=shared.joined(states),
        rules=shared.joined(rules),
        titles=renamed,
        width=width,
    )
    print(f"Wrote {to}")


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
    from bench.checks.compare import Tolerance, changes, to_junit, to_markdown, to_text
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


def report(
    name: Annotated[
        str | None, Argument(help="A name under results/, or a folder; by default, all.")
    ] = None,
    figures: Annotated[
        Literal["both", "pdf", "png", "none"],
        Option(case_sensitive=False, help="The formats in which to draw every figure."),
    ] = "both",
    out: shared.Out = Path(),
) -> None:
    """Rebuild reports from stored results, and draw their figures."""
    from bench.files import require_writable
    from bench.jobs.progress import plain_console
    from bench.report.build import build_report
    from bench.report.figures import write_figures
    from bench.report.terminal import print_summary

    console = plain_console()
    for stored, beside in _folders(out, name).items():
        reports = (beside if out == Path() else out.expanduser()) / "reports" / stored.name
        require_writable(reports, "--out")
        envs = build_report(stored, reports)
        print_summary(envs, console)
        console.print(f"\nTables and index.html: {reports}")
        if figures != "none":
            formats = ["png", "pdf"] if figures == "both" else [figures]
            write_figures(envs, reports / "figures", formats)
            console.print(f"Figures: {reports / 'figures'}")


def _folders(out: Path, name: str | None) -> dict[Path, Path]:
    """Return each folder of results that `name` means, with the folder that has its `reports/`.

    The name of a published run means that run, where there are no results of that name.
    """
    try:
        found = shared.stored_results(out, name)
    except InputError:
        from bench.run.results import published_instead

        if name and (published := published_instead(Path(name))):
            return {published: Path()}
        raise
    return {each: each.parents[1] if each.parent.name == "results" else Path() for each in found}
