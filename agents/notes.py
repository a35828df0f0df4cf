"""What a run tells its user about a game and its agent."""

import re

from agents.games import Game
from agents.policies.names import Agent, is_ours


def preprocessing_note(game: Game, agent: Agent) -> str:
    """Return the sentences that follow the agent's score, or "" if there is nothing to check.

    An agent that sees other frames than in training may still beat a random player, so only its
    owner can tell.
    """
    sentences = []
    if not is_ours(agent):
        sentences.append(f"It sees {_preprocessing(game)}.")
        sentences.append(
            "Its score should match its training score; if not, give it its own preprocessing "
            "with --env file.py:function."
        )
    if game.kind == "atari" and re.search(r"-v[05]$", game.spelling, re.IGNORECASE):
        sentences.append(f"{game.spelling} only names the game, which runs without sticky actions.")
    return " ".join(sentences)


def replay_mismatch_cause(game: Game) -> str:
    """Say why an episode's seed and actions gave other states than were recorded, and the cure."""
    if game.kind == "user":
        return (
            "The game's code, a package or the CPU is not the one that recorded them (OpenCV "
            "resizes otherwise on ARM), or its frames depend on more than reset(seed=…) and the "
            "actions. Restore it, or collect new states under a new --name and --cache."
        )
    package = {"atari": "ale-py", "mario": "nes-py and gym-super-mario-bros", "toy": "NumPy"}
    return (
        f"Its frames are the same on every CPU, so either the stored test set was edited, or "
        f"another version of {package[game.kind]} recorded it. Restore the test set, or install "
        "the versions that its results name."
    )


def _preprocessing(game: Game) -> str:
    """Describe what an agent sees of the game, as the object of a sentence."""
    match game.kind:
        case "atari":
            fire = ", and FIRE pressed after each lost life" if game.waits_for_fire else ""
            return (
                "Stable-Baselines3's Atari preprocessing: 4 stacked 84×84 grey frames, 4 frames to "
                "an action, the minimal action set and no sticky actions, with whole games "
                f"scored{fire}"
            )
        case "mario":
            return "4 stacked 84×84 grey frames, with 4 frames to an action and SIMPLE_MOVEMENT"
    return "the game's own frames, channels first and divided by 255"
