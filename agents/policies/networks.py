"""The networks that are rebuilt from their weights alone."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from agents.errors import AgentError

Weights = Mapping[str, Tensor]
OWN_MODULE = "Build it in a function of your own, and pass --agent file.py:function."


class Network(nn.Sequential):
    """A plain chain of layers."""

    outputs_q_values = False
    input_shape: tuple[int, ...] | None = None


def conv(weights: Weights, name: str, stride: int, padding: int = 0) -> nn.Module:
    out_channels, channels, size, _ = weights[f"{name}.weight"].shape
    layer = nn.Conv2d(channels, out_channels, size, stride, padding, device="meta")
    return _filled(layer, weights, name)


def linear(weights: Weights, name: str) -> nn.Module:
    outputs, inputs = weights[f"{name}.weight"].shape
    return _filled(nn.Linear(inputs, outputs, device="meta"), weights, name)


def _filled(layer: nn.Module, weights: Weights, name: str) -> nn.Module:
    own = {part: weights[f"{name}.{part}"].float().clone() for part in ("weight", "bias")}
    layer.load_state_dict(own, assign=True)
    return layer


def nature_cnn(weights: Weights, convs: str, dense: str) -> list[nn.Module]:
    """The feature layers of Mnih et al. (2015), from `convs`.0, .2, .4 and `dense`."""
    layers: list[nn.Module] = []
    for index, stride in ((0, 4), (2, 2), (4, 1)):
        layers += [conv(weights, f"{convs}.{index}", stride), nn.ReLU()]
    return [*layers, nn.Flatten(), linear(weights, dense), nn.ReLU()]


def from_state_dict(weights: Weights, name: str) -> Network:
    """CleanRL's Atari PPO or DQN network, or the Mario network, told apart by their layers."""
    layers = {key.rpartition(".")[0] for key in weights} - {"critic", "critic_linear"}
    features = {f"network.{index}" for index in (0, 2, 4, 7)}
    if layers - features in ({"actor"}, {"network.9"}) and features < layers:
        (head,) = layers - features
        network = Network(*nature_cnn(weights, "network", "network.7"), linear(weights, head))
        network.outputs_q_values = head != "actor"
        return network
    if layers == {"conv1", "conv2", "conv3", "conv4", "linear", "actor_linear"}:
        network = Network()
        for index in range(1, 5):
            network.extend([conv(weights, f"conv{index}", stride=2, padding=1), nn.ReLU()])
        network.extend([nn.Flatten(), linear(weights, "linear"), linear(weights, "actor_linear")])
        return network
    if any("lstm" in layer or "gru" in layer for layer in layers):
        raise recurrent(name)
    raise AgentError(f"{name} is neither CleanRL's NatureCNN nor the Mario network. {OWN_MODULE}")


def toy_network() -> Network:
    """Sums the brightness of each action's lamps; action 0 wins when none is seen."""
    from agents.games.toy import ACTIONS, SHAPE, lamps_of

    wiring = torch.tensor(np.stack([lamps_of(action).ravel() for action in range(ACTIONS)]))
    wiring[0] = False
    weights = {
        "frames.weight": torch.full((1, SHAPE[0], 1, 1), 1 / SHAPE[0]),
        "frames.bias": torch.zeros(1),
        "lamps.weight": wiring * 0.25,
        "lamps.bias": torch.eye(ACTIONS)[0],
    }
    return Network(conv(weights, "frames", stride=1), nn.Flatten(), linear(weights, "lamps"))


def recurrent(name: str) -> AgentError:
    return AgentError(
        f"{name} is a recurrent policy, so its action depends on more than one state. "
        "Use a feed-forward agent on stacked frames."
    )


def read_tensors(source: Path | IO[bytes], name: str) -> dict[str, Any]:
    """The contents of a safetensors or torch file. Nothing but tensors is unpickled."""
    try:
        if isinstance(source, Path) and source.suffix == ".safetensors":
            return load_file(source)
        contents = torch.load(source, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise AgentError(
            f"{name} is damaged, or holds more than tensors and is not safe to unpickle. "
            f"Save `model.state_dict()` alone. Or: {OWN_MODULE}"
        ) from error
    except (SafetensorError, RuntimeError, EOFError, OSError, LookupError, ValueError) as error:
        raise AgentError(
            f"{name} is truncated or is not a file of weights. Copy or download it again."
        ) from error
    if not isinstance(contents, dict):
        raise AgentError(f"{name} holds no state dict. Save `model.state_dict()` instead.")
    return {str(key): value for key, value in contents.items()}
