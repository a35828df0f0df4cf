"""The commands that look into one agent: `explain` and `reliance`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from agents import find_game
from bench.cli import shared
from bench.errors import InputError, unknown


def explain(
    number: Annotated[
        int | None, Argument(metavar="[N]", help="After --episode: which test episode.")
    ] = None,
    env: shared.Env = "seaquest",
    explainers: Annotated[
        list[str] | None,
        Option(
            help="As for `run`. By default visionmask, or masked-gradients with --target or agents."
        ),
    ] = None,
    state: Annotated[int, Option(help="Its place in the test set, or in the rule, from 0.")] = 0,
    rule: Annotated[
        str | None, Option(help="Draw a question of truth under this rule, such as either.")
    ] = None,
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
    agent: Annotated[
        list[str] | None, Option(help="As for `run`. Several are shown on the first one's states.")
    ] = None,
    target: shared.Target = None,
    reference: shared.Reference = None,
    assignments: shared.Set = None,
    out: Annotated[Path, Option(help="The folder to write to, without --to.")] = Path(),
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
    device: shared.Device = "cpu",
) -> None:
    """Draw one state with its counterfactuals, one question of truth, or one episode as a video."""
    game = find_game(env)
    if objects not in ("connected", "sam"):
        raise unknown("source of objects", objects, ["connected", "sam"])
    if number is not None and not episode:
        raise InputError(f"{number} stands alone. Write --state {number} or --episode {number}.")
    if episode and (remove or objects == "sam"):
        raise InputError("--remove and --objects are for one state. Leave them out of a video.")
    if rule is not None and (episode or remove or action is not None or objects == "sam"):
        raise InputError(
            "A question of truth has its own state and action. With --rule, leave out --episode, "
            "--action, --remove and --objects."
        )
    name = f"episode-{number or 0}.gif" if episode else f"state-{state}.png"
    if rule is not None:
        from bench.truth.questions import rule_named

        rule = rule_named(rule)
        name = f"{rule}-{state}.png"
    kinds = (".gif", ".mp4") if episode else (".png", ".pdf")
    to = shared.target_file(to or out / f"{game.name}-{name}", *kinds)

    from rich.progress import track

    from bench.files import write_whole
    from bench.jobs.progress import plain_console
    from bench.maps.rows import requested_rows
    from bench.run.envs import find_envs
    from bench.settings import grouped, require_device, resolve_settings
    from bench.viewing.counterfactuals import write_counterfactuals
    from bench.viewing.film import film, picture_of, subjects_of
    from bench.viewing.frames import write_frames
    from bench.viewing.live import BEST
    from bench.viewing.questions import write_question
    from bench.viewing.sam import Sam
    from bench.viewing.video import write_video
    from explainers.options import resolve_options

    device = require_device(device)
    agents = shared.agents(agent)
    default = BEST[0] if target or len(agents or []) > 1 else "visionmask"
    rows = requested_rows(shared.joined(explainers) or default, with_controls=False)
    assigned = grouped(shared.options(assignments), ["sam", *(row.name for row in rows)])
    settings = resolve_settings(preset, assigned, reference=reference, split="test", target=target)
    envs = find_envs([env], agents or settings.agent, settings.collect.image)
    is_value = settings.target == "value"
    if is_value and action is not None:
        raise InputError("The value is of the state, and not of an action. Leave out --action.")
    is_analysed = rule is not None or remove or objects == "sam"
    if is_analysed and len(envs) > 1:
        raise InputError("--rule, --remove and --objects are for one agent. Give only one.")
    if rule is None and not 0 <= state < settings.collect.test:
        raise InputError(f"States run from 0 to {settings.collect.test - 1}, not {state}.")
    sam = Sam(resolve_options(Sam, assigned.get("sam", {})), device) if objects == "sam" else None

    places = cache, weights, jobs, device
    with subjects_of(envs, rows, settings, assigned, action, *places) as subjects:
        viewer, asked = subjects[0].viewer, subjects[0].action
        if episode:
            steps = range(start, start + frames * every, every)
            count, pictures = film(subjects, number or 0, steps)
            write_video(track(pictures, "drawing", count, console=plain_console()), to, every)
        elif rule is not None:
            print(*write_question(viewer, rule, state, to), sep="\n")
        elif not is_analysed and (is_value or len(envs) > 1):
            write_whole(to, picture_of(subjects, state, to.suffix[1:]))
        else:
            print(*write_counterfactuals(viewer, state, asked, remove or [], sam, to), sep="\n")
            beside = to.with_stem(f"{to.stem}-frames")
            if write_frames(list(viewer.cases(state, asked)), beside):
                print(f"Wrote {beside}")
    print(f"Wrote {to}")


def reliance(
    env: Annotated[
        list[str] | None, Option(help="Games, as for `run`; by default, seaquest.")
    ] = None,
    agent: Annotated[list[str] | None, Option(help="Agents, as for `run`.")] = None,
    explainers: Annotated[
        list[str] | None, Option(help="As for `run`; by default, occlusion.")
    ] = None,
    region: Annotated[
        list[str] | None,
        Option(metavar="NAME=X0,Y0,X1,Y1", help="A rectangle. Yours replace the game's regions."),
    ] = None,
    games: Annotated[int, Option(help="Games to play for each region; 0 for none.")] = 10,
    preset: shared.Preset = "quick",
    states: shared.States = None,
    reference: Annotated[str, Option(help="What the explainers hide pixels behind.")] = "median",
    assignments: shared.Set = None,
    name: shared.Name = None,
    out: shared.Out = Path(),
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
    jobs: shared.Jobs = None,
    device: shared.Device = "cpu",
) -> None:
    """Say which regions of the frame an agent relies on, and whether explainers show it."""
    from bench.run.arguments import Arguments

    regions = shared.pairs(region, "--region", "corner=0,0,20,20")
    if len(regions) < len(region or []):
        raise InputError("Two regions have one name. Give each its own.")

    import bench.viewing.reliance

    bench.viewing.reliance.reliance(
        shared.joined(env) or "seaquest",
        shared.joined(explainers) or "occlusion",
        agent=shared.agents(agent),
        regions=regions,
        games=games,
        preset=preset,
        states=states,
        reference=reference,
        options=shared.options(assignments),
        name=name or Arguments(preset=preset, split="test").default_name(),
        out=out,
        cache=cache,
        weights=weights,
        jobs=jobs,
        device=device,
    )
