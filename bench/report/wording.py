"""Words and numbers that the terminal, LaTeX and the page share."""

import math
from collections.abc import Iterable, Iterator

from bench.statistics.contest import Comparison
from bench.statistics.scores import GameScores
from bench.store.columns import Column

ARROWS = {1: "↑", -1: "↓", 0: ""}


def number(value: float, column: Column, decimals: int = 3) -> str:
    """With fixed decimals, or with significant digits where the column has no known scale."""
    low, high = column.limits
    if high - low <= 2 or column.table not in ("timing", "custom"):
        return f"{round(value, decimals) + 0:.{decimals}f}".replace("-", "−")
    return significant(value, decimals)


def significant(value: float, digits: int = 3) -> str:
    if not math.isfinite(value) or not (value == 0 or 1e-5 <= abs(value) < 1e9):
        return f"{value:.{digits}g}".replace("-", "−")
    decimals = 0 if value == round(value) else digits - 1 - math.floor(math.log10(abs(value)))
    return f"{value:,.{max(decimals, 0)}f}".replace("-", "−")


def gap(comparison: Comparison, column: Column) -> str:
    """A difference with its interval, such as `0.110 ± 0.016`."""
    size = number(abs(comparison.difference), column)
    if math.isnan(comparison.ci_low):
        return size
    return f"{size} ± {number(comparison.ci_high - comparison.difference, column)}"


def listed(names: Iterable[str], most: int | None = None) -> str:
    """`a, b and c`. Beyond the first `most`, they are only counted."""
    items = list(names)
    if most is not None and len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def split(games: list[GameScores]) -> str:
    return "validation" if any(game.on_validation for game in games) else "test"


def envs(games: list[GameScores]) -> str:
    """What to call them, in the plural."""
    names = {game.game_name for game in games}
    if len(names) == len(games):
        return "games"
    return "agents" if len(names) == 1 else "pairs of game and agent"


def agent_score(game: GameScores) -> str:
    agent = game.record.agent
    text = (
        f"The agent ({agent.name}) scores {significant(agent.score)} in capped episodes, and a "
        f"random player {significant(agent.random_score)}."
    )
    if not agent.beats_random:
        text += " It plays no better than random: check its preprocessing."
    return text


def about_agent(game: GameScores) -> str:
    text = (
        f"{agent_score(game)} An episode here stops at a limit of steps, or after a long time "
        "without a reward. The agent's card counts whole games, so its score there can be far "
        "higher."
    )
    if (states := game.states) is None:
        return text
    counts = states["action"].astype(int).value_counts(sort=False).sort_index()
    names = game.record.agent.action_names
    actions = ", ".join(f"{names[action]} {n}" for action, n in counts.items())
    return (
        f"{text} On {len(states):,} {split([game])} states from {states['episode'].nunique()} "
        f"episodes its mean top probability is {states['confidence'].mean():.2f}. "
        f"Actions: {actions}."
    )


def missing_seeds(games: list[GameScores]) -> list[str]:
    """A sentence for each stochastic explainer that lacks a seed which another has."""
    used = {
        (game.titles[row.label], game.title): [result.record.seed for result in row.results]
        for game in games
        for row in game.rows
        if row.record.seed is not None and row.record.status == "ok"
    }
    every = {seed for seeds in used.values() for seed in seeds}
    return [
        f"On {game}, {title} has only seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}."
        for (title, game), seeds in used.items()
        if set(seeds) != every
    ]


def repayments(game: GameScores) -> Iterator[str]:
    """After how many states each learned explainer has cost less than the slower ones."""
    timings = {game.titles[row.label]: row.timing for row in game.explainers if row.timing}
    for title, own in timings.items():
        counts = []
        for other, theirs in timings.items():
            saving = theirs.seconds_per_state - own.seconds_per_state
            if own.fit_seconds > 0 and saving > 0 and theirs.hardware == own.hardware:
                counts.append((math.ceil(own.fit_seconds / saving), other))
        if counts:
            after = listed(f"{count:,} against {other}" for count, other in sorted(counts)[:4])
            yield f"States after which {title} repays its {own.fit_seconds:,.0f} s fit: {after}."
