"""The games. Emulators are imported only when an environment is built."""

from agents.games.game import Game
from agents.games.lookup import STUDY, find_game

__all__ = ["STUDY", "Game", "find_game"]
