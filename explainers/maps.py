"""These functions check an explainer's output, and turn it into a map."""

from typing import Any

import numpy as np
import torch

from explainers.errors import ContractError


def as_map(output: Any, state_shape: tuple[int, ...], outputs_mask: bool) -> np.ndarray:
    """Check the output for a (C,H,W) state, and return it as a new (H,W) float64 array."""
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
    return values.reshape(-1, *frame).mean(0, dtype=np.float64)
