"""An agent's states as jobs see them, and the jobs that make them from a trace."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import imageio.v3 as imageio
import numpy as np
from torch import nn

from agents import Game
from agents.contexts import Context, bind
from agents.notes import replay_mismatch_cause
from agents.play import replay_steps
from agents.references import Reference, background_images
from bench.datasets.agent import AgentSpec
from bench.datasets.recall import SplitContexts, as_plain_arrays, unpacked
from bench.datasets.trace import SHIPPED, SPLITS, Episode, SplitName, Trace, decode
from bench.errors import RunError
from bench.files import Arrays, from_npz
from bench.identity import content_digest, digest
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
        return self.episode.length

    def identity(self) -> Any:
        episode = self.episode.model_dump(exclude={"dropped", "labels"})
        return self.game.identity, self.game.fingerprint, episode, self.with_screens

    def compute(self, cache: Cache) -> Arrays:
        episode = self.episode
        actions = episode.played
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
    """A split's `states`, `actions`, `episodes`, `steps`, `rewards` and `screens`, in its order."""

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
        labels = [decode(replay.episode.labels) for replay in self.needs]
        steps = [replay.episode.steps for replay in self.needs]
        order = self.trace.order(self.name)
        episodes, indices = np.array(order).T
        replays: list[Arrays] = []
        for number, replay in enumerate(self.needs):  # Only one episode's states are held twice.
            replays.append(cache.read(replay))
            own = replays[-1].pop("states")
            if number == 0:
                states = np.empty((len(order), *own.shape[1:]), own.dtype)
            states[episodes == number] = own[indices[episodes == number]]
        return {
            "states": states,
            "screens": np.array([replays[episode]["screens"][i] for episode, i in order]),
            "actions": np.array([labels[episode][i] for episode, i in order], np.int64),
            "episodes": np.array([episode for episode, _ in order], np.int64),
            "steps": np.array([steps[episode][i] for episode, i in order], np.int64),
            "rewards": np.array([replays[episode]["rewards"][i] for episode, i in order]),
        }


def shipped_background(trace: Trace) -> Path:
    """Return where the package has a test set's background, if it has it."""
    return SHIPPED / "backgrounds" / f"{trace.digest[:16]}.npz"


@dataclass(frozen=True)
class Background(Job):
    """The images that the references take from the training frames."""

    stage = "collect"
    train: Split

    @property
    def shipped_file(self) -> Path:
        """The package has this for the published test sets, which spares replaying the frames."""
        return shipped_background(self.train.trace)

    @property
    def needs(self) -> list[Split]:
        return [] if self.shipped_file.exists() else [self.train]

    def identity(self) -> Any:
        return content_digest(self.shipped_file) if self.shipped_file.exists() else None

    def compute(self, cache: Cache) -> Arrays:
        if self.shipped_file.exists():
            return from_npz(self.shipped_file.read_bytes())
        return background_images(self.train.game, cache.read(self.train)["states"])


@dataclass(frozen=True)
class Dataset:
    """An agent, its three splits, the one that is scored, and the explainers' reference."""

    agent: AgentSpec
    trace: Trace
    reference_name: str
    split: SplitName = "test"

    @cached_property
    def train(self) -> Split:
        return Split(self.agent.game, self.trace, "train", with_screens=self.split == "train")

    @cached_property
    def valid(self) -> Split:
        return Split(self.agent.game, self.trace, "valid", with_screens=self.split == "valid")

    @cached_property
    def scored(self) -> Split:
        return Split(self.agent.game, self.trace, self.split, with_screens=True)

    @cached_property
    def background(self) -> Background:
        return Background(Split(self.agent.game, self.trace, "train"))

    @cached_property
    def recalls(self) -> dict[SplitName, list[Job]]:
        """What `contexts` reads for each split. That is nothing, for most agents."""
        if not self.agent.needs_context:
            return {name: [] for name in SPLITS}
        return {name: [SplitContexts(self.agent, self.trace, name)] for name in SPLITS}

    @property
    def jobs(self) -> list[Job]:
        """What `states`, `reference` and `policy` read."""
        return [self.scored, self.background, *self.recalls[self.split]]

    def policy(self, cache: Cache, number: int, device: str = "cpu") -> nn.Module:
        """Return the agent as it is in one scored state: a function from frames to (B,K) logits.

        It shares this process's one copy of the weights, so plugins are given a deep copy.
        """
        return self.bound_to(*self.contexts(cache)[number : number + 1], device=device)

    def bound_to(self, *contexts: Context, device: str = "cpu") -> nn.Module:
        """Return the same function in any contexts, such as those of a state that is not scored."""
        return self.trace.head(bind(self.agent.policy(device), *contexts)).to(device)

    def contexts(self, cache: Cache, split: SplitName | None = None) -> list[Context]:
        """Return the context of each state of a split, or none if the agent needs none."""
        if not self.agent.needs_context:
            return []
        if split in (None, self.split):
            return _shared_contexts(cache, self.recalls[self.split][0].key)
        return unpacked(cache.read(self.recalls[split][0]))

    def sharing_a_policy(self, numbers: range) -> list[range]:
        """Divide some scored states into runs, within each of which `policy` is the same."""
        if not self.agent.needs_context:
            return [numbers]
        return [range(number, number + 1) for number in numbers]

    def states(self, cache: Cache) -> Arrays:
        """Return the arrays of the whole scored split, which are read-only."""
        return _shared(cache, self.scored.key)

    def reference(self, cache: Cache, name: str | None = None) -> Reference:
        """Return a new copy of the dataset's reference, or of the one called `name`."""
        images = _shared(cache, self.background.key)
        median = images["median"].copy()
        background = images["background"].copy()
        return Reference(name or self.reference_name, self.agent.game, median, background)

    def exported(self, cache: Cache, count: int) -> Arrays:
        """Return what `export` writes: the first `count` states, as a run scores them."""
        split = self.states(cache)
        arrays = {name: split[name][:count] for name in ("states", "actions", "episodes")}
        arrays["references"] = self.reference(cache).of_pixels(arrays["states"])
        arrays["digest"] = np.array(digest(*arrays.values()))
        # The digest leaves out the memory, which another CPU rounds otherwise.
        if contexts := self.contexts(cache)[:count]:
            arrays |= as_plain_arrays(contexts)
        if typical := self.trace.typical_actions:
            arrays["typical_actions"] = np.array(typical.centres)
            arrays["action_widths"] = np.array(typical.half_ranges) * typical.sigma
        if combinations := self.trace.combinations:
            arrays["combinations"] = np.array(combinations.actions)
        if self.trace.temperature != 1:
            arrays["temperature"] = np.array(self.trace.temperature)
        return arrays


@dataclass(frozen=True)
class DataJob(Job):
    """A job that asks the agent about a dataset's scored states, for all rows alike."""

    stage = "score"
    data: Dataset

    @property
    def needs(self) -> list[Job]:
        return self.data.jobs


@lru_cache(maxsize=2)
def _shared_contexts(cache: Cache, address: str) -> list[Context]:
    return unpacked(cache.read(address))


@lru_cache(maxsize=2)
def _shared(cache: Cache, address: str) -> Arrays:
    arrays = cache.read(address)
    for array in arrays.values():
        array.flags.writeable = False
    return arrays
