"""The units that turn a trace back into states."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import imageio.v3 as imageio
import numpy as np

from agents import Game
from agents.play import from_trace, play
from agents.references import VERSION, background_images
from bench.digests import digest
from bench.engine.cache import Cache
from bench.engine.unit import Unit
from bench.errors import RunError
from bench.files import Arrays
from bench.testsets.trace import Episode, SplitName, Trace, decode


def sample_episode(
    game: Game, seed: int, actions: list[int], steps: list[int], screens: bool
) -> Arrays:
    """The `states` at `steps` of an episode, and their `screens` as PNG files if wanted."""
    wanted, states, pictures = set(steps), [], []
    for index, step in enumerate(play(game, from_trace(actions), seed, screens=screens)):
        if index in wanted:
            states.append(step.state)
            pictures.append(png(step.screen))
        if index == steps[-1]:
            break
    return {"states": np.stack(states), "screens": np.array(pictures)}


def png(screen: np.ndarray | None) -> bytes:
    return b"" if screen is None else imageio.imwrite("<bytes>", screen, extension=".png")


@dataclass(frozen=True)
class Replay(Unit):
    stage = "collect"
    game: Game
    episode: Episode

    def identity(self) -> Any:
        return self.episode.model_dump(exclude={"dropped", "labels"})

    def compute(self, cache: Cache) -> Arrays:
        episode = self.episode
        arrays = sample_episode(
            self.game, episode.seed, decode(episode.actions), episode.steps, episode.split == "test"
        )
        if digest(arrays["states"]) != episode.digest:
            raise RunError(
                f"Replaying {self.game.name} from seed {episode.seed} gave other states than were "
                "recorded. The game must depend only on reset(seed=…) and the actions; for a "
                "built-in game, install the emulator versions that pyproject.toml asks for."
            )
        return arrays


@dataclass(frozen=True)
class Split(Unit):
    """`states`, `actions`, `episodes` and `screens`, in the split's fixed order."""

    stage = "collect"
    game: Game
    trace: Trace
    name: SplitName

    @cached_property
    def needs(self) -> list[Replay]:
        return [Replay(self.game, episode) for episode in self.trace.episodes_of(self.name)]

    def identity(self) -> Any:
        return self.trace.digest, self.name

    def compute(self, cache: Cache) -> Arrays:
        replays = [cache.read(replay.key) for replay in self.needs]
        labels = [decode(replay.episode.labels) for replay in self.needs]
        order = self.trace.order(self.name)
        return {
            "states": np.stack([replays[episode]["states"][i] for episode, i in order]),
            "screens": np.array([replays[episode]["screens"][i] for episode, i in order]),
            "actions": np.array([labels[episode][i] for episode, i in order], np.int64),
            "episodes": np.array([episode for episode, _ in order], np.int64),
        }


@dataclass(frozen=True)
class Scenery(Unit):
    """What the references take from the training frames."""

    stage = "collect"
    train: Split

    @property
    def needs(self) -> list[Split]:
        return [self.train]

    def identity(self) -> Any:
        return self.train.key, VERSION, "background"

    def compute(self, cache: Cache) -> Arrays:
        return background_images(self.train.game, cache.read(self.train.key)["states"])
