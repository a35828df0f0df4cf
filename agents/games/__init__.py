"""The games. Emulators are imported only when an environment is built."""

from agents.games.game import STUDY, Game, find_game

__all__ = ["STUDY", "Game", "find_game"]
