"""The layouts and sizes that a game's image may have."""

import math

import numpy as np
from gymnasium import spaces

MIN_SIDE = 5
MAX_SIDE = 512
MAX_CHANNELS = 16
MAX_VALUES = 1_000_000
PLAIN_SIDE = 8
"""An axis that is shorter than this may well hold the channels."""
WRAP = "in a function for --env file.py:function"


def channels_first(frame: np.ndarray) -> np.ndarray:
    """Turn an (H,W), (C,H,W) or (H,W,C) frame, or a stack of the last two kinds, into (C,H,W).

    A stack's channels come oldest frame first, as in Stable-Baselines3's `VecFrameStack`.
    """
    if _has_channels_last(frame.shape):
        frame = np.moveaxis(frame, -1, -3)
    return frame.reshape(-1, *frame.shape[-2:])


def state_shape(declared: tuple[int, ...]) -> tuple[int, ...]:
    """Return the shape that `channels_first` gives."""
    if _has_channels_last(declared):
        return math.prod(declared[:-3]) * declared[-1], *declared[-3:-1]
    return math.prod(declared[:-2]), *declared[-2:]


def _has_channels_last(shape: tuple[int, ...]) -> bool:
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    if first <= MAX_CHANNELS and min(middle, last) >= PLAIN_SIDE:
        return False
    could_be_either = all(MIN_SIDE <= size <= MAX_CHANNELS for size in (first, middle, last))
    if could_be_either and middle in (first, last):  # The frame is then taken to be square.
        return middle != last
    return first > last


def image_problem(space: spaces.Space) -> str | None:
    """Say what is wrong with the space of an image, if anything, as the object of "it has"."""
    declared = space.shape or ()
    if len(declared) < 2:
        kind = "vector" if declared else type(space).__name__
        return (
            f"{kind} observations. Saliency maps need "
            f"pixels, so wrap it to give one uint8 image, {WRAP}"
        )
    shape = state_shape(declared)
    if len(declared) > 4 or shape[0] > MAX_CHANNELS or min(shape[1:]) < MIN_SIDE:
        return (
            f"observations of shape {declared}. Wrap it to give an image or a stack of them, with "
            f"at most {MAX_CHANNELS} channels in all and sides of at least {MIN_SIDE}, {WRAP}"
        )
    if max(shape[1:]) > MAX_SIDE or math.prod(shape) > MAX_VALUES:
        return (
            f"observations of shape {declared}, over the limit of {MAX_SIDE} pixels a side and "
            f"{MAX_VALUES:,} values. Shrink them with ResizeObservation, {WRAP}. If the agent "
            "needs its own size, let its module enlarge them again with F.interpolate"
        )
    if space.dtype != np.uint8:
        return (
            f"{space.dtype} observations. Give uint8, without any wrapper that scales or "
            "normalises them; the benchmark divides by 255 itself"
        )
    return None
