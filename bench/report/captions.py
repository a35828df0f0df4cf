"""A caption says in plain text what a table's columns, n, ±, bold and marks mean."""

from collections.abc import Iterator

from bench.report import glossary, wording
from bench.report.cells import FIT, SYMBOLS, Spread, Table, machine_letters
from bench.report.evidence import SITUATIONS
from bench.statistics.estimates import MIN_EPISODES
from bench.statistics.leaderboard import Caution
from bench.statistics.pooled import PooledLeaderboard, leaderboard_of
from bench.statistics.scores import EnvScores
from bench.store.columns import Column
from bench.store.roles import CHANCE, CLEAR_TIME_RATIO, PLANTED, PREDICTION, REAL

ABOUT = {
    "prediction": "Whether a map predicts the effect of edits that it does not choose.",
    "truth": "Whether a map finds a known cause, over all the rules and under each.",
    "auc": "How the agent responds as pixels are revealed or hidden in a map's order.",
    "fidelity": "Whether the agent acts the same under a map's mask. Keeping everything scores 1.",
    "custom": "Metrics from plugins.",
    "audit": "Checks on whether a map depends on the agent, or only flatters the other scores.",
    "timing": "What each explainer costs. A query is one state passed through the agent. The fit "
    "is the training of a learned explainer, and the time for the test split leaves it out.",
}
MARKS: dict[Caution, str] = {
    "controls": "Does not beat the best map that ignores the agent",
    "steering": "May be inflated, since this method's masks can also force another action",
    "overshoot": "May be inflated, since this method's pixels make the agent surer than the state",
    "partial": "Is a mean over fewer games, as the row lacks one or has another version there",
}
BLANKS = {"n/a": "undefined on every state", "–": "not measured"}
BOLD = (
    "Bold marks the best explainer and those that it does not beat (paired t-test over episodes, "
    "at 5% after Holm's correction for all pairs of the run's explainers, shown or not)."
)
CLOSE_TIMES = f"Times tie unless one is {CLEAR_TIME_RATIO} times the other."
FITTED_ROW = "Fitted is a regression made for prediction, to show the room left. It is unranked."
STOCK = "Stock LIME is the package as it comes, as in the study. Plain LIME has our finer segments."
COMPACT = "Compact VisionMask has our small network in place of the study's ResNet-50."
STRONG = (
    "Bundled agents are our defaults. Strong ones play whole games far better, which the capped "
    "episodes here can hide."
)
MASKED_GRADIENTS = "Masked gradients is our own method, and was designed with prediction in view."
CONTROLS = "Controls are maps that never look at the agent."
MOST_NOTES = 4
"""A caption has about this many notes of one kind at most, so that it still fits its page."""


def caption(table: Table, spread: Spread = "ci") -> str:
    """Write the caption of a table: what its columns measure, and then how to read it."""
    return " ".join([*meanings(table), *notes(table, spread)])


def stock_caption(name: str, table: Table) -> str:
    """Write the caption of one of a report's own tables."""
    if name == "timing":
        return " ".join([ABOUT[name], *notes(table, "ci")])
    if name != "truth":
        return f"{ABOUT[name]} {caption(table)}"
    # Its columns are grouped by test, and each is headed by its rule alone.
    overall = Table([column for column in table.columns if not column.rule], [])
    explained = [f"Rule {rule}: {text}" for rule, text in rules(table).items()]
    return " ".join([ABOUT[name], *meanings(overall), *explained, *notes(table, "ci")])


def meanings(table: Table) -> list[str]:
    """Return a sentence on what each built-in column measures."""
    found = []
    for titles, meaning in glossary.definitions(_scores_or_costs(table)).items():
        found.append(f"{titles[:1].upper()}{titles[1:]}: {meaning}.")
    if any(column.name in (PLANTED, REAL) for column in table.columns):
        found.append(f"Chance is {CHANCE}.")
    return found


def _scores_or_costs(table: Table) -> list[Column]:
    """Return the columns that a caption describes. Beside scores, a cost explains itself."""
    return [column for column in table.columns if column.table != "timing"] or table.columns


def rules(table: Table) -> dict[str, str]:
    """Describe each rule of truth that has a column in a table."""
    return {c.rule: SITUATIONS[c.rule] for c in table.columns if c.rule in SITUATIONS}


def notes(table: Table, spread: Spread) -> list[str]:
    """Return the sentences that say how to read a table's figures."""
    sentences = [*_sizes(table), *_spread(table, spread)]
    sentences += [*bold(table), *marks(table), *timing(table), *fits(table)]
    if any(column.table == "truth" for column in table.columns):
        sentences += _few([note for env in table.envs for note in skipped_rules(env)])
    sentences += _few(wording.missing_seeds(_shown(table)))
    sentences += _few(problems(_shown(table)))
    return sentences + about_rows(table)


