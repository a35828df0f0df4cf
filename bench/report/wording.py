"""Words and numbers that the terminal, LaTeX and the page share."""

from itertools import cycle
from string import ascii_lowercase

from bench.results.format1 import COLUMNS as METRICS
from bench.results.scores import GameScores, RowScores, Summary
from bench.results.statistics import MIN_EPISODES

MARKS = (
    "Bold marks the best explainer and those not distinguishable from it (paired bootstrap over "
    "episodes, Holm-corrected, 5% level)."
)
DAGGER = "A dagger marks a score that does not beat the best control by the same test."
NO_INTERVALS = (
    f"has fewer than {MIN_EPISODES} episodes, too few for an interval, so means alone are compared."
)
ARROWS = {1: "↑", -1: "↓", 0: ""}


def number(value: float, metric: str) -> str:
    if METRICS[metric].table != "timing":
        return f"{round(value, 3) + 0:.3f}"
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 1e-4 else f"{value:.0g}"


def cell(summary: Summary, metric: str) -> str:
    """The mean, or why there is none."""
    if summary.known:
        return number(summary.mean, metric) + "*" * (summary.status == "extrapolated")
    return {"failed": "failed", "ok": "n/a"}.get(summary.status, "–")


def heading(metric: str) -> str:
    return f"{METRICS[metric].title} {ARROWS[METRICS[metric].sign]}".strip()


def about_agent(game: GameScores) -> str:
    agent, states = game.record.agent, game.states
    text = (
        f"The agent ({agent.name}) scores {agent.score:,.0f} in the collected episodes, and a "
        f"random player {agent.random_score:,.0f}."
    )
    if not agent.beats_random:
        text += " It plays no better than random: check its preprocessing."
    if states is None:
        return text
    counts = states["action"].astype(int).value_counts(sort=False).sort_index()
    actions = ", ".join(f"{agent.action_names[action]} {n}" for action, n in counts.items())
    return (
        f"{text} On {len(states)} test states from {states['episode'].nunique()} episodes its "
        f"mean top probability is {states['confidence'].mean():.2f}. Actions: {actions}."
    )


def missing_seeds(games: list[GameScores]) -> list[str]:
    """A sentence for each stochastic explainer that lacks a seed which another has."""
    used = {
        (row.label, game.name): [r.record.seed for r in row.results]
        for game in games
        for row in game.rows
        if row.record.seed is not None
    }
    every = {seed for seeds in used.values() for seed in seeds}
    return [
        f"On {game}, {label} has only seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}."
        for (label, game), seeds in used.items()
        if set(seeds) != every
    ]


def machine_marks(games: list[GameScores]) -> dict[str, str]:
    """A letter for each machine that rows were timed on, if there are several."""
    machines = sorted({machine for game in games for machine in game.machines})
    return dict(zip(machines, cycle(ascii_lowercase))) if len(machines) > 1 else {}


def machine_mark(row: RowScores, metric: str, marks: dict[str, str]) -> str:
    return marks.get(row.timing.hardware, "") if row.timing and METRICS[metric].in_seconds else ""


def about_timing(games: list[GameScores]) -> str:
    rows, marks = [row for game in games for row in game.rows], machine_marks(games)
    timed = {
        f"({marks.get(t.hardware)}) " * bool(marks) + f"{t.threads} thread of {t.hardware}"
        for row in rows
        if (t := row.timing)
    }
    reduced = {row.label: row.record.identity.explainer.precision for row in rows}
    notes = "".join(
        f" {n} queried the policy in {p}." for n, p in reduced.items() if p != "float32"
    )
    mixed = " Seconds from different machines do not compare; queries do." * bool(marks)
    return f"Measured on {'; '.join(sorted(timed)) or 'no explainer'}.{mixed}{notes}"


def about_audit(game: GameScores) -> str:
    sizes = {m: max(row.summary(m).n for row in game.rows) for m in game.metrics("audit")}
    groups = {n: [METRICS[m].title for m in sizes if sizes[m] == n] for n in sizes.values()}
    listed = "; ".join(f"{n} for {', '.join(titles)}" for n, titles in groups.items())
    return f"States measured, at most: {listed}. n/a: undefined on every state."
