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
    states: shared.States = None,
    reference: shared.Reference = None,
    assignments: shared.Set = None,
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
) -> None:
    """Write the states that `run` scores under the same flags."""
    from bench.settings import parse_assignments, resolve_settings

    game, to, console = find_game(env), shared.target_file(to, ".npz"), shared.console()
    assigned = parse_assignments(assignments or [], labels=[])
    settings = resolve_settings(preset, assigned, agent=agent, states=states, reference=reference)
    cache, weights = shared.cache_folder(cache), shared.weights_folder(weights)

    from bench.engine.cache import Cache
    from bench.engine.scheduler import Scheduler
    from bench.engine.subject import Subject
    from bench.engine.workers import workers
    from bench.files import to_npz, write_whole
    from bench.testsets.export import prepare

    subject = Subject.load(game, settings.agent, weights, cache)
    with workers(shared.job_count(jobs), None):
        data = prepare(subject, settings, Scheduler(Cache(cache), console))
    write_whole(to, to_npz(data.exported(Cache(cache), settings.states)))
    console.print(f"Wrote {settings.states} states of {game.name} to {to}.")
