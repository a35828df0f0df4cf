"""Stable-Baselines3 zips from version 1.0 on, read without `gym` and without their pickles.

The zip's `data` file repeats the fields of each pickled object as plain JSON, which is enough
to learn the spaces and the architecture.
"""

import io
import json
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from agents.errors import AgentError
from agents.policies.networks import (
    OWN_MODULE,
    Network,
    Weights,
    linear,
    nature_cnn,
    read_tensors,
    recurrent,
)

ACTIVATIONS = ("ReLU", "Tanh", "ELU", "LeakyReLU", "GELU", "SiLU", "Sigmoid", "Mish")


class ToBytes(nn.Module):
    """For agents trained with `normalize_images=False`."""

    def forward(self, states: Tensor) -> Tensor:
        return states * 255


def read_zip(path: Path) -> Network:
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
            tensors = io.BytesIO(archive.read("policy.pth"))
    except (zipfile.BadZipFile, zlib.error, json.JSONDecodeError) as error:
        raise AgentError(
            f"{path.name} is truncated or damaged. Copy or download it again."
        ) from error
    except KeyError as error:
        raise AgentError(
            f"{path.name} is not a Stable-Baselines3 zip: it lacks `data` or `policy.pth`. "
            "Pass the very file that `model.save` wrote."
        ) from error
    shape = _check_spaces(data, path.name)
    weights = read_tensors(tensors, path.name)
    network = _rebuild(weights, data.get("policy_kwargs") or {}, path.name)
    network.input_shape = shape
    return network


def _check_spaces(data: dict[str, Any], name: str) -> tuple[int, ...]:
    """Return the observations' shape, if the agent maps one image to a discrete action."""
    observations, actions = data["observation_space"], data["action_space"]
    written = observations.get("_shape") or observations.get("shape")
    shape = tuple(int(size) for size in re.findall(r"\d+", str(written)))
    problems = []
    if len(shape) != 3:
        problems.append(f"vector observations of shape {shape}" if shape else "dict observations")
    if not actions[":type:"].endswith(".Discrete'>"):
        problems.append("continuous actions" if "Box" in actions[":type:"] else "compound actions")
    if problems:
        raise AgentError(
            f"{name} is not a pixel agent with discrete actions: it has {' and '.join(problems)}. "
            "Use a PPO, A2C or DQN agent with a CnnPolicy."
        )
    return shape


def _rebuild(weights: Weights, settings: dict[str, Any], name: str) -> Network:
    if any("lstm" in key for key in weights):
        raise recurrent(name)
    q_values = any(key.startswith("q_net.") for key in weights)
    if not q_values and "action_net.weight" not in weights:
        raise AgentError(f"{name} is not a PPO, A2C or DQN agent. {OWN_MODULE}")
    if q_values:
        extractor = "q_net.features_extractor"
    elif any(key.startswith("pi_features_extractor.") for key in weights):
        extractor = "pi_features_extractor"
    else:
        extractor = "features_extractor"
    standard = "stable_baselines3.common.torch_layers.NatureCNN"
    if (
        standard not in settings.get("features_extractor_class", standard)
        or f"{extractor}.cnn.4.weight" not in weights
    ):
        raise AgentError(f"{name} has a custom feature extractor, not the NatureCNN. {OWN_MODULE}")

    network = Network(*nature_cnn(weights, f"{extractor}.cnn", f"{extractor}.linear.0"))
    if str(settings.get("normalize_images")) == "False":
        network.insert(0, ToBytes())
    if q_values:
        *hidden, head = _layers(weights, "q_net.q_net")
    else:
        hidden = _layers(weights, "mlp_extractor.shared_net")
        hidden += _layers(weights, "mlp_extractor.policy_net")
        head = "action_net"
    for layer in hidden:
        network.extend([linear(weights, layer), _activation(settings, q_values, name)])
    network.append(linear(weights, head))
    network.outputs_q_values = q_values
    return network


def _layers(weights: Weights, prefix: str) -> list[str]:
    return [key.removesuffix(".weight") for key in weights if re.match(rf"{prefix}\.\d+\.w", key)]


def _activation(settings: dict[str, Any], q_values: bool, name: str) -> nn.Module:
    if "activation_fn" not in settings:
        return nn.ReLU() if q_values else nn.Tanh()
    for activation in ACTIVATIONS:
        if f"torch.nn.modules.activation.{activation}'" in settings["activation_fn"]:
            return getattr(nn, activation)()
    raise AgentError(f"{name} uses the activation {settings['activation_fn']}. {OWN_MODULE}")
