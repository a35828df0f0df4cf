"""What a table's n, ±, bold and marks mean, as plain text. Only what it shows is explained."""

from collections.abc import Iterator

from bench.report import wording
from bench.report.cells import SYMBOLS, Spread, Table, machine_letters
from bench.statistics.contest import Caution
from bench.statistics.estimates import MIN_EPISODES
from bench.statistics.scores import GameScores
from bench.statistics.standings import OVERSHOOT

ABOUT = {
    "truth": (
        "Ground truth: twin copies of the agent were taught to heed different marks. Pointing is "
        "how often a map reaches a true mark before a decoy, and is 0.5 for a map that ignores "
        "the agent. Localization is the share of the map's top pixels inside the true marks."
    ),
    "auc": "Area under the deletion and insertion curves, up to three fractions of the pixels.",
    "fidelity": (
        "Fidelity: how well the action on the soft overlay matches the action on the state. "
        "Read it beside the mask's area, since keeping everything scores 1."
    ),
    "custom": "Metrics from plugins.",
    "audit": "The audit.",
    "timing": "Time, and states passed through the policy.",
}
MARKS: dict[Caution, str] = {
    "controls": "does not beat the best control, a map that ignores the agent",
    "steering": "may be inflated, as the method's masks can also bring about another action",
    "overshoot": f"may be inflated, as insertion tops the agent's confidence by over {OVERSHOOT}",
    "partial": "is over fewer games than other rows, as it lacks one or has another version there",
}
MOST_NOTES = 4
"""Of one kind, so that a caption still fits its page."""


def caption(table: Table, spread: Spread = "ci") -> str:
    sentences = [
        *_sizes(table),
        *_spread(table, spread),
        *_bold(table),
        *marks(table),
        *_blanks(table),
        *timing(table),
        *_truth(table),
        *_few(wording.missing_seeds(_shown(table))),
        *_few(troubles(_shown(table))),
    ]
    if any(row.control for row in table.rows):
        sentences.append("Controls never look at the agent.")
    return " ".join(sentences)


def marks(table: Table) -> list[str]:
    used = {caution for cell in table.cells for caution in cell.cautions}
    found = [f"{SYMBOLS[caution]} {text}." for caution, text in MARKS.items() if caution in used]
    if any(cell.summary.status == "extrapolated" for cell in table.cells):
        found.append("* is extrapolated from the timed states.")
    return found


def timing(table: Table) -> list[str]:
    rows = [row for game in _shown(table) for row in game.rows]
    timings = [row.timing for row in rows if row.timing]
    if not (timings and any(column.in_seconds for column in table.columns)):
        return []
    letters = machine_letters(table.games)
    machines = {
        (f"({letters[each.hardware]}) " if letters else "")
        + f"{wording.counted(each.threads, 'thread')} of {each.hardware}"
        for each in timings
    }
    found = [f"Timed on {'; '.join(sorted(machines))}."]
    if letters:
        found.append("Seconds from different machines do not compare; queries do.")
    precisions = {row.label: row.record.identity.explainer.precision for row in rows}
    titles = {row.label: row.title for row in table.rows}
    for precision in sorted(set(precisions.values()) - {"float32"}):
        users = (titles[label] for label, own in precisions.items() if own == precision)
        found.append(f"{wording.listed(users, MOST_NOTES)} queried the policy in {precision}.")
    return found


def machine_key(table: Table) -> list[str]:
    """What the letters on its times stand for, if it has any."""
    return timing(table) if any(cell.machine for cell in table.cells) else []


def troubles(games: list[GameScores]) -> list[str]:
    """A sentence for each row that did not run, and each metric that a row has lost."""
    found = []
    for game in games:
        for row in game.rows:
            title, record = game.titles[row.label], row.record
            if record.status != "ok":
                what = "failed" if record.status == "failed" else "was skipped"
                found.append(f"{title} {what} on {game.title}: {_brief(record.reason)}")
            for metric, reason in row.failures.items():
                found.append(f"{metric} failed for {title} on {game.title}: {_brief(reason)}")
            if row.outdated:
                metrics = wording.listed(row.outdated)
                found.append(f"{title} on {game.title} lacks {metrics}, whose definition changed.")
    return found


def skipped_rules(game: GameScores) -> list[str]:
    rules = game.details("truth").get("rules", {})
    return [
        f"On {game.title}, the rule “{rule}” was skipped: {_brief(about['skipped'])}"
        for rule, about in rules.items()
        if about["skipped"]
    ]


