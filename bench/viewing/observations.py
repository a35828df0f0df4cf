"""From what a game gives in a user's own loop to a state, its context and its reference."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from agents import Game, find_game
from agents.games.atari import SIDE, STACK
from agents.games.images import MIN_SIDE, channels_first, state_shape
from agents.references import Reference
from bench.datasets.dataset import shipped_background
from bench.datasets.trace import SHIPPED, read_trace
from bench.errors import InputError
from bench.files import from_npz


class Observation(NamedTuple):
    """This is an observation in the form that a run gives it."""

    state: np.ndarray
    """(C,H,W) uint8"""
    others: dict[str, np.ndarray] | None = None
    """The other entries of a `Dict`."""
    image: str = ""
    """The key of the state in such a `Dict`."""


def read_observation(given: Any, image: str = "") -> Observation:
    """Read an image or a dict in any layout that a run accepts, or a batch of one of those."""
    if not isinstance(given, Mapping):
        return Observation(as_state(given, "observation"))
    entries = {key: _as_array(value) for key, value in given.items()}
    entries = {key: value for key, value in entries.items() if value.dtype.kind in "biuf"}
    images = [key for key, value in entries.items() if _is_image(value)]
    if image not in images and (image or len(images) != 1):
        raise InputError(
            f"The observation has {len(images)} images ({', '.join(images)}). Choose the one to "
            'explain with options={"collect.image": KEY}.'
        )
    image = image or images[0]
    is_batch = all(value.shape[:1] == (1,) for value in entries.values())
    others = {}
    for key, value in entries.items():
        if key in images:
            others[key] = as_state(value, f"observation's {key!r}")
        elif not np.isfinite(value).all():
            raise InputError(f"The observation's {key!r} is not finite. Give what the game gave.")
        else:
            value = value[0] if is_batch and entries[image].ndim > 3 else value
            others[key] = value.astype(np.float32 if value.dtype.kind == "f" else np.int64)
    return Observation(others.pop(image), others, image)


def as_state(given: Any, what: str) -> np.ndarray:
    """Return an image as (C,H,W) uint8. Floats must be from 0 to 1, or whole grey levels."""
    pixels = _as_array(given)
    if not _is_image(pixels):
        raise InputError(
            f"The {what} has the shape {pixels.shape}, and is no image. Give one as the game gave "
            "it, and not the (observation, info) of `reset`."
        )
    if pixels.dtype != np.uint8:
        low, high = pixels.min(), pixels.max()
        is_whole = bool((pixels == np.round(pixels)).all())
        if pixels.dtype.kind == "f" and low >= 0 and high <= 1:
            pixels = np.round(255 * pixels.astype(float))
        elif not (low >= 0 and high <= 255 and is_whole):
            raise InputError(
                f"The {what} runs from {low:g} to {high:g}, which no image does. Give it as the "
                "game gave it, before any normalising: whole numbers to 255, or floats from 0 to 1."
            )
    return np.array(channels_first(pixels), np.uint8, order="C")


def reference_for(seen: Observation, env: str | None, given: Any) -> Reference:
    """Return the reference that was `given`, or else the one that ships for the game."""
    if given is None and env is None:
        raise InputError(
            "Say what a hidden pixel shows. Name the game, as in env='seaquest', or give "
            "reference=, which takes an image or some observations whose median is taken."
        )
    if given is None:
        return _shipped_reference(find_game(str(env)), seen.state.shape)
    image = _reference_image(given, seen)
    return Reference("median", find_game("toy"), image, image)


def _reference_image(given: Any, seen: Observation) -> np.ndarray:
    shape = seen.state.shape
    if not isinstance(given, list | tuple | Mapping):
        given = _as_array(given)
        if given.shape in ((), shape[1:]):  # One grey, or one grey frame, serves for every channel.
            given = np.broadcast_to(given, shape)
    if isinstance(given, Mapping) or state_shape(getattr(given, "shape", (0, 0))) == shape:
        given = [given]
    if len(given) == 0:
        raise InputError("reference= takes an image or some observations. Give at least one.")
    images = [each[seen.image] if isinstance(each, Mapping) else each for each in given]
    states = [as_state(image, "reference") for image in images]
    if {state.shape for state in states} != {shape}:
        raise InputError(
            f"The reference has the shape {states[0].shape}, but the observation {shape}. Give "
            "observations of the same game."
        )
    if len(states) == 1:
        return states[0]
    middle = len(states) // 2  # Sorting bytes is many times quicker than np.median.
    in_order = np.sort(np.stack(states, axis=-1), kind="stable")
    return in_order[..., [middle, ~middle]].mean(-1).round().astype(np.uint8)


def has_shipped_reference(game: Game) -> bool:
    """Only a game whose background is its median frame needs an image."""
    return game.background != "median" or (SHIPPED / f"{game.name}-full.json").exists()


@cache
def _shipped_reference(game: Game, shape: tuple[int, ...]) -> Reference:
    if not has_shipped_reference(game):
        raise InputError(
            f"No reference ships for {game.name}. Give reference=, which takes an image or some "
            "observations whose median is taken."
        )
    if game.kind != "toy" and shape != (STACK, SIDE, SIDE):
        raise InputError(
            f"A state of {game.name} is {STACK} grey frames of {SIDE}×{SIDE}, but the observation "
            f"is {shape}. Give one observation and not a batch, or reference= in place of env=."
        )
    images = dict.fromkeys(("median", "background"), np.zeros(shape, np.uint8))
    if game.background == "median":
        trace = read_trace(SHIPPED / f"{game.name}-full.json")
        images = from_npz(shipped_background(trace).read_bytes())
    return Reference("background", game, images["median"], images["background"])


def _as_array(given: Any) -> np.ndarray:
    if torch.is_tensor(given):
        return given.detach().cpu().numpy()
    try:
        return np.asarray(given)
    except ValueError:  # Its parts are unlike.
        return np.empty(len(given), object)


def _is_image(values: np.ndarray) -> bool:
    is_numeric = values.dtype.kind in "biuf"
    return is_numeric and values.ndim >= 2 and min(state_shape(values.shape)[1:]) >= MIN_SIDE
