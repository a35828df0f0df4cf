"""From `--env` and `--agent` to the envs of a run. An env is one agent on one game."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agents import Game, find_game
from agents.games import STUDY
from agents.policies.names import Agent, is_path
from agents.userfiles import UserFunction
from bench.errors import InputError
from bench.jobs import origin
from bench.lists import as_list, comma_list

LABEL = r"\w[\w.+-]{0,39}"


@dataclass(frozen=True)
class Env:
    """One agent on one game."""

    game: Game
    agent: Agent
    agent_label: str = ""
    """It is empty for a run's only agent, unless that was given a label."""

    @property
    def name(self) -> str:
        return f"{self.game.name}@{self.agent_label}" if self.agent_label else self.game.name

    @property
    def title(self) -> str:
        return f"{self.game.title} ({self.agent_label})" if self.agent_label else self.game.title


def find_envs(games: Any, agents: Any, image: str = "") -> list[Env]:
    """Return an env for each pair of a game and an agent. `image` is that of `collect`."""
    labelled = _labelled_agents(agents)
    envs = []
    for game in _games(games):
        envs += [Env(game.showing(image), agent, label) for label, agent in labelled]
    return envs


def split_agents(text: str) -> list[str]:
    """Split one `--agent` at its commas, unless it names a file that has commas in its path."""
    return [text] if _is_file(text) else comma_list(text)


def _games(given: Any) -> list[Game]:
    specs: list[str] = []
    for spec in map(str, as_list(given)):
        specs += STUDY if spec.lower() == "all" else [spec]
    if not specs:
        raise InputError("--env is empty. Name a game, or `all`.")
    games: dict[str, Game] = {}
    for game in map(find_game, specs):
        if game.function and not isinstance(game.function, UserFunction):
            origin.is_untouched = False  # Finding a Gymnasium id has imported its package.
        if games.setdefault(game.name, game) != game:
            raise InputError(f"Two games would be called {game.name!r}. Rename one's function.")
    return list(games.values())


def _labelled_agents(given: Any) -> list[tuple[str, Agent]]:
    pairs: list[tuple[str, Agent]]
    if isinstance(given, Mapping):
        pairs = [(str(label), agent) for label, agent in given.items()]
    else:
        items = split_agents(given) if isinstance(given, str) else as_list(given)
        pairs = [_parse(item) for item in items]
    if not pairs:
        return [("", None)]
    if len(pairs) == 1 and not pairs[0][0]:
        return pairs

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


def _is_file(spec: str) -> bool:
    """Tell whether all of `spec` is one file. Runs' folders often have commas and equals signs."""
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
