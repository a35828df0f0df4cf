"""`list` and `cache`."""

import json
import shutil
from typing import Annotated

from typer import Option

from agents.policies.sources import BUNDLED, HUB, default_cache
from bench.cli import shared
from explainers import registry

GAMES = {
    "seaquest, enduro, mspacman, mario": "the study's four, which are `all`",
    "mario-W-S": "world W, stage S; needs the `mario` extra",
    "toy": "a small game whose true pixels are known",
    "breakout, ALE/Pong-v5, …": "any ALE game, with your own --agent",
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
    """List the explainers, games, agents, references and presets."""
    from bench.settings import preset_names, read_preset

    cards = [json.loads(path.read_bytes()) for path in sorted(BUNDLED.glob("*.json"))]
    bundled = {
        f"(default for {card['game']})": f"bundled PPO; scores {card['score']:,.0f}, "
        f"and a random player {card['random_score']:,.0f}"
        for card in cards
    } | {"(default for mario)": "the study's agent for the stage"}
    sections = {
        "Explainers": {e.name: f"{e.group}: {e.summary}" for e in registry.entries().values()},
        "Games": GAMES,
        "Agents": bundled | AGENTS,
        "References": REFERENCES,
        "Presets": {name: read_preset(name)["description"] for name in preset_names()},
    }
    for title, items in sections.items():
        width = max(map(len, items))
        print(title, *(f"  {name:{width}}  {text}" for name, text in items.items()), "", sep="\n")


def cache(
    clear: Annotated[bool, Option("--clear", help="Delete cached work and downloads.")] = False,
    folder: shared.CacheFolder = None,
) -> None:
    """Show where the cache is, and its size."""
    from bench.engine.cache import FOLDERS

    folder = (folder or default_cache()).expanduser()
    ours = [folder / name for name in FOLDERS if (folder / name).is_dir()]
    sizes = [path.stat().st_size for part in ours for path in part.rglob("*") if path.is_file()]
    size = f"{sum(sizes) / 1e6:,.1f} MB in {len(sizes):,} files"
    for part in ours if clear else ():
        shutil.rmtree(part)
    print(f"Cleared {size} from {folder}" if clear else f"{folder}: {size}")
