"""The terminal, LaTeX and the page share these ways of writing words and numbers."""

import math
import re
from collections.abc import Iterable, Sequence

from bench.statistics.scores import EnvScores
from bench.store.columns import Column
from bench.store.records import Timing

ARROWS = {1: "↑", -1: "↓", 0: ""}


def number(value: float, column: Column, decimals: int = 3) -> str:
    """Write a score with fixed decimals, or significant digits if its column has no scale."""
    if _has_a_scale(column):
        return f"{round(value, decimals) + 0:.{decimals}f}".replace("-", "−")
    return significant(value, decimals)


def _has_a_scale(column: Column) -> bool:
    low, high = column.limits
    return high - low <= 2 or column.table not in ("timing", "custom")


def significant(value: float, digits: int = 3) -> str:
    """Write a number with so many significant digits, keeping all of its whole part."""
    if not math.isfinite(value) or not (value == 0 or 1e-5 <= abs(value) < 1e9):
        return f"{value:.{digits}g}".replace("-", "−")
    decimals = 0 if value == round(value) else digits - 1 - math.floor(math.log10(abs(value)))
    return f"{value:,.{max(decimals, 0)}f}".replace("-", "−")


def small(value: float, decimals: int = 3) -> str:
    """Write a spread with fixed decimals, or with one digit if those would all be zeros."""
    value = round(value, 12)
    if value == 0:
        return "0"
    return f"{value:.{max(decimals, -math.floor(math.log10(value)))}f}"


def spread(value: float, column: Column) -> str:
    """Write the size of a spread or a difference. Float error is 0, and nothing else is."""
    if _has_a_scale(column):
        return small(value)
    return significant(round(value, 12))


def span(counts: Sequence[int]) -> str:
    """Write the range of some counts or ranks, such as `1–3`."""
    return "–".join(f"{end:,}" for end in sorted({min(counts), max(counts)})) if counts else ""


def tau(value: float) -> str:
    """Write a rank correlation, or a dash if it is undefined."""
    return "–" if math.isnan(value) else f"{round(value, 2) + 0:.2f}".replace("-", "−")


def listed(names: Iterable[str], most: int | None = None, last: str = "and") -> str:
    """Join names as `a, b and c`. Beyond the first `most`, they are only counted."""
    items = list(names)
    if most is not None and len(items) > most + 1:
        items = [*items[:most], f"{len(items) - most} others"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} {last} {items[-1]}"


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, such as `2 threads`."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def seed_list(seeds: Sequence[int | None]) -> str:
    """Write seeds with their noun, such as `seeds 13, 42`."""
    noun = "seeds" if len(seeds) > 1 else "seed"
    return f"{noun} {', '.join(map(str, seeds))}"


def split(envs: list[EnvScores]) -> str:
    """Name the split that the states were taken from."""
    return "validation" if any(env.on_validation for env in envs) else "test"


def env_noun(envs: list[EnvScores]) -> str:
    """Return the plural noun for the envs, which depends on how they differ."""
    names = {env.game_name for env in envs}
    if len(names) == len(envs):
        return "games"
    return "agents" if len(names) == 1 else "pairs of game and agent"


def agent_score(env: EnvScores) -> str:
    """Say what the agent scores, beside a random player."""
    agent = env.record.agent
    text = (
        f"The agent ({agent.name}) scores {significant(agent.score)} in capped episodes, and a "
        f"random player {significant(agent.random_score)}."
    )
    if not agent.beats_random:
        text += " It plays no better than random: check its preprocessing."
    return text


def outside_the_mask(envs: list[EnvScores]) -> str:
    """Say how often the action changes with what no mask covers, if it ever does."""
    shares = [env.outside_changes or 0 for env in envs]
    if not any(shares):
        return ""
    ends = sorted({min(shares), max(shares)})
    percents = dict.fromkeys("under 1%" if 0 < end < 0.01 else f"{end:.0%}" for end in ends)
    return f"Pixels outside the masked area change the action on {' to '.join(percents)} of states."


def missing_seeds(envs: list[EnvScores]) -> list[str]:
    """Return a sentence for each stochastic explainer that lacks a seed which another has."""
    used = {}
    for env in envs:
        for row in env.rows:
            if row.record.seed is not None and row.record.status == "ok":
                seeds = [result.record.seed for result in row.results]
                used[env.title, env.titles[row.label]] = seeds
    every = {seed for seeds in used.values() for seed in seeds}
    return [
        f"On {env_title}, {row_title} has only {seed_list(seeds)}."
        for (env_title, row_title), seeds in used.items()
        if set(seeds) != every
    ]


def other_fit_machine(timing: Timing | None) -> str:
    """Name the machine that made a fit, if it is not the one that the explainer was timed on."""
    if timing is None or timing.fit_hardware == timing.hardware:
        return ""
    return timing.fit_hardware


def escape_markdown(text: str) -> str:
    """Escape text so that Markdown shows it as it stands, on one line."""
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(text.split()))
