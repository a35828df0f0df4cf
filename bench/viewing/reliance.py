"""`reliance`: what an agent relies on, found by swapping regions of its frames."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from agents.regions import Rectangle, fits, pixels_of, regions_of
from bench.datasets.dataset import from_png
from bench.datasets.donors import SwapInPlay, SwapInStates
from bench.datasets.preparing import prepared
from bench.errors import InputError, RunError
from bench.files import write_whole
from bench.jobs.job import Job
from bench.jobs.progress import plain_console
from bench.lists import as_list
from bench.maps.explaining import Explain, shards
from bench.maps.rows import requested_rows
from bench.metrics.ranking import soft_mask
from bench.report.dataframes import to_csv
from bench.report.reliance import draw_reliance, print_reliance
from bench.run.arguments import output_folders
from bench.run.envs import Env, find_envs
from bench.settings import grouped, require_device, resolve_settings
from bench.statistics.estimates import estimate_mean
from bench.viewing.viewer import MapViewer
from explainers.loading.files import forget_files

MAX_GAMES, MAX_REGIONS, MAX_NAME = 1000, 64, 30
AGENT = ["agent", "agent_digest"]


def reliance(
    env: str | Sequence[str] = "seaquest",
    explainers: Any = "occlusion",
    *,
    agent: Any = None,
    regions: Mapping[str, Sequence[int] | str] | None = None,
    games: int = 10,
    preset: str | Path = "quick",
    states: int | None = None,
    reference: str = "median",
    options: Mapping[str, Any] | None = None,
    name: str | None = None,
    out: str | Path = ".",
    cache: str | Path | None = None,
    weights: str | Path | None = None,
    jobs: int | None = None,
    device: str = "cpu",
) -> pd.DataFrame:
    """Return a line for each env and region, which says how much the agent relies on the region.

    Args:
        env: One game or several, as `--env` takes them.
        explainers: Those whose maps are shared out among the regions, or None.
        agent: What `evaluate` takes: one agent or several.
        regions: Rectangles to replace the game's own, such as `{"corner": (0, 0, 20, 20)}`.
        games: How many games the agent plays for each region.
        preset: A preset's name, or its TOML file.
        states: On how many test states a region is swapped. By default it is the preset's number.
        reference: What masked pixels show to the explainers.
        options: What `--set` takes, such as `{"rise.masks": 500}`.
        name: If it is given, the table and a figure are written to `reports/NAME/`.
        out: The folder that holds `reports/`.
        cache: The folder of the cache.
        weights: A folder in which published weights are looked for first.
        jobs: How many processes work at once. None means one for each core.
        device: "cpu", "cuda" or "cuda:N".

    Returns:
        The table that docs/reliance.md describes.
    """
    if not 0 <= games <= MAX_GAMES:
        raise InputError(f"--games must be from 0 to {MAX_GAMES}, not {games}.")
    forget_files()
    own_regions = _checked_regions(regions or {})
    reports = output_folders(out, name)[1] if name else None
    rows = requested_rows(explainers, with_controls=False) if explainers else []
    assigned = grouped(options or {}, [row.name for row in rows])
    settings = resolve_settings(preset, assigned, split="test", states=states, reference=reference)
    device = require_device(device)
    envs = find_envs(env, settings.agent if agent is None else agent, settings.collect.image)
    regions_by_env = [_regions_on(each, own_regions) for each in envs]

    tables = []
    for each, rectangles in zip(envs, regions_by_env, strict=True):
        with prepared(each.game, each.agent, settings, cache, weights, jobs, device) as found:
            data, scheduler = found
            viewer = MapViewer.of(rows, data, settings, assigned, scheduler, device)
            table = _measure(each.name, viewer, rectangles, games)
        tables.append(table)
        print_reliance(table, each.title, settings.states, games, plain_console())
        if reports:
            screen = from_png(data.states(scheduler.cache)["screens"][0])
            shape = data.states(scheduler.cache)["states"].shape
            is_first = _add_lines(reports / "reliance.csv", table)
            suffix = "" if is_first else f"-{table.loc[0, 'agent_digest']}"
            figure = reports / f"reliance-{each.name}{suffix}.png"
            write_whole(figure, draw_reliance(table, rectangles, screen, shape))
            plain_console().print(f"Wrote {reports / 'reliance.csv'} and {figure}")
    return pd.concat(tables, ignore_index=True)


def _measure(
    env: str, viewer: MapViewer, regions: dict[str, Rectangle], games: int
) -> pd.DataFrame:
    data, cache, count = viewer.data, viewer.scheduler.cache, viewer.settings.states
    split = data.states(cache)
    in_states = {name: SwapInStates(data, region, count) for name, region in regions.items()}
    clean = [SwapInPlay(data, None, number) for number in range(games)]
    in_play = {}
    for name, region in regions.items():
        in_play[name] = [SwapInPlay(data, region, number) for number in range(games)]
    maps = {}
    for trial in viewer.trials:
        if imported := trial.spec.imported:
            imported.require_match(data.exported(cache, count), env)
        maps[trial.spec.label] = [Explain(trial, shard) for shard in shards(count)]

    jobs: list[Job] = [*in_states.values(), *clean]
    for explaining in maps.values():
        jobs += explaining
    for playing in in_play.values():
        jobs += playing
    failures = viewer.scheduler.run(jobs, env)
    for job in jobs:
        if failure := failures.get(job.key):
            if not failure.is_unsupported:
                raise RunError(f"{job.row} failed: {failure.reason}")
            maps.pop(str(job.row), None)

    mean_maps = {label: _mean_map(explained, viewer) for label, explained in maps.items()}
    scores = np.array([cache.read(job)["score"] for job in clean], float)
    lines = []
    for name, region in regions.items():
        changes = cache.read(in_states[name])["changes"].astype(float)
        estimate = estimate_mean(changes, split["episodes"][:count], limits=(0, 1))
        swapped = np.array([cache.read(job)["score"] for job in in_play[name]], float)
        pixels = pixels_of(region, split["states"].shape)
        line: dict[str, Any] = {"env": env, "region": name}
        line |= _columns("action_changes", estimate.mean, *np.clip(estimate.interval(), 0, 1))
        line |= _columns("score", *_mean_with_interval(scores))
        line |= _columns("score_swapped", *_mean_with_interval(swapped))
        line |= _columns("score_change", *_mean_with_interval(swapped - scores))
        line["area"] = pixels.mean()
        for label, mean_map in mean_maps.items():
            line[f"share:{label}"] = mean_map[pixels].sum()
        lines.append(line | {"agent": data.agent.name, "agent_digest": data.agent.digest[:12]})
    return pd.DataFrame(lines)


def _mean_map(jobs: list[Explain], viewer: MapViewer) -> np.ndarray:
    """Return the mean of an explainer's soft masks, each scaled to sum to 1, without empty ones."""
    spec = jobs[0].trial.spec
    scaled = []
    for job in jobs:
        for saliency in viewer.scheduler.cache.read(job)["maps"]:
            mask = soft_mask(saliency, spec.outputs_mask, spec.signed)
            if mask.any():
                scaled.append(mask / mask.sum())
    return np.mean(scaled, axis=0) if scaled else np.full(saliency.shape, np.nan)


