"""What is explained: games, and the policies that play them."""

import sys
from typing import TYPE_CHECKING, Any

from agents.errors import AgentError
from agents.games import Game, find_game

if TYPE_CHECKING:
    from agents.policies.loading import load_agent

__all__ = ["AgentError", "Game", "find_game", "load_agent"]

# The Mario extra installs the old `gym`, which Stable-Baselines3 then imports too. On import it
# prints an "unmaintained" notice, unless the module that holds the notice is unavailable.
sys.modules.setdefault("gym_notices.notices", None)  # type: ignore[arg-type]


def __getattr__(name: str) -> Any:
    """Import torch only when an agent is wanted."""
    if name == "load_agent":
        from agents.policies.loading import load_agent

        return load_agent
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
