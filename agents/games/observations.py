"""Of a `Dict` observation, one image is explained. Its other entries go along as context."""

from typing import Any

import numpy as np
from gymnasium import spaces

from agents.errors import AgentError
from agents.games.images import MAX_VALUES, MIN_SIDE, WRAP, channels_first, state_shape

Others = dict[str, np.ndarray]
"""Images are (C,H,W) uint8, other whole numbers int64, and the rest float32."""
NUMERIC = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def is_image(space: spaces.Space) -> bool:
    """Return whether an entry of a `Dict` is an image."""
    shape = space.shape or ()
    return space.dtype == np.uint8 and len(shape) >= 2 and min(state_shape(shape)[1:]) >= MIN_SIDE


def image_key(space: spaces.Dict, chosen: str, name: str) -> str:
    """Return the key of the image to explain, which is the `chosen` one or else the only one."""
    for key, entry in space.items():
        if isinstance(entry, spaces.Dict | spaces.Tuple):
            raise AgentError(
                f"{name} has a {type(entry).__name__} inside its observation, under {key!r}. Give "
                f"each of its entries a key at the top, {WRAP}."
            )
    images = [key for key, entry in space.items() if is_image(entry)]
    if not images:
        raise AgentError(
            f"{name} has no uint8 image with sides of at least {MIN_SIDE} among its observations "
            f"({', '.join(space.keys())}). Saliency maps need pixels, so add one, {WRAP}."
        )
    if chosen not in images and (chosen or len(images) > 1):
        problem = f"no image called {chosen!r}" if chosen else "several images"
        raise AgentError(
            f"{name} has {problem}. Choose the one to explain, from {', '.join(images)}, as in "
            f"--set collect.image={images[0]}."
        )
    key = chosen or images[0]
    values = sum(int(np.prod(entry.shape)) for entry in other_spaces(space, key).values())
    if values > MAX_VALUES:
        raise AgentError(
            f"{name} has {values:,} values besides its image, over the limit of {MAX_VALUES:,}. "
            f"Leave out those that the agent does not use with FilterObservation, {WRAP}."
        )
    return key


def other_spaces(space: spaces.Dict, image: str) -> dict[str, Any]:
    """Return the entries that go with the image. Text, such as MiniGrid's mission, is left out."""
    return {key: each for key, each in space.items() if key != image and isinstance(each, NUMERIC)}


def as_other(value: Any, space: spaces.Space, description: str) -> np.ndarray:
    """Check an entry against its space, and return a copy in the form of `Others`."""
    value = np.asarray(value)
    if value.shape != space.shape or not np.isfinite(value).all():
        raise AgentError(
            f"{description} has the shape {value.shape} or is not finite. Give finite values of "
            f"the shape {space.shape} that its `observation_space` declares."
        )
    if is_image(space):
        return np.array(channels_first(value), np.uint8, order="C")
    return value.astype(np.float32 if np.issubdtype(space.dtype, np.floating) else np.int64)
