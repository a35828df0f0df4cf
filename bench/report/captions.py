"""A caption says in plain text what a table's n, ±, bold and marks mean, where it has them."""

from collections.abc import Iterator

from bench.report import wording
from bench.report.cells import FIT, SYMBOLS, Spread, Table, machine_letters
from bench.statistics.estimates import MIN_EPISODES
from bench.statistics.leaderboard import Caution
from bench.statistics.scores import EnvScores
from bench.store.roles import OVERSHOOT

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
"""A caption has about this many notes of one kind at most, so that it still fits its page."""


def caption(table: Table, spread: Spread = "ci") -> str:
    """Write the caption of a table."""
    sentences = [
        *_sizes(table),
        *_spread(table, spread),
        *_bold(table),
        *marks(table),
        *_blanks(table),
        *timing(table),
        *_truth(table),
        *_few(wording.missing_seeds(_shown(table))),
        *_few(problems(_shown(table))),
    ]
    if any(row.control for row in table.rows):
        sentences.append("Controls never look at the agent.")
    return " ".join(sentences)


def marks(table: Table) -> list[str]:
    """Return a sentence for each kind of mark that the table has."""
    used = {caution for cell in table.cells for caution in cell.cautions}
    found = [f"{SYMBOLS[caution]} {text}." for caution, text in MARKS.items() if caution in used]
    if any(cell.summary.status == "extrapolated" for cell in table.cells):
        found.append("* is extrapolated from the timed states.")
    return found


def timing(table: Table) -> list[str]:
    """Say on which machines and in what precision the rows were timed, if the table has times."""
    rows = [row for env in _shown(table) for row in env.rows]
    timings = [row.timing for row in rows if row.timing]
    if not (timings and any(column.in_seconds for column in table.columns)):
        return []
    letters = machine_letters(table.envs)
    machines = set()
    for each in timings:
        machine = f"{wording.counted(each.threads, 'thread')} of {each.hardware}"
        machines.add(f"({letters[each.hardware]}) {machine}" if letters else machine)
    found = [f"Timed on {'; '.join(sorted(machines))}."]
    if letters:
        found.append("Seconds from different machines do not compare; queries do.")
    titles = {row.label: row.title for row in table.rows}
    if any(column.name == FIT for column in table.columns):
        fitted: dict[str, dict[str, str]] = {}
        for row in rows:
            if machine := wording.other_fit_machine(row.timing):
                fitted.setdefault(machine, {})[row.label] = titles[row.label]
        for machine, names in fitted.items():
            found.append(f"The fit of {wording.listed(names.values())} was timed on {machine}.")
    precisions = {row.label: row.record.identity.explainer.precision for row in rows}
    for precision in sorted(set(precisions.values()) - {"float32"}):
        users = (titles[label] for label, own in precisions.items() if own == precision)
        found.append(f"{wording.listed(users, MOST_NOTES)} queried the policy in {precision}.")
    return found


def machine_key(table: Table) -> list[str]:
    """Say what the letters on a table's times stand for, if it has any."""
    return timing(table) if any(cell.machine for cell in table.cells) else []


def problems(envs: list[EnvScores]) -> list[str]:
    """Return a sentence for each row that did not run, and each metric that a row has lost."""
    found = []
    for env in envs:
        for row in env.rows:
            title = env.titles[row.label]
            record = row.record
            if record.status != "ok":
                what = "failed" if record.status == "failed" else "was skipped"
                found.append(f"{title} {what} on {env.title}: {_brief(record.reason)}")
            for metric, reason in row.failures.items():
                found.append(f"{metric} failed for {title} on {env.title}: {_brief(reason)}")
            if row.outdated:
                metrics = wording.listed(row.outdated)
                found.append(f"{title} on {env.title} lacks {metrics}, whose definition changed.")
    return found


def skipped_rules(env: EnvScores) -> list[str]:
    """Return a sentence for each rule of truth that was skipped on an env."""
    return [
        f"On {env.title}, the rule “{rule}” was skipped: {_brief(about['skipped'])}"
        for rule, about in env.rules.items()
        if about["skipped"]
    ]


