"""The jobs that turn a trace back into states."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import imageio.v3 as imageio
import numpy as np

from agents import Game
from agents.notes import replay_mismatch_cause
from agents.play import replay_steps
from agents.references import background_images
from bench.datasets.trace import Episode, SplitName, Trace, decode
from bench.errors import RunError
from bench.files import Arrays
from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.job import Job


def to_png(screen: np.ndarray | None) -> bytes:
    return b"" if screen is None else imageio.imwrite("<bytes>", screen, extension=".png")


def from_png(file: bytes) -> np.ndarray:
    return imageio.imread(bytes(file), extension=".png")


@dataclass(frozen=True)
class Replay(Job):
    """Gives one episode's `states`, the `rewards` that followed them, and their `screens`.

    The screens are PNG files, which are empty unless they are wanted.
    """

    stage = "collect"
    game: Game
    episode: Episode
    with_screens: bool = False

    @property
    def size(self) -> int:
        return len(self.episode.actions)

    def identity(self) -> Any:
        episode = self.episode.model_dump(exclude={"dropped", "labels"})
        return self.game.identity, episode, self.with_screens

    def compute(self, cache: Cache) -> Arrays:
        episode = self.episode
        actions = decode(episode.actions)
        steps = replay_steps(self.game, episode.seed, actions, episode.steps, self.with_screens)
        states, screens, rewards = [], [], []
        for step in steps:
            states.append(step.state)
            screens.append(to_png(step.screen))
            rewards.append(step.reward)
        if digest(np.array(states)) != episode.digest:
            raise RunError(
                f"Replaying {self.game.name} from seed {episode.seed} gave other states than were "
                f"recorded. {replay_mismatch_cause(self.game)}"
            )
        return {
            "states": np.stack(states),
            "screens": np.array(screens),
            "rewards": np.array(rewards),
        }


@dataclass(frozen=True)
class Split(Job):
    """`states`, `actions`, `episodes` and `screens`, in the split's fixed order."""

    stage = "collect"
    game: Game
    trace: Trace
    name: SplitName
    with_screens: bool = False

    @cached_property
    def needs(self) -> list[Replay]:
        episodes = self.trace.episodes_of(self.name)
        return [Replay(self.game, episode, self.with_screens) for episode in episodes]

    def identity(self) -> Any:
        return self.trace.digest, self.name

    def compute(self, cache: Cache) -> Arrays:
        replays = [cache.read(replay) for replay in self.needs]
        labels = [decode(replay.episode.labels) for replay in self.needs]
        order = self.trace.order(self.name)
        return {
            "states": np.stack([replays[episode]["states"][i] for episode, i in order]),
            "screens": np.array([replays[episode]["screens"][i] for episode, i in order]),
            "actions": np.array([labels[episode][i] for episode, i in order], np.int64),
            "episodes": np.array([episode for episode, _ in order], np.int64),
        }


@dataclass(frozen=True)
class Background(Job):
    """The images that the references take from the training frames."""

    stage = "collect"
    train: Split

    @property
    def needs(self) -> list[Split]:
        return [self.train]

    def identity(self) -> Any:
        return None

    def compute(self, cache: Cache) -> Arrays:
        return background_images(self.train.game, cache.read(self.train)["states"])
