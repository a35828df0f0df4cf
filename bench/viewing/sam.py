"""Segment Anything finds a frame's objects, with the settings of the paper's appendix E."""

import math
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Annotated

import numpy as np
from PIL import Image
from pydantic import Field
from scipy.ndimage import binary_dilation

from bench.errors import InputError, RunError
from bench.jobs.progress import plain_console
from explainers.maps import scaled

Share = Annotated[float, Field(ge=0, le=1)]
TRAIL = 2
"""A mask is widened by this many pixels of an 84×84 state."""
POINTS_AT_ONCE = 32


class Sam:
    @dataclass(frozen=True)
    class Options:
        model: str = "facebook/sam-vit-base"
        points_per_side: Annotated[int, Field(ge=1, le=128)] = 64
        pred_iou_thresh: Share = 0.7
        stability_score_thresh: Share = 0.8

    def __init__(self, options: Options, device: str) -> None:
        if not find_spec("transformers"):
            raise InputError("--objects sam needs the `sam` extra: pip install '.[sam]'")
        self.options, self.device = options, device

    def masks(self, screen: np.ndarray) -> np.ndarray:
        """Return the (M,h,w) masks of the objects in an (h,w,3) colour frame."""
        from transformers import pipeline

        options = self.options
        try:
            generate = pipeline("mask-generation", options.model, device=self.device)
        except Exception as error:  # Each format of weights has its own for a file cut short.
            lines = f"{type(error).__name__}: {error}".strip().splitlines()
            raise RunError(
                f"Could not load {options.model} ({lines[-1][:200]}). If it is missing or damaged, "
                "download it again, and pass --set sam.model=FOLDER."
            ) from error
        generate.model.register_forward_hook(_Progress(options.points_per_side**2))
        found = generate(
            Image.fromarray(screen),
            points_per_batch=POINTS_AT_ONCE,
            points_per_crop=options.points_per_side,
            pred_iou_thresh=options.pred_iou_thresh,
            stability_score_thresh=options.stability_score_thresh,
        )
        return np.array([np.asarray(mask) for mask in found["masks"]]).reshape(
            -1, *screen.shape[:2]
        )


class _Progress:
    """This hook on the model says how far it has come, at each tenth of its batches."""

    def __init__(self, points: int) -> None:
        self.batches = math.ceil(points / POINTS_AT_ONCE)
        self.done = 0
        plain_console().print(
            f"Segment Anything tries {points:,} points, which can take a CPU minutes. "
            "A lower sam.points_per_side is quicker."
        )

    def __call__(self, *_: object) -> None:
        self.done += 1
        if 10 * self.done // self.batches > 10 * (self.done - 1) // self.batches:
            plain_console().print(f"Segment Anything: {self.done / self.batches:.0%}")


def as_objects(masks: np.ndarray, live: np.ndarray) -> np.ndarray:
    """Turn (M,h,w) masks of the colour frame into (M,H,W) objects that share no pixel.

    The frame shows only where an object is now, so each live pixel, its trail through the stack
    included, goes to the smallest mask near it. Masks without a live pixel are dropped.
    """
    free = live.copy()
    objects = []
    for mask in sorted(masks, key=np.count_nonzero):
        covered = Image.fromarray(mask.astype(np.float32)).resize(
            live.shape[::-1], Image.Resampling.BOX
        )
        pixels = (
            binary_dilation(np.asarray(covered) > 0, iterations=scaled(TRAIL, live.shape)) & free
        )
        if pixels.any():
            objects.append(pixels)
            free &= ~pixels
    objects.sort(key=np.argmax)
    return np.array(objects, bool).reshape(-1, *live.shape)
