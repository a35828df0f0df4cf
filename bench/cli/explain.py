"""`explain`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from agents import find_game
from bench.cli import shared
from bench.errors import InputError, RunError, unknown

if TYPE_CHECKING:
    from bench.pictures.sam import Sam
    from bench.pictures.studio import Studio


def explain(
    number: Annotated[
        int | None, Argument(metavar="[N]", help="After --episode: which test episode.")
    ] = None,
    env: shared.Env = "seaquest",
    explainers: Annotated[str, Option(help="As for `run`.")] = "visionmask",
    state: Annotated[int, Option(help="Its place in the test set, from 0.")] = 0,
    action: Annotated[str | None, Option(help="A name or number; by default, the agent's.")] = None,
    remove: Annotated[
        list[str] | None, Option(help="An object's number, or a rectangle X0,Y0,X1,Y1.")
    ] = None,
    objects: Annotated[str, Option(help="connected, or sam for Segment Anything.")] = "connected",
    episode: Annotated[bool, Option("--episode", help="Make a video of play instead.")] = False,
    start: Annotated[int, Option(min=0, help="The video's first step.")] = 30,
    frames: Annotated[int, Option(min=1, max=1000, help="The video's length.")] = 100,
    every: Annotated[int, Option(min=1, max=15, help="Steps for each of its frames.")] = 2,
    to: Annotated[Path | None, Option(help="A .png or .pdf; for a video, a .gif or .mp4.")] = None,
    preset: shared.Preset = "quick",
    agent: shared.Agent = None,
    reference: shared.Reference = None,
    assignments: shared.Set = None,
    out: Annotated[Path, Option(help="The folder to write to, without --to.")] = Path(),
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
    device: shared.Device = "cpu",
) -> None:
    """Draw one state with its counterfactuals, or one episode as a video."""
    game = find_game(env)
    if objects not in ("connected", "sam"):
        raise unknown("source of objects", objects, ["connected", "sam"])
    if number is not None and not episode:
        raise InputError(f"{number} stands alone. Write --state {number} or --episode {number}.")
    if episode and (remove or objects == "sam"):
        raise InputError("--remove and --objects are for one state. Leave them out of a video.")
    name = f"episode-{number or 0}.gif" if episode else f"state-{state}.png"
    kinds = (".gif", ".mp4") if episode else (".png", ".pdf")
    to = shared.target_file(to or out / f"{game.name}-{name}", *kinds)
    cache, weights = shared.cache_folder(cache), shared.weights_folder(weights)

    from rich.progress import track

    from bench.engine.cache import Cache
    from bench.engine.rows import choose, resolve_row
    from bench.engine.scheduler import Scheduler
    from bench.engine.setup import Setup
    from bench.engine.subject import Subject, require_device
    from bench.engine.workers import workers
    from bench.pictures.sam import Sam
    from bench.pictures.studio import Studio
    from bench.pictures.video import write_video
    from bench.settings import parse_assignments, resolve_settings
    from bench.testsets.export import prepare
    from explainers.options import resolve_options

    choices, device = choose(explainers, with_controls=False), require_device(device)
    assigned = parse_assignments(assignments or [], ["sam", *(choice.label for choice in choices)])
    settings = resolve_settings(preset, assigned, agent=agent, reference=reference)
    if not 0 <= state < settings.collect.test:
        raise InputError(f"States run from 0 to {settings.collect.test - 1}, not {state}.")
    sam = Sam(resolve_options(Sam, assigned.get("sam", {})), device) if objects == "sam" else None
    rows = [resolve_row(choice, game.name, settings, assigned) for choice in choices]
    for row in rows:
        if row.failure:
            raise RunError(f"{row.label} failed: {row.failure.reason}")
        if row.imported and (episode or action):
            raise InputError(f"{row.label} holds maps only of the test states and their actions.")

    subject = Subject.load(game, settings.agent, weights, cache)
    scheduler = Scheduler(Cache(cache), shared.console())
    with workers(shared.job_count(jobs), None):
        data = prepare(subject, settings, scheduler)
        for maps in (row.imported for row in rows if row.imported):
            count = min(max(maps.shape[:1], default=1), settings.collect.test)
            maps.require_match(data.exported(scheduler.cache, count), game.name)
            if state >= count:
                raise InputError(f"{maps.path.name} holds states 0 to {count - 1}, not {state}.")
        setups = [
            Setup(data, row, settings.seeds[0] if row.stochastic else 0, device, settings.precision)
            for row in rows
            if not row.skipped
        ]
        studio = Studio(data, setups, scheduler)
        asked = None if action is None else studio.action(action)
        if episode:
            count, film = studio.film(
                number or 0, range(start, start + frames * every, every), asked
            )
            write_video(track(film, "drawing", count, console=scheduler.console), to, every)
        else:
            _draw_state(studio, state, asked, remove or [], sam, to)
    print(f"Wrote {to}")


def _draw_state(
    studio: "Studio",
    number: int,
    action: int | None,
    remove: list[str],
    sam: "Sam | None",
    to: Path,
) -> None:
    from bench.files import write_whole
    from bench.metrics.objects import connected_objects
    from bench.pictures.counterfactuals import analyse, draw, region
    from bench.pictures.sam import as_objects
    from bench.report.figures.style import render, styled

    state, reference, screen = studio.state(number)
    live = (state != reference).any(0)
    objects = as_objects(sam.masks(screen), live) if sam else connected_objects(live)
    asked = [region(text, objects) for text in remove]
    analyses = [analyse(*scene, objects, asked) for scene in studio.scenes(number, action)]
    print(*(line for analysis in analyses for line in analysis.lines(studio.names)), sep="\n")
    heading = f"{studio.data.subject.game.name}, state {number}"
    with styled():
        write_whole(
            to, render(draw(analyses, screen, studio.names, heading), to.suffix[1:].lower())
        )