def _sizes(table: Table) -> Iterator[str]:
    """The commonest n, then the columns that have another."""
    by_size: dict[str, list[str]] = {}
    for index, column in enumerate(table.columns):
        most = [max(row.cells[index].summary.n for row in block.rows) for block in table.blocks]
        if sizes := sorted({n for n in most if n}):
            size = f"{sizes[0]:,}" if len(sizes) == 1 else f"{sizes[0]:,} to {sizes[-1]:,}"
            by_size.setdefault(size, []).append(column.title)
    states = f"{wording.split(table.games)} states"
    if not by_size:
        yield f"On {states}."
        return
    usual, *others = sorted(by_size, key=lambda size: -len(by_size[size]))
    pooled = len(table.games) > len(table.blocks)
    scope = " in all" if pooled else " per game" if len(table.blocks) > 1 else ""
    exceptions = "; ".join(f"{size} for {wording.listed(by_size[size])}" for size in others)
    yield f"n = {usual} {states}{scope}" + (f" ({exceptions})." if others else ".")
    if (seeds := max(cell.summary.seeds for cell in table.cells)) > 1:
        yield f"Stochastic methods are averaged over up to {seeds} seeds."


def _spread(table: Table, spread: Spread) -> Iterator[str]:
    shown = [cell for cell in table.cells if cell.spread(spread)]
    if shown and spread == "ci":
        yield "± is half the 95% interval, from resampling whole episodes."
    elif shown:
        over: dict[str, dict[str, None]] = {}
        for cell in shown:
            over.setdefault(cell.summary.std_over, {})[cell.column.title] = None
        kinds = [
            kind.replace("envs", wording.envs(table.games))
            + (f" for {wording.listed(titles)}" if len(over) > 1 else "")
            for kind, titles in over.items()
        ]
        yield f"± is the standard deviation over {', and over '.join(kinds)}."
    sampled = (cell.summary for cell in table.cells if cell.column.aggregate != "timing")
    if any(summary.known and not summary.has_interval for summary in sampled):
        yield (
            f"Fewer than {MIN_EPISODES} episodes are too few for an interval: there, means alone "
            "are compared."
        )


def _bold(table: Table) -> Iterator[str]:
    ranked = [column for column in table.columns if column.sign]
    if any(column.aggregate != "timing" for column in ranked):
        yield (
            "Bold marks the best explainer and those not distinguishable from it (paired test, "
            "Holm-corrected, 5% level)."
        )
    if any(cell.cautions for cell in table.cells):
        yield "The best unmarked scores are bold too; if all are marked, none is."
    if any(cell.bold and cell.column.aggregate == "timing" for cell in table.cells):
        yield "The lowest cost is bold without a test."


def _blanks(table: Table) -> Iterator[str]:
    texts = {cell.text() for cell in table.cells}
    if "n/a" in texts:
        yield "n/a: undefined on every state."
    if "–" in texts:
        yield "–: not measured."
    for block in table.blocks:
        for cells in zip(*(row.cells for row in block.rows), strict=True):
            sampled = [cell for cell in cells if cell.column.aggregate != "timing"]
            if len({cell.summary.n for cell in sampled if cell.summary.known}) > 1:
                yield "Some rows have fewer states, as an undefined score is left out."
                return


def _truth(table: Table) -> Iterator[str]:
    if not any(column.table == "truth" for column in table.columns):
        return
    rules = [rule for g in table.games for rule in g.details("truth").get("rules", {}).values()]
    if shares := sorted(f"{rule['certified']:4.0%}" for rule in rules if not rule["skipped"]):
        span = " to ".join(dict.fromkeys([shares[0].strip(), shares[-1].strip()]))
        yield f"Only marked states on which both twins obey the rule count: {span} did, by rule."
    yield from _few([sentence for game in table.games for sentence in skipped_rules(game)])


def _shown(table: Table) -> list[GameScores]:
    """The games, with only the table's rows."""
    labels = {row.label for row in table.rows}
    chosen = ([row for row in game.rows if row.label in labels] for game in table.games)
    return [GameScores(rows) for rows in chosen if rows]


def _few(sentences: list[str]) -> list[str]:
    if len(sentences) <= MOST_NOTES + 1:
        return sentences
    return [*sentences[:MOST_NOTES], f"{len(sentences) - MOST_NOTES} more notes are like these."]


def _brief(reason: str) -> str:
    text = " ".join(reason.split())
    return f"{text[:160]}…" if len(text) > 160 else f"{text.rstrip('.')}."
