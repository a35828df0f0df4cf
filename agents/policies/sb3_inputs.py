"""The layers that turn our states into what a Stable-Baselines3 policy saw in training."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional as F

from agents.errors import AgentError
from agents.policies.examples import Examples

FLOAT_BOUNDS = ((0, 1), (0, 255), (-1, 1), (-0.5, 0.5))
"""These bounds mean black and white. Others, such as VecNormalize's ±10, only clip."""
SCALING_CURE = (
    "If VecNormalize did this, return PPO.load(zip, env=VecNormalize.load(statistics, games)) from "
    "a function, with your own algorithm for PPO, and pass --agent file.py:function. Or: Write a "
    "module that scales states in [0,1] as in training and then calls the network."
)


class ToBytes(nn.Module):
    """Scales states from [0,1] to [0,255]."""

    def forward(self, states: Tensor) -> Tensor:
        return states * 255


class Centre(nn.Module):
    """Scales states from [0,1] to [−bound, bound]."""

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
    """Return the layer to put first, if any, for a space of this `dtype`, `low` and `high`.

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
        raise unknown_scale_error(name, f"was trained on {declared}")
    for values in seen:
        if values.size and not (dtype.kind == "f" and _has_declared_scale(values, *bounds)):
            found = f"{values.dtype} from {values.min():.3g} to {values.max():.3g}"
            raise unknown_scale_error(name, f"declares {declared}, but saw {found}")
    if bounds[0] < 0:
        return Centre(bounds[1])
    return ToBytes() if bounds[1] == 255 else None


def _has_declared_scale(values: np.ndarray, low: float, high: float) -> bool:
    """Return whether observations are on the scale that their space's bounds declare."""
    is_already_scaled = high == 255 and 0 < values.max() <= 1
    return low - 1e-3 <= values.min() and values.max() <= high + 1e-3 and not is_already_scaled


def unknown_scale_error(name: str, problem: str, cure: str = SCALING_CURE) -> AgentError:
    return AgentError(f"{name} {problem}, so how its inputs were scaled cannot be known. {cure}")


class Normalise(nn.Module):
    """Scales observations as `VecNormalize` does, given it and their running `statistics`."""

    def __init__(self, normalizing: Any, statistics: Any) -> None:
        super().__init__()
        deviation = np.sqrt(statistics.var + normalizing.epsilon)
        self.mean = nn.Buffer(torch.tensor(statistics.mean, dtype=torch.float32))
        self.deviation = nn.Buffer(torch.tensor(deviation, dtype=torch.float32))
        self.limit = nn.Buffer(torch.tensor(float(normalizing.clip_obs)))

    def forward(self, values: Tensor) -> Tensor:
        return ((values - self.mean) / self.deviation).clamp(-self.limit, self.limit)


class OneHot(nn.Module):
    """Turns (B,) or (B,n) whole numbers into their one-hot codes, side by side."""

    def __init__(self, sizes: Sequence[int]) -> None:
        super().__init__()
        self.sizes = sizes

    def forward(self, values: Tensor) -> Tensor:
        columns = values.long().reshape(len(values), -1).unbind(1)
        return torch.cat(list(map(F.one_hot, columns, self.sizes)), dim=1).float()


class Entries(nn.Module):
    """Gives the dict that a feature extractor takes, from the states and the other entries."""

    def __init__(self, layers: Mapping[str, nn.Module], image: str) -> None:
        super().__init__()
        self.names = list(layers)
        self.layers = nn.ModuleList(layers.values())
        self.image = image

    def forward(self, states: Tensor, others: Mapping[str, Tensor]) -> dict[str, Tensor]:
        given = {**others, self.image: states}
        pairs = zip(self.names, self.layers, strict=True)
        return {name: layer(given[name].float()) for name, layer in pairs}


class OnlyEntry(nn.Module):
    """Gives the dict that a feature extractor takes, if the states are all that it holds."""

    def __init__(self, entries: Entries) -> None:
        super().__init__()
        self.entries = entries

    def forward(self, states: Tensor) -> dict[str, Tensor]:
        return self.entries(states, {})


class Combined(nn.Module):
    """Joins the features of each entry of a dict, as `CombinedExtractor` does."""

    def __init__(self, extractors: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self.extractors = nn.ModuleDict(extractors)

    def forward(self, entries: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([layer(entries[key]) for key, layer in self.extractors.items()], dim=1)


def entry_layer(name: str, space: Any, is_image: bool, normalizes: bool) -> nn.Module:
    """Return the layer that prepares one entry of a `Dict` observation."""
    if isinstance(space, spaces.Discrete):
        return OneHot([int(space.n)])
    if isinstance(space, spaces.MultiDiscrete):
        return OneHot(space.nvec.tolist())
    if is_image:
        scaling = input_scaling(name, space.dtype, space.low, space.high, normalizes, [])
        return scaling or nn.Identity()
    return nn.Identity()


def match_entries(name: str, wanted: Mapping[str, Any], examples: Examples) -> str:
    """Return the entry that the states fill, and refuse a game that lacks any of the `wanted`."""
    image = examples.image
    if not image:  # The game gives the image alone.
        image = next((key for key, space in wanted.items() if len(space.shape) > 1), "")
    entries = (examples.others or {}) | {image: examples.states}
    given = {key: tuple(values.shape[1:]) for key, values in entries.items()}
    for key, space in wanted.items():
        if given.get(key) != space.shape:
            found = f"it as {given[key]}" if key in given else "none"
            raise AgentError(
                f"{name} takes {key!r} of the shape {space.shape}, but its game gives {found}. "
                "Return the game with the Dict observations that it was trained on from a "
                "function, and pass --env file.py:function."
            )
    if image not in wanted:
        raise AgentError(
            f"{name} does not see {image!r}. Choose one of its images with --set collect.image=KEY."
        )
    return image


def printed_spaces(text: str) -> dict[str, spaces.Space]:
    """Return the entries of a `Dict` space from their printed form, which is what a zip holds."""
    _, *fields = re.split(r"'([^']*)'[:,] (Box|Discrete|MultiDiscrete|MultiBinary)\(", text)
    found: dict[str, spaces.Space] = {}
    for key, kind, arguments in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        if kind == "Box":
            found[key] = _printed_box(arguments)
            continue
        sizes = [int(size) for size in re.findall(r"\d+", re.split(r"\)|=", arguments)[0])]
        if kind == "Discrete":
            found[key] = spaces.Discrete(sizes[0])
        else:
            found[key] = getattr(spaces, kind)(sizes)
    return found


def _printed_box(arguments: str) -> spaces.Box:
    """Return a `Box` with the printed shape and type, and the widest of the printed bounds."""
    (bounds, sizes, dtype), *_ = re.findall(r"(?s)(.*)\(([\d, ]*)\), (\w+)\)", arguments)
    shape = printed_numbers(sizes).astype(int).tolist()
    low, *_, high = sorted(printed_numbers(bounds).tolist()) or (0, 1)  # Booleans show none.
    return spaces.Box(low, high, shape, np.uint8 if dtype == "uint8" else np.float64)


def printed_numbers(printed: Any) -> np.ndarray:
    """Return the numbers that a printed array shows."""
    numbers = re.findall(r"-?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?)", str(printed))
    return np.array(numbers, float)
