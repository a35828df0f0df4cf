"""How many masks to hand to `Overlays` at once."""

from torch import Tensor

MASK_VALUES = 2**24
"""Large batches are the quickest. This holds one to 64 MB: 2,377 masks of 84×84."""


def batches(recipes: Tensor, pixels: int) -> tuple[Tensor, ...]:
    """Split the rows of `recipes`, each of which will become a mask of so many pixels."""
    return recipes.split(max(1, MASK_VALUES // pixels))
