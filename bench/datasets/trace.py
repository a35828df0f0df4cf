"""A test set as it is stored. Replaying it gives the same bytes on any machine."""

import base64
import json
import string
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from agents.choices import Choice
from bench.errors import InputError
from bench.identity import digest
from bench.settings import UNSTATED, Collect

SHIPPED = Path(__file__).with_name("traces")
ALPHABET = string.digits + string.ascii_letters + "-_"
SplitName = Literal["train", "valid", "test"]
SPLITS: tuple[SplitName, ...] = get_args(SplitName)
MAX_FILE_BYTES = 64 * 2**20


def encode(actions: Iterable[int]) -> str:
    return "".join(ALPHABET[action] for action in actions)


def decode(actions: str) -> list[int]:
    return [ALPHABET.index(letter) for letter in actions]


def encode_played(actions: Sequence[Any]) -> dict[str, Any]:
    """Return the fields of an `Episode` that hold these actions exactly."""
    if not np.ndim(actions[0]):
        return {"actions": encode(actions)}
    values = np.array(actions, "<f4")
    return {"actions": base64.b64encode(values.tobytes()).decode(), "dimensions": values.shape[1]}


def spread(length: int, count: int) -> list[int]:
    """Return `count` of an episode's steps, which are the middles of equal parts."""
    return [(2 * part + 1) * length // (2 * count) for part in range(count)]


class Episode(BaseModel):
    """One game, as its seed and actions."""

    model_config = ConfigDict(frozen=True)

    split: SplitName
    seed: int
    actions: str
    """The actions played: one character each, or if vectors, base64 of little-endian float32."""
    dimensions: int = Field(default=0, ge=0, exclude_if=lambda count: count == 0)
    """How many values a continuous or compound action has."""
    labels: str
    """The greedy action on each of the states that are spread through the episode."""
    digest: str
    """The digest of those states."""
    score: float
    dropped: list[int] = []
    """Which of them are left out, because they occur elsewhere too."""
    forgot: list[int] = Field(default=[], exclude_if=lambda steps: not steps)
    """The steps before which the agent's memory was cleared, after a lost life."""

    @property
    def played(self) -> Any:
        """The actions played: a list of numbers, or a (steps,D) array of vectors."""
        if not self.dimensions:
            return decode(self.actions)
        values = np.frombuffer(base64.b64decode(self.actions, validate=True), "<f4")
        return values.reshape(-1, self.dimensions)

    @property
    def length(self) -> int:
        return len(self.played if self.dimensions else self.actions)

    @property
    def steps(self) -> list[int]:
        return spread(self.length, len(self.labels))

    @property
    def kept(self) -> list[int]:
        """The states that are used, shuffled so that the first few are not all from its start."""
        order = np.random.RandomState(self.seed).permutation(len(self.labels)).tolist()
        return [index for index in order if index not in self.dropped]


class Trace(Choice):
    """A test set: the episodes of all three splits, labelled by the choice that is explained."""

    model_config = ConfigDict(frozen=False)

    format: Literal[1, 2, 3, 4] = 1
    """It is the lowest that can hold the test set. Format 4 added labels by the value."""
    game: str
    agent: str
    """The digest of the agent that played."""
    collect: Collect
    action_names: list[str] = Field(default=[])
    random_scores: list[float] = Field(default=[])
    """The scores of a random player, under the same caps on an episode."""
    episodes: list[Episode] = Field(default=[])

    @field_validator("collect", mode="before")
    @classmethod
    def _with_unstated_settings(cls, stored: Any) -> Any:
        return UNSTATED | stored if isinstance(stored, dict) else stored

    @cached_property
    def digest(self) -> str:
        episodes = [(e.split, e.digest, e.labels, e.kept) for e in self.episodes]
        parts: list[Any] = [self.game, self.agent, self.collect.model_dump(), episodes]
        parts += self.model_dump(include=set(Choice.model_fields)).values()
        if any(episode.forgot for episode in self.episodes):
            parts.append([episode.forgot for episode in self.episodes])
        return digest(*parts)

    @property
    def lowest_format(self) -> int:
        """Format 2 added continuous actions, and format 3 all else that a plain policy lacks."""
        has_new_settings = self.collect != self.collect.with_only("typical_actions")
        forgets = any(episode.forgot for episode in self.episodes)
        if (
            has_new_settings
            or self.collect.typical_actions == "auto"
            or self.combinations
            or forgets
        ):
            return 3
        return 2 if self.typical_actions else 1

    def renamed(self, game: str, agent: str) -> "Trace":
        """Return the same episodes under other digests."""
        return Trace.model_validate(dict(self) | {"game": game, "agent": agent})

    def episodes_of(self, split: SplitName) -> list[Episode]:
        return [episode for episode in self.episodes if episode.split == split]

    def order(self, split: SplitName) -> list[tuple[int, int]]:
        """Return the split's states as (episode, index within it), rotating through episodes."""
        columns = []
        for number, episode in enumerate(self.episodes_of(split)):
            columns.append([(number, index) for index in episode.kept])
        rotation = [place for place in chain(*zip_longest(*columns)) if place is not None]
        return rotation[: getattr(self.collect, split)]

    @property
    def score(self) -> float:
        return float(np.mean([episode.score for episode in self.episodes]))

    def beats_random(self) -> bool:
        """Tell whether the agent's mean score is two standard errors above the random player's."""
        both = [episode.score for episode in self.episodes], self.random_scores
        error = np.sqrt(sum(np.var(scores, ddof=1) / len(scores) for scores in both))
        return bool(self.score > np.mean(self.random_scores) + 2 * error)

    @property
    def is_whole(self) -> bool:
        """Whether every split has its states, and every action is one of the game's."""
        letters = set("".join(episode.labels for episode in self.episodes))
        dimensions = 0
        choices = len(self.action_names)
        if self.value:  # Its names are not those of the actions that were played.
            choices, dimensions = 2, self.episodes[0].dimensions if self.episodes else 0
        elif typical := self.typical_actions:
            choices, dimensions = len(typical.centres), len(typical.half_ranges)
        elif combinations := self.combinations:
            choices, dimensions = len(combinations.actions), len(combinations.sizes)
        else:
            letters |= set("".join(episode.actions for episode in self.episodes))
        return (
            choices == len(self.action_names)
            and all(len(self.order(split)) == getattr(self.collect, split) for split in SPLITS)
            and all(episode.dimensions == dimensions for episode in self.episodes)
            and all(0 < len(e.labels) <= e.length for e in self.episodes)
            and letters <= set(ALPHABET[: len(self.action_names)])
            and len(self.random_scores) > 1
        )

    def to_json(self) -> str:
        return self.model_dump_json(indent=1) + "\n"


def read_trace(path: Path) -> Trace:
    cure = "Restore it, or move it away."
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over the 64 MB that a test set can take. {cure}")
    try:
        trace = Trace.model_validate(json.loads(path.read_bytes()))
        is_whole = trace.is_whole
    except ValueError as error:
        raise InputError(f"{path} is damaged, or is from a newer release. {cure}") from error
    if not is_whole:
        raise InputError(f"{path} lacks some of its episodes, or they are damaged. {cure}")
    return trace
