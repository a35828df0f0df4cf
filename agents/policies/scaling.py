"""From states in [0,1] to the numbers that a Stable-Baselines3 network saw in training."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor, nn

from agents.errors import AgentError

FLOAT_BOUNDS = ((0, 1), (0, 255), (-1, 1), (-0.5, 0.5))
"""Those that mean black and white. Others, such as VecNormalize's ±10, only clip."""


class ToBytes(nn.Module):
    def forward(self, states: Tensor) -> Tensor:
        return states * 255


class Centre(nn.Module):
    """To [−bound, bound]."""

    def __init__(self, bound: float) -> None:
        super().__init__()
        self.bound = nn.Buffer(Tensor([bound]))

    def forward(self, states: Tensor) -> Tensor:
        return (2 * states - 1) * self.bound


def input_scaling(
    name: str,
    dtype: np.dtype,
    low: np.ndarray,
    high: np.ndarray,
    normalizes: bool,
    seen: Sequence[np.ndarray],
) -> nn.Module | None:
    """The layer to put first, if any, for a space of this `dtype`, `low` and `high`.

    `normalizes` is `normalize_images`. `seen` are observations from the end of training, which
    give away a wrapper that changed them and left the space as it was.
    """
    bounds = float(low.min()), float(high.max())
    is_uniform = bool((low == bounds[0]).all() and (high == bounds[1]).all())
    floats_seen = [values for values in seen if values.dtype.kind == "f"]
    if dtype.kind != "f" and not floats_seen:
        is_image = dtype == np.uint8 and is_uniform and bounds == (0, 255)
        return None if normalizes and is_image else ToBytes()
    declared = f"{dtype} observations from {bounds[0]:g} to {bounds[1]:g}"
    if dtype.kind == "f" and not (is_uniform and bounds in FLOAT_BOUNDS):
        raise _unknown(name, f"was trained on {declared}")
    for values in seen:
        if values.size and not (dtype.kind == "f" and _fills(values, *bounds)):
            found = f"{values.dtype} from {values.min():.3g} to {values.max():.3g}"
            raise _unknown(name, f"declares {declared}, but saw {found}")
    if bounds[0] < 0:
        return Centre(bounds[1])
    return ToBytes() if bounds[1] == 255 else None


def _fills(values: np.ndarray, low: float, high: float) -> bool:
    is_already_scaled = high == 255 and 0 < values.max() <= 1
    return low - 1e-3 <= values.min() and values.max() <= high + 1e-3 and not is_already_scaled


def _unknown(name: str, problem: str) -> AgentError:
    return AgentError(
        f"{name} {problem}, so how its pixels were scaled cannot be known; VecNormalize does "
        "this. Write a module that scales states in [0,1] as in training and then calls the "
        "network, and pass --agent file.py:function."
    )