def _sizes(table: Table) -> Iterator[str]:
    """State the commonest n, then the columns that have another, and then the seeds."""
    by_size: dict[str, list[str]] = {}
    for index, column in enumerate(table.columns):
        if size := _column_size(table, index):
            by_size.setdefault(size, []).append(column.title)
    states = f"{wording.split(table.envs)} states"
    if not by_size:
        yield f"On {states}."
        return
    usual, *others = sorted(by_size, key=lambda size: -len(by_size[size]))
    sentence = f"n = {usual} {states}"
    if len(table.envs) > len(table.blocks):
        sentence += " in all"
    elif len(table.blocks) > 1:
        sentence += " per game"
    if others:
        exceptions = "; ".join(f"{size} for {wording.listed(by_size[size])}" for size in others)
        sentence += f" ({exceptions})"
    yield f"{sentence}."
    if (seeds := max(cell.summary.seeds for cell in table.cells)) > 1:
        yield f"Stochastic methods are averaged over up to {seeds} seeds."


def _column_size(table: Table, index: int) -> str:
    """Write a column's number of states, or its range over the blocks, or nothing if it is 0."""
    sizes = set()
    for block in table.blocks:
        sizes.add(max(row.cells[index].summary.n for row in block.rows))
    sizes.discard(0)
    if not sizes:
        return ""
    return f"{min(sizes):,}" if len(sizes) == 1 else f"{min(sizes):,} to {max(sizes):,}"


def _spread(table: Table, spread: Spread) -> Iterator[str]:
    """Say what follows ±, and why a score may lack an interval."""
    shown = [cell for cell in table.cells if cell.spread(spread)]
    if shown and spread == "ci":
        yield "± is half the 95% interval, from resampling whole episodes."
    elif shown:
        titles_by_kind: dict[str, list[str]] = {}
        for cell in shown:
            titles_by_kind.setdefault(cell.summary.std_over, []).append(cell.column.title)
        clauses = []
        for kind, titles in titles_by_kind.items():
            clause = wording.env_noun(table.envs) if kind == "envs" else kind
            if len(titles_by_kind) > 1:
                clause += f" for {wording.listed(dict.fromkeys(titles))}"
            clauses.append(clause)
        yield f"± is the standard deviation over {', and over '.join(clauses)}."
    if lacks_intervals(table):
        yield (
            f"Fewer than {MIN_EPISODES} episodes are too few for an interval: there, means alone "
            "are compared."
        )


def lacks_intervals(table: Table) -> bool:
    """Say whether any score has too few episodes for an interval. Timings never have one."""
    sampled = [cell.summary for cell in table.cells if cell.column.aggregate != "timing"]
    return any(summary.known and not summary.has_interval for summary in sampled)


def _bold(table: Table) -> Iterator[str]:
    """Say what bold means in the table."""
    ranked = [column for column in table.columns if column.sign]
    if any(column.aggregate != "timing" for column in ranked):
        yield (
            "Bold marks the best explainer and those not distinguishable from it (paired test, "
            "Holm-corrected, 5% level)."
        )
    if any(cell.bold and cell.column.aggregate == "timing" for cell in table.cells):
        yield "The lowest cost is bold without a test."


def _blanks(table: Table) -> Iterator[str]:
    """Explain the cells that have no score, and the rows that have fewer states."""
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
    """Say how many of the marked states were certified, and which rules were skipped."""
    if not any(column.table == "truth" for column in table.columns):
        return
    shares = []
    skipped = []
    for env in table.envs:
        rules = env.details("truth").get("rules", {})
        shares += [rule["certified"] for rule in rules.values() if not rule["skipped"]]
        skipped += skipped_rules(env)
    if shares:
        least, most = f"{min(shares):.0%}", f"{max(shares):.0%}"
        span = least if least == most else f"{least} to {most}"
        yield f"Only marked states on which both twins obey the rule count: {span} did, by rule."
    yield from _few(skipped)


def _shown(table: Table) -> list[EnvScores]:
    """Return the table's envs, each with only the rows that the table shows."""
    labels = {row.label for row in table.rows}
    envs = []
    for env in table.envs:
        if rows := [row for row in env.rows if row.label in labels]:
            envs.append(EnvScores(rows))
    return envs


def _few(sentences: list[str]) -> list[str]:
    """Keep the first few sentences, and only count the rest."""
    if len(sentences) <= MOST_NOTES + 1:
        return sentences
    return [*sentences[:MOST_NOTES], f"{len(sentences) - MOST_NOTES} more notes are like these."]


def _brief(reason: str) -> str:
    """Cut a reason down to one short sentence."""
    text = " ".join(reason.split())
    return f"{text[:160]}…" if len(text) > 160 else f"{text.rstrip('.')}."
