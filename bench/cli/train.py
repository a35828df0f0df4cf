"""The command `train-agent`."""

from math import isnan
from pathlib import Path
from typing import Annotated

from typer import Option

from agents import find_game
from agents.training.recipe import Learner, Recipe
from bench.cli import shared
from bench.errors import InputError


def train_agent(
    env: Annotated[str, Option(help="An Atari game.")] = "seaquest",
    steps: Annotated[int, Option(min=1, help="Agent steps to train for.")] = 1_300_000,
    seed: Annotated[int, Option(min=0, max=2**30)] = 0,
    to: Annotated[
        Path | None, Option(help="The weights to write; by default, GAME.safetensors.")
    ] = None,
    start: Annotated[
        Path | None, Option("--from", help="Weights from this command to continue from.")
    ] = None,
    games: Annotated[int, Option(min=1, max=1000, help="Whole games to play for the card.")] = 30,
    learner: Annotated[
        Learner,
        Option(case_sensitive=False, help="PPO suits a CPU; Munchausen DQN wants a GPU."),
    ] = "ppo",
    bfloat16: Annotated[
        bool, Option("--bfloat16", help="Train faster, on hardware that has this type.")
    ] = False,
    device: shared.Device = "cpu",
    jobs: Annotated[
        int | None, Option(help="Cores for the emulators and the card; by default, all.")
    ] = None,
) -> None:
    """Train an Atari agent as the bundled ones were. Run it again to resume."""
    game = find_game(env)
    if game.kind != "atari":
        raise InputError(f"train-agent trains Atari agents, and {game.name} is not an Atari game.")
    to = shared.target_file(to or Path(f"{game.name}.safetensors"), ".safetensors")
    if to.exists():
        raise InputError(f"{to} exists. Choose another --to, and continue from it with --from.")

    import torch
    from rich.progress import Progress
    from safetensors.torch import save

    from agents import load_agent
    from agents.cards import Card, make_card
    from agents.policies.digests import agent_digest
    from agents.policies.networks import from_state_dict
    from agents.policies.weights import read_tensors
    from agents.training.loop import train
    from bench.files import write_whole
    from bench.jobs.progress import plain_console
    from bench.jobs.workers import job_count
    from bench.settings import require_device

    jobs = job_count(jobs)
    recipe = Recipe(game.rom, steps, seed, learner, bfloat16, require_device(device), jobs)
    game.make().close()
    command = f"python -m bench train-agent --env {game.name} --steps {steps} --seed {seed}"
    leg = f"{game.name}-{steps}-{seed}"
    if learner != "ppo":
        command, leg = f"{command} --learner {learner}", f"{leg}-{learner}"
    if bfloat16:
        command, leg = f"{command} --bfloat16", f"{leg}-bfloat16"
    if recipe.device != "cpu":  # A checkpoint resumes on any device.
        command += f" --device {recipe.device}"
    commands, total, weights = [command], steps, None
    if start:
        leg += f"-{agent_digest(load_agent(game, start))[:8]}"
        weights = read_tensors(start, start.name)
        if "critic.weight" not in weights:
            raise InputError(f"{start.name} has no critic. Continue from train-agent's weights.")
        commands = [f"{command} --from {start.name}"]
        if start.with_suffix(".json").exists():
            earlier = Card.model_validate_json(start.with_suffix(".json").read_bytes())
            commands, total = earlier.commands + commands, earlier.steps + steps

    torch.set_num_threads(1)
    to.parent.mkdir(parents=True, exist_ok=True)
    checkpoint, console = to.with_name(f"{leg}.checkpoint"), plain_console()
    with Progress(console=console, speed_estimate_period=600) as progress:
        training = progress.add_task("training", total=steps)

        def note(done: int, score: float) -> None:
            progress.update(training, completed=done)
            played = f"the latest games averaged {score:,.0f}"
            console.print(f"{done:,} steps: {'no game has ended yet' if isnan(score) else played}")

        weights = train(recipe, checkpoint, weights, note)
        halves = {name: tensor.half().contiguous() for name, tensor in weights.items()}
        policy = from_state_dict(halves, to.name).eval()
        playing = progress.add_task("playing", total=games)
        card = make_card(
            game, policy, commands, total, seed, games, jobs, lambda: progress.advance(playing)
        )
    write_whole(to.with_suffix(".json"), card.model_dump_json(indent=1) + "\n")
    write_whole(to, save(halves))
    checkpoint.unlink()
    console.print(
        f"Wrote {to} and its card. Over {games} games it scores {card.score:,.0f}, and a random "
        f"player {card.random_score:,.0f}."
    )
