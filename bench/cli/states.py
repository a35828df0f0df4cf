"""`export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from agents import find_game
from bench.cli import shared


def export(
    to: Annotated[Path, Option(help="The .npz file to write.")],
    env: shared.Env = "seaquest",
    preset: shared.Preset = "quick",
    agent: shared.Agent = None,
    split: shared.Split = None,
    states: shared.States = None,
    reference: shared.Reference = None,
    assignments: shared.Set = None,
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
) -> None:
    """Write the states that `run` scores under the same flags."""
    from bench.settings import grouped, resolve_settings

    game = find_game(env)
    to = shared.target_file(to, ".npz")
    assigned = grouped(shared.options(assignments), [])
    settings = resolve_settings(preset, assigned, split=split, states=states, reference=reference)

    from bench.datasets.preparing import prepared
    from bench.files import to_npz, write_whole

    with prepared(env, agent, settings, cache, weights, jobs) as (data, scheduler):
        write_whole(to, to_npz(data.exported(scheduler.cache, settings.states)))
    print(f"Wrote {settings.states} {settings.split} states of {game.name} to {to}.")
