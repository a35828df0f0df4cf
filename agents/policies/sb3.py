"""Stable-Baselines3 zips from version 1.0 on, read without `gym` and without their pickles.

The zip's `data` file repeats the fields of each pickled object as plain JSON, which is enough
to learn the spaces and the architecture.
"""

import base64
import json
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from agents.errors import AgentError
from agents.policies.files import damaged, open_zip, read_member, read_tensors
from agents.policies.networks import Network, Weights, linear, nature_cnn, recurrent
from agents.policies.scaling import input_scaling

ACTIVATIONS = ("ReLU", "Tanh", "ELU", "LeakyReLU", "GELU", "SiLU", "Sigmoid", "Mish")
POLICIES = ("stable_baselines3.common.policies", "stable_baselines3.dqn.policies")
NATURE_CNN = "<class 'stable_baselines3.common.torch_layers.NatureCNN'>"
LOAD_IT = "Load it in a function that returns the model, and pass --agent file.py:function."


def read_zip(path: Path) -> Network:
    name = path.name
    with open_zip(path, name) as archive:
        text, tensors = (read_member(archive, member, name) for member in ("data", "policy.pth"))
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged(name) from error
    try:
        shape = _check_spaces(data, name)
        scaling = _scaling(data, name)
        network = _rebuild(read_tensors(tensors, name), data, name)
    except AgentError:
        raise
    except (LookupError, TypeError, AttributeError, ValueError, RuntimeError) as error:
        raise AgentError(
            f"{name} lacks its spaces or its policy's class, or has layers that are not standard. "
            f"Save it again without `exclude`. Or: {LOAD_IT}"
        ) from error
    if scaling:
        network.insert(0, scaling)
    network.input_shape = shape
    return network


def _check_spaces(data: dict[str, Any], name: str) -> tuple[int, ...]:
    """Return the observations' shape, if the agent maps one image to a discrete action."""
    observations, actions = data["observation_space"], data["action_space"]
    written = observations.get("_shape") or observations.get("shape")
    shape = tuple(int(size) for size in re.findall(r"\d+", str(written)))
    problems = []
    if len(shape) != 3:
        kind = "vector observations" if len(shape) == 1 else "observations"
        problems.append(f"{kind} of shape {shape}" if shape else "dict observations")
    if not actions[":type:"].endswith(".Discrete'>"):
        problems.append("continuous actions" if "Box" in actions[":type:"] else "compound actions")
    if problems:
        raise AgentError(
            f"{name} is not a pixel agent with discrete actions: it has {' and '.join(problems)}. "
            "Use a PPO, A2C or DQN agent with a CnnPolicy."
        )
    return shape


def _scaling(data: dict[str, Any], name: str) -> nn.Module | None:
    space, settings = data["observation_space"], data.get("policy_kwargs") or {}
    last = [data[key] for key in ("_last_obs", "_last_original_obs") if data.get(key)]
    return input_scaling(
        name,
        dtype=np.dtype(space["dtype"]),
        low=_numbers(space["low"]),
        high=_numbers(space["high"]),
        normalizes=str(settings.get("normalize_images")) != "False",
        seen=[_pickled_values(entry[":serialized:"]) for entry in last],
    )


def _numbers(printed: Any) -> np.ndarray:
    """Those that a printed array shows."""
    numbers = re.findall(r"-?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?)", str(printed))
    return np.array(numbers, float)


def _pickled_values(serialized: str) -> np.ndarray:
    """A pickled array's values, from the pickle's literals: its type's code and its buffer."""
    literals = [literal for _, literal, _ in pickletools.genops(base64.b64decode(serialized))]
    codes = [code for code in literals if code in ("u1", "f2", "f4", "f8")]
    buffers = [buffer for buffer in literals if isinstance(buffer, bytes | bytearray)]
    return np.frombuffer(max(buffers, key=len), codes[0]) if codes and buffers else np.zeros(0, int)


def _rebuild(weights: Weights, data: dict[str, Any], name: str) -> Network:
    settings = data.get("policy_kwargs") or {}
    if any("lstm" in key for key in weights):
        raise recurrent(name)
    if (module := data["policy_class"]["__module__"]) not in POLICIES:
        raise AgentError(
            f"{name} has a policy class from {module}, whose code is not in the zip. {LOAD_IT}"
        )
    q_values = any(key.startswith("q_net.") for key in weights)
    if q_values:
        extractor = "q_net.features_extractor"
    elif any(key.startswith("pi_features_extractor.") for key in weights):
        extractor = "pi_features_extractor"
    else:
        extractor = "features_extractor"
    if NATURE_CNN not in settings.get("features_extractor_class", NATURE_CNN):
        raise AgentError(f"{name} has a custom feature extractor, not the NatureCNN. {LOAD_IT}")
    if f"{extractor}.cnn.4.weight" not in weights:
        raise AgentError(f"{name} has no NatureCNN, as a CnnPolicy would. {LOAD_IT}")

    network = Network(*nature_cnn(weights, f"{extractor}.cnn", f"{extractor}.linear.0"))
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
        if settings["activation_fn"] == f"<class 'torch.nn.modules.activation.{activation}'>":
            return getattr(nn, activation)()
    raise AgentError(f"{name} uses the activation {settings['activation_fn']}. {LOAD_IT}")