def bold(*tables: Table) -> list[str]:
    """Say what bold means for a score and for a time, if the tables have such in bold."""
    columns = [cell.column for table in tables for cell in table.cells if cell.bold]
    found = [BOLD] if any(column.aggregate != "timing" for column in columns) else []
    if any(column.in_seconds for column in columns):
        found.append(f"Bold marks the lowest time too. {CLOSE_TIMES}" if found else CLOSE_TIMES)
    return found


def about_rows(table: Table) -> list[str]:
    """Say what a reader must know of the table's rows and agents, beyond their names."""
    rows = [row for env in _shown(table) for row in env.rows]
    methods = [row.record.identity.explainer for row in rows]
    found = []
    has_ours = any(method.built_in and method.name == "masked-gradients" for method in methods)
    if has_ours and any(column.table == PREDICTION for column in table.columns):
        found.append(MASKED_GRADIENTS)
    if any(method.built_in and method.name == "lime-stock" for method in methods):
        found.append(STOCK)
    if any(method.built_in and method.options.get("backbone") == "compact" for method in methods):
        found.append(COMPACT)
    if any(env.record.agent.name == "strong" for env in table.envs):
        found.append(STRONG)
    if any(row.kind == "reference" for row in rows):
        found.append(FITTED_ROW)
    if any(row.kind == "control" for row in rows):
        found.append(CONTROLS)
    return found


def fits(table: Table) -> list[str]:
    """Name the fits that a table's costs leave out, unless it has a column for them."""
    names = [column.name for column in table.columns]
    if FIT in names or not any(column.role.cost_unit for column in table.columns):
        return []
    board = leaderboard_of(table.envs)
    fitted = []
    for label, title in {row.label: row.title for row in table.rows}.items():
        if (seconds := board.summary(label, FIT).mean) > 0:
            fitted.append(f"{title} ({wording.significant(seconds, 2)} s)")
    return [f"A cost leaves out the fit of {wording.listed(fitted)}."] if fitted else []


def marks(*tables: Table) -> list[str]:
    """Return a sentence for each kind of mark or blank that the tables have."""
    cells = [cell for table in tables for cell in table.cells]
    used = {caution for cell in cells for caution in cell.cautions}
    found = [f"{SYMBOLS[caution]} {text}." for caution, text in MARKS.items() if caution in used]
    if any(cell.summary.status == "extrapolated" for cell in cells):
        found.append("* Extrapolated from the timed states.")
    texts = {cell.text() for cell in cells}
    return found + [f"{text}: {meaning}." for text, meaning in BLANKS.items() if text in texts]


def means_over(pooled: PooledLeaderboard, table: Table) -> str:
    """Say that a table's figures are means over the envs, and which columns rest on fewer."""
    fewer = []
    for column in table.columns:
        count = len(pooled.measured(column.name))
        if count < len(pooled.envs):
            fewer.append(f"{count} for {column.title.lower()}")
    exceptions = f" (only {wording.listed(fewer)})" if fewer else ""
    noun = wording.env_noun(pooled.envs)
    return f"Mean over {len(pooled.envs)} {noun}{exceptions}"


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
    """State each column's number of states, starting with the commonest, and then the seeds."""
    by_size: dict[str, list[str]] = {}
    for column in _scores_or_costs(table):
        counts = [cell.summary.n for cell in table.cells if cell.column is column]
        if size := wording.span([count for count in counts if count]):
            by_size.setdefault(size, []).append(column.title)
    usual, *others = sorted(by_size, key=lambda size: -len(by_size[size])) or ["0"]
    sentence = f"n = {usual} {wording.split(table.envs)} states"
    if len(table.envs) > 1:
        sentence += " per game" if len(table.blocks) > 1 else " in all"
    exceptions = [f"{size} for {wording.listed(by_size[size], MOST_NOTES)}" for size in others]
    yield f"{sentence} ({'; '.join(exceptions)})." if exceptions else f"{sentence}."
    if (seeds := max(cell.summary.seeds for cell in table.cells)) > 1:
        yield f"Stochastic methods are averaged over up to {seeds} seeds."


def _spread(table: Table, spread: Spread) -> Iterator[str]:
    """Say what follows ±, and why a score may lack an interval."""
    over = {cell.summary.std_over for cell in table.cells if cell.spread(spread)}
    if over and spread == "ci":
        yield "± gives the 95% interval."
    elif over:
        kinds = over.pop() if len(over) == 1 else "seeds for fidelity, and otherwise over states"
        yield f"± is the standard deviation over {kinds}."
    if lacks_intervals(table):
        yield f"Under {MIN_EPISODES} episodes are too few for an interval, so means are compared."


def lacks_intervals(table: Table) -> bool:
    """Say whether any score has too few episodes for an interval. Timings never have one."""
    sampled = [cell.summary for cell in table.cells if cell.column.aggregate != "timing"]
    return any(summary.known and not summary.has_interval for summary in sampled)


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
