"""These functions check an explainer's output, and turn it into a map."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from explainers.errors import ContractError

FRAME = 84
"""Lengths in pixels are given for a frame whose shorter side is this long."""


def frame_scale(frame: Sequence[int]) -> float:
    """Return how many times longer a length is in an (H,W) frame than in one of 84×84."""
    return min(frame) / FRAME


def scaled(pixels: float, frame: Sequence[int]) -> int:
    """Return a length that is given for 84×84 in whole pixels of an (H,W) frame, and at least 1."""
    return max(1, round(pixels * frame_scale(frame)))


def scaled_blur(sigma: float, frame: Sequence[int]) -> float:
    """Return the same for a blur's σ. It never shrinks below a pixel, or it would blur nothing."""
    return max(sigma * frame_scale(frame), min(sigma, 1))


def channels_per_frame(channels: int, source: object = None) -> int:
    """Return how many of a state's channels make one frame.

    `source` is the game, or a reference of it, which may say so in `channels_per_frame`. If it does
    not, any multiple of three is taken for colour frames, and any other number for grey ones.
    """
    return getattr(source, "channels_per_frame", 0) or (3 if channels % 3 == 0 else 1)


def frame_count(channels: int, source: object = None) -> int:
    """Return the number of frames F in a state with so many channels."""
    return channels // channels_per_frame(channels, source)


def as_map(output: Any, state_shape: tuple[int, ...], outputs_mask: bool) -> np.ndarray:
    """Check the output for a (C,H,W) state, and return it as a new (H,W) float64 array."""
    values = _checked(output, state_shape, outputs_mask)
    return values.reshape(-1, *state_shape[1:]).mean(0, dtype=np.float64)


def as_frame_maps(
    output: Any, state_shape: tuple[int, ...], outputs_mask: bool, source: object = None
) -> np.ndarray | None:
    """Check the output for a (C,H,W) state, and return it as a new (F,H,W) float64 array.

    A colour frame's channels are summed. Return None if the output is one map for all channels.
    """
    values = _checked(output, state_shape, outputs_mask)
    if values.shape != tuple(state_shape):
        return None
    channels, height, width = state_shape
    frames = frame_count(channels, source)
    return values.reshape(frames, -1, height, width).sum(1, dtype=np.float64)


def _checked(output: Any, state_shape: tuple[int, ...], outputs_mask: bool) -> np.ndarray:
    """Return an explainer's output as an array, or raise an error that says how to mend it."""
    if torch.is_tensor(output):
        output = output.detach().cpu().double().numpy()
    values = np.asarray(output)
    if values.dtype.kind not in "biuf":
        raise ContractError(
            f"The map is {type(output).__name__}. Return a tensor or an array of real numbers."
        )
    frame = tuple(state_shape[1:])
    if values.shape not in (frame, (1, *frame), tuple(state_shape)):
        raise ContractError(
            f"The map has the shape {values.shape}. Return {frame} or {tuple(state_shape)}."
        )
    if not np.isfinite(values).all():
        raise ContractError(
            "The map holds NaN or infinite values. Look for a division by a range of zero."
        )
    if outputs_mask and (values.min() < 0 or values.max() > 1):
        raise ContractError(
            f"The map runs from {values.min():.3g} to {values.max():.3g}, but outputs_mask is "
            "set. Keep it in [0,1], or set outputs_mask = False."
        )
    return values