def _mean_with_interval(values: np.ndarray) -> tuple[float, float, float]:
    """Return a mean over games with Student's 95% interval, which takes two games or more."""
    if len(values) < 2:
        return float(values[0]) if len(values) else math.nan, math.nan, math.nan
    half_width = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return values.mean(), values.mean() - half_width, values.mean() + half_width


def _columns(name: str, mean: float, low: float, high: float) -> dict[str, float]:
    return {name: mean, f"{name}_low": low, f"{name}_high": high}


def _checked_regions(given: Mapping[str, Sequence[int] | str]) -> dict[str, Rectangle]:
    if len(given) > MAX_REGIONS:
        raise InputError(f"There are {len(given)} regions. Give at most {MAX_REGIONS}.")
    regions = {}
    for name, corners in given.items():
        if not (0 < len(name) <= MAX_NAME and name.isprintable()):
            raise InputError(f"Shorten the region's name {name!r} to {MAX_NAME} characters.")
        try:
            left, top, right, bottom = (int(str(number)) for number in as_list(corners))
        except ValueError:
            raise InputError(
                f"Write the region {name} as four whole numbers, X0,Y0,X1,Y1, as in 0,0,20,20."
            ) from None
        regions[name] = left, top, right, bottom
    return regions


def _regions_on(env: Env, own: dict[str, Rectangle]) -> dict[str, Rectangle]:
    """Return the user's regions, which must fit the env's frames, or else the game's."""
    with env.game.make() as game:
        height, width = (game.observation_space.shape or ())[-2:]
    for name, region in own.items():
        if not fits(region, (height, width)):
            raise InputError(
                f"The region {name} is not a rectangle of the agent's frame, where x runs from 0 "
                f"to {width - 1} and y from 0 to {height - 1}. Give the top left corner first."
            )
    return own or regions_of(env.game, height, width)


def _add_lines(path: Path, table: pd.DataFrame) -> bool:
    """Write one agent's lines to the CSV file, and keep those of other envs and agents.

    Return whether it is the env's first agent there.
    """
    env, agent = table.loc[0, ["env", "agent_digest"]]
    lines = table
    if path.exists():
        try:
            stored = pd.read_csv(path, dtype=str, keep_default_na=False)
            stored = stored.reindex(columns=stored.columns.union(AGENT, sort=False), fill_value="")
            kept = stored.map(_number_if_negative)
            is_replaced = (stored["env"] == env) & (stored["agent_digest"] == agent)
        except (ValueError, KeyError) as error:
            raise InputError(f"{path} is damaged. Move it away, and run this again.") from error
        place = is_replaced.argmax() if is_replaced.any() else len(stored)
        kept = kept[~is_replaced]
        lines = pd.concat([kept[:place], table, kept[place:]])
    write_whole(path, to_csv(lines))
    return lines.loc[lines["env"] == env, "agent_digest"].iloc[0] == agent


def _number_if_negative(cell: str) -> str | float:
    """Return a negative number as one, or it would be written as text. Any name stays as it is."""
    return float(cell) if cell.startswith("-") else cell
