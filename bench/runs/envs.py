"""From `--env` and `--agent` to the pairs of a game and an agent that a run covers."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agents import Game, find_game
from agents.games import STUDY
from agents.policies.names import Agent, is_path
from bench.errors import InputError
from bench.settings import as_list

LABEL = r"\w[\w.+-]{0,39}"


@dataclass(frozen=True)
class Env:
    game: Game
    agent: Agent
    agent_label: str = ""
    """Empty for a run's only agent, unless it was given one."""

    @property
    def name(self) -> str:
        return f"{self.game.name}@{self.agent_label}" if self.agent_label else self.game.name

    @property
    def title(self) -> str:
        return f"{self.game.title} ({self.agent_label})" if self.agent_label else self.game.title


def find_envs(games: Any, agents: Any) -> list[Env]:
    labelled = _labelled_agents(agents)
    return [Env(game, agent, label) for game in _games(games) for label, agent in labelled]


def _games(given: Any) -> list[Game]:
    specs = [str(spec) for spec in as_list(given)]
    if not specs:
        raise InputError("--env is empty. Name a game, or `all`.")
    games: dict[str, Game] = {}
    for spec in specs:
        for game in map(find_game, STUDY if spec.lower() == "all" else [spec]):
            if games.setdefault(game.name, game) != game:
                raise InputError(f"Two games would be called {game.name!r}. Rename one's function.")
    return list(games.values())


def _labelled_agents(given: Any) -> list[tuple[str, Agent]]:
    if isinstance(given, Mapping):
        pairs: list[tuple[str, Agent]] = [(str(label), agent) for label, agent in given.items()]
    else:
        pairs = [_parse(item) for item in ([given] if _is_file(given) else as_list(given))]
    if len(pairs) <= 1 and not (pairs and pairs[0][0]):
        return pairs or [("", None)]
    pairs = [(label or _default_label(agent), agent) for label, agent in pairs]
    labels = [label.casefold() for label, _ in pairs]
    for label, _ in pairs:
        if not re.fullmatch(LABEL, label):
            raise InputError(
                f"{label!r} cannot name an agent. Use up to 40 letters, digits, dots and hyphens, "
                "as in mine=agent.zip."
            )
        if labels.count(label.casefold()) > 1:
            raise InputError(f"Two agents would be called {label!r}. Name one, as in other=AGENT.")
    return pairs


def _parse(item: Any) -> tuple[str, Agent]:
    if isinstance(item, str) and "=" in item and not _is_file(item):
        label, _, agent = item.partition("=")
        if not re.search(r"[/\\]", label):
            return label.strip(), agent.strip()
    return "", item


def _is_file(spec: Any) -> bool:
    """Folders of runs often have commas and equals signs in their names."""
    if not isinstance(spec, str):
        return False
    names = spec, f"{spec}.zip", f"{spec.rpartition('.py:')[0]}.py"
    with suppress(OSError, RuntimeError):  # It cannot be a path.
        return any(Path(name).expanduser().is_file() for name in names)
    return False


def _default_label(agent: Agent) -> str:
    if not isinstance(agent, str | Path | None):
        return type(agent).__name__.lower()
    name = str(agent or "bundled")
    if ".py:" in name:
        name = name.rpartition(":")[2]
    name = Path(name).stem if is_path(name) else name.partition("@")[0].rpartition("/")[2]
    return re.sub(r"[^\w.+-]+", "-", name).strip(".+-")[:40]
