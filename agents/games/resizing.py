"""Grey conversion and resizing that give the same bytes on every CPU.

The published agents were trained, and the shipped test sets recorded, with OpenCV on x86. Its ARM
builds round otherwise. So its x86 arithmetic is spelled out here, in integers or in single float32
operations, whose results IEEE 754 fixes. Their order matters: it decides which way a half rounds.
"""

import math
from functools import cache

import numpy as np

SIDE = 84
LUMA = np.array([9798, 19235, 3735], np.float32) / 2**15
"""The weights of red, green and blue are those of ITU-R BT.601, in 15 bits."""


def grey(screen: np.ndarray) -> np.ndarray:
    """Convert (…,3) uint8 RGB to (…) uint8 grey, as OpenCV's `COLOR_RGB2GRAY` does."""
    # Each partial sum fits float32's 24 bits, so the product is exact in any order.
    luma = screen.reshape(-1, 3).astype(np.float32) @ LUMA
    luma += 0.5
    return luma.astype(np.uint8).reshape(screen.shape[:-1])


def shrink_by_area(frame: np.ndarray) -> np.ndarray:
    """Shrink an (H,W) uint8 frame to (84,84), as OpenCV's `INTER_AREA` does."""
    narrow = _average_rows(np.ascontiguousarray(frame.T)).T
    return np.rint(_average_rows(np.ascontiguousarray(narrow))).astype(np.uint8)


def _average_rows(image: np.ndarray) -> np.ndarray:
    """Shrink an image to 84 rows, each the weighted mean of the rows that it covers."""
    rows, shares = _overlaps(len(image))
    terms = image[rows] * shares
    total = terms[0]
    for term in terms[1:]:
        total += term
    return total


@cache
def _overlaps(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (T,84) rows that each new row covers, and their (T,84,1) shares of it."""
    scale = size / SIDE
    starts = np.arange(SIDE) * scale
    rows = np.floor(starts) + np.arange(math.ceil(scale) + 1)[:, None]
    covered = np.minimum(rows + 1, starts + scale) - np.maximum(rows, starts)
    shares = np.where(covered > 1e-3, covered / scale, 0).astype(np.float32)
    used = shares.any(axis=1)
    return rows[used].astype(int).clip(max=size - 1), shares[used, :, None]


def shrink_bilinear(frame: np.ndarray) -> np.ndarray:
    """Shrink an (H,W) uint8 frame to (84,84), as OpenCV's `INTER_LINEAR` does."""
    rows, row_weights = _neighbours(frame.shape[0])
    columns, column_weights = _neighbours(frame.shape[1])
    left, right = frame.T[columns] * column_weights
    narrow = (left + right).T >> 4
    upper, lower = (narrow[rows] * row_weights) >> 16
    return ((upper + lower + 2) >> 2).astype(np.uint8)


@cache
def _neighbours(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the (2,84) rows around each new row's centre, and their (2,84,1) 11-bit weights."""
    centres = ((np.arange(SIDE) + 0.5) * (size / SIDE) - 0.5).astype(np.float32)
    first = np.floor(centres)
    past = centres - first
    weights = np.rint(np.stack([1 - past, past]) * 2**11).astype(np.int32)
    return np.stack([first, first + 1]).astype(int), weights[..., None]
