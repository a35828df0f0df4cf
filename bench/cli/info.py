"""The commands `list` and `cache`."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from agents.policies.sources import BUNDLED, HUB, Sources, default_cache
from bench.cli import shared
from bench.errors import InputError
from bench.metrics import registry as metrics
from explainers import registry as explainers

GAMES = {
    "seaquest, enduro, mspacman, mario": "the study's four, which are `all`",
    "mario-W-S": "world W, stage S; needs the `mario` extra",
    "toy": "a small game whose true pixels are known",
    "breakout, ALE/Pong-v5, …": "any ALE game, with your own --agent",
    "package:Name-v0": "a Gymnasium id that gives images, with your own --agent",
    "file.py:function": "your own Gymnasium environment",
}
AGENTS = {
    "hub": f"the study's agents for {', '.join(HUB)}",
    "hf:owner/repo": "a Stable-Baselines3 agent on Hugging Face",
    "agent.zip": "Stable-Baselines3 PPO, A2C or DQN",
    "agent.pt": "a state dict of CleanRL's NatureCNN, or of the Mario network",
    "file.py:function": "any nn.Module",
}
REFERENCES = {
    "background": "the play area without its objects (the default)",
    "median": "the median training frame",
    "black": "all zeros",
    "blur": "each frame blurred with σ 3",
    "noise": "uniform, seeded by the state",
}


def list_everything() -> None:
    """List the explainers, metrics, games, agents, references and presets."""
    from bench.settings import preset_names, read_preset

    sections = {
        "Explainers": {e.name: f"{e.group}: {e.summary}" for e in explainers.entries().values()},
        "Metrics": {e.name: f"{e.group}: {e.summary}" for e in metrics.entries().values()},
        "Games": GAMES,
        "Agents": _bundled_agents() | AGENTS,
        "References": REFERENCES,
        "Presets": {name: read_preset(name)["description"] for name in preset_names()},
    }
    for title, items in sections.items():
        width = max(map(len, items))
        print(title, *(f"  {name:{width}}  {text}" for name, text in items.items()), "", sep="\n")


def _bundled_agents() -> dict[str, str]:
    found = {}
    for path in sorted(BUNDLED.glob("*.json")):
        card = json.loads(path.read_bytes())
        kind = path.stem.partition("-")[2] or "bundled"
        text = f"scores {card['score']:,.0f}, and a random player {card['random_score']:,.0f}"
        found[f"{kind}, on {card['game']}"] = f"the default; {text}" if kind == "bundled" else text
    return dict(sorted(found.items())) | {"bundled, on mario": "the study's agent for the stage"}


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete cached work and downloads.")] = False,
    prune: Annotated[
        float | None,
        Option(metavar="DAYS", help="Delete the work that no run has used for so many days."),
    ] = None,
    folder: shared.CacheFolder = None,
) -> None:
    """Show where the cache is, and its size."""
    from bench.jobs.cache import Cache

    if prune is not None and clear:
        raise InputError("--clear deletes everything, and --prune only the unused. Give one.")
    if prune is not None and not prune >= 0:
        raise InputError(f"--prune takes a number of days from 0 up, not {prune:g}.")
    folder = (folder or default_cache()).expanduser()
    if prune is None:
        files = Cache(folder).files() + Sources.of(None, folder).downloaded()
    else:
        files = Cache(folder).unused_files(prune)
    size = f"{sum(path.stat().st_size for path in files) / 1e6:,.1f} MB in {len(files):,} files"
    if prune is None and not clear:
        print(f"{folder}: {size}")
        return
    for path in files:
        path.unlink(missing_ok=True)
    # A run that discards work leaves its folders, since another run may be about to write there.
    for place in {*(path.parent for path in files), *folder.glob("units/[0-9a-f][0-9a-f]")}:
        _remove_if_empty(place, folder)
    print(f"{'Cleared' if clear else 'Pruned'} {size} from {folder}")


def _remove_if_empty(folder: Path, top: Path) -> None:
    """Remove a folder, and then its parents below `top`, as far as they are empty."""
    with suppress(OSError):
        while folder != top:
            folder.rmdir()
            folder = folder.parent
