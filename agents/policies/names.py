"""The ways to name an agent. Nothing here imports torch."""

from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from agents.games import Game

if TYPE_CHECKING:
    from torch import nn

Agent: TypeAlias = "str | Path | nn.Module | None"
DEFAULT = "bundled"
OURS = (DEFAULT, "strong", "hub")


def is_ours(agent: Agent) -> bool:
    """Return whether the benchmark supplies the agent, and so knows its preprocessing."""
    return agent in (None, "", *OURS)


def is_path(agent: Agent) -> bool:
    """Return whether `agent` is a file or `file.py:function`, which depend on the folder."""
    if is_ours(agent) or not isinstance(agent, str | Path):
        return False
    return not str(agent).startswith("hf:")


def describe_agent(game: Game, agent: Agent) -> str:
    """Return the agent's name for reports, without any folder."""
    if not isinstance(agent, str | Path | None):
        return type(agent).__name__
    if is_path(agent):
        return Path(str(agent)).name
    name = str(agent or DEFAULT)
    return "study" if game.kind == "mario" and name in (DEFAULT, "hub") else name
