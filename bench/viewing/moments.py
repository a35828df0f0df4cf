"""The moments of an agent's test episodes that are worth a look: lost lives, ends and shocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.ndimage import median_filter

from agents.play import from_trace, play, with_contexts
from bench.datasets.agent import AgentSpec
from bench.datasets.dataset import Dataset
from bench.datasets.trace import Episode
from bench.datasets.values import value_at
from bench.errors import InputError
from bench.files import Arrays, write_whole
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.jobs.scheduler import Scheduler
from bench.report.dataframes import to_csv
from bench.report.figures.style import OKABE_ITO, render, styled

COLUMNS = ["env", "episode", "step", "kind", "value"]
DROPS = 3
APART = 30
"""An episode's listed drops are at least so many steps apart."""
SMOOTHED = 15
"""The running median of the value covers so many steps."""
SPAN = 4
"""A drop may take so many steps."""
MARKS = {"life_lost": ("X", OKABE_ITO[3]), "end": ("s", "black"), "value_drop": ("v", OKABE_ITO[1])}
MOST_DRAWN = 20


@dataclass(frozen=True)
class Timeline(Job):
    """This gives each step's `value`, its `reward`, and whether it `lost_life`."""

    stage = "collect"
    agent: AgentSpec
    critic: AgentSpec | None
    episode: Episode

    def identity(self) -> Any:
        return (self.critic or self.agent).cache_identity, self.episode.model_dump()

    def compute(self, cache: Cache) -> Arrays:
        episode = self.episode
        steps = play(self.agent.game, from_trace(episode.played), episode.seed, episode.length)
        policy = (self.critic or self.agent).policy()
        lines = []
        for step, context in with_contexts(policy, steps, episode.forgot):
            value = value_at(self.critic, step.state, context) if self.critic else np.nan
            lines.append((value, step.reward, step.lost_life))
        return dict(zip(("value", "reward", "lost_life"), np.array(lines).T, strict=True))


def largest_drops(values: np.ndarray) -> list[int]:
    """Return the steps after which the value falls most, and stays down.

    A critic's value flickers from step to step, so falls are measured on its running median.
    """
    level = median_filter(values, SMOOTHED, mode="nearest")
    falls = level[:-SPAN] - level[SPAN:]
    found: list[int] = []
    for start in np.argsort(-falls, kind="stable").tolist():
        step = start + int(np.diff(values[start : start + SPAN + 1]).argmin())
        is_apart = all(abs(step - other) >= APART for other in found)
        if falls[start] > 0 and is_apart and len(found) < DROPS:
            found.append(step)
    return found


def moments_of(env: str, timelines: Sequence[Arrays]) -> pd.DataFrame:
    """Return a line for each moment, in the order of play."""
    lines = []
    for episode, timeline in enumerate(timelines):
        values = timeline["value"]
        steps = {
            "value_drop": largest_drops(values),
            "life_lost": np.flatnonzero(timeline["lost_life"]).tolist(),
            "end": [len(values) - 1],
        }
        for kind, own in steps.items():
            lines += [(env, episode, step, kind, values[step]) for step in own]
    return pd.DataFrame(lines, columns=COLUMNS).sort_values(["episode", "step"], kind="stable")


def write_moments(
    env: str, data: Dataset, critic: AgentSpec | None, scheduler: Scheduler, reports: Path
) -> tuple[pd.DataFrame, list[Path]]:
    """Find an env's moments, and write their table and their figure. Other envs' lines stay."""
    jobs = [Timeline(data.agent, critic, episode) for episode in data.trace.episodes_of("test")]
    scheduler.run(jobs, f"{env} episodes")
    timelines = [scheduler.cache.read(job) for job in jobs]
    moments = moments_of(env, timelines)
    table, figure = reports / "moments.csv", reports / f"moments-{env}.png"
    lines = [moments]
    if table.exists():
        try:
            stored = pd.read_csv(table, converters={"env": str})[COLUMNS]
        except (ValueError, KeyError) as error:
            raise InputError(f"{table} is damaged. Move it away, and run this again.") from error
        lines.insert(0, stored[stored["env"] != env])
    write_whole(table, to_csv(pd.concat(lines)))
    with styled():
        write_whole(figure, render(_draw(env, timelines[:MOST_DRAWN], moments), "png"))
    return moments, [table, figure]


def _draw(env: str, timelines: Sequence[Arrays], moments: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 0.8 + 0.8 * len(timelines)), layout="constrained")
    grid = figure.subplots(len(timelines), sharex=True, sharey=True, squeeze=False)[:, 0]
    for episode, (axes, timeline) in enumerate(zip(grid, timelines, strict=True)):
        axes.plot(timeline["value"], color=OKABE_ITO[0], label="value")
        axes.set_ylabel(f"episode {episode}")
        on_floor = {"transform": axes.get_xaxis_transform()}
        rewarded = np.flatnonzero(timeline["reward"] > 0)
        sizes = timeline["reward"][rewarded] / timeline["reward"].max(initial=1e-9)
        axes.vlines(rewarded, 0, 0.3 * sizes, OKABE_ITO[2], label="reward", **on_floor)
        for kind, (marker, colour) in MARKS.items():
            steps = moments["step"][(moments["episode"] == episode) & (moments["kind"] == kind)]
            label = kind.replace("_", " ")
            axes.scatter(
                steps, [0.9] * len(steps), 18, colour, marker=marker, label=label, **on_floor
            )
    grid[-1].set_xlabel(f"step, on {env}")
    figure.legend(*grid[0].get_legend_handles_labels(), loc="outside upper center", ncols=5)
    return figure
