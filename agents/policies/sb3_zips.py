"""Stable-Baselines3 zips from version 1.0 on, read without `gym` and without their pickles.

The zip's `data` file repeats the fields of each pickled object as plain JSON, which is enough
to learn the spaces, the architecture and how pixels were scaled in training.
"""

import base64
import json
import pickletools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from agents.errors import AgentError
from agents.policies.networks import (
    IntoBounds,
    LstmStep,
    Network,
    RecurrentNetwork,
    Weights,
    linear,
    mean_of_quantiles,
    nature_cnn,
)
from agents.policies.weights import damaged_error, open_zip, read_member, read_tensors

ACTIVATIONS = ("ReLU", "Tanh", "ELU", "LeakyReLU", "GELU", "SiLU", "Sigmoid", "Mish")
MASKABLE_PPO = "sb3_contrib.common.maskable.policies"
RECURRENT_PPO = "sb3_contrib.common.recurrent.policies"
ACTOR_CRITICS = ("stable_baselines3.common.policies", MASKABLE_PPO, RECURRENT_PPO)
SAC = "stable_baselines3.sac.policies"
TD3 = "stable_baselines3.td3.policies"
QR_DQN = "sb3_contrib.qrdqn.policies"
Q_NETWORKS = {"stable_baselines3.dqn.policies": "q_net", QR_DQN: "quantile_net"}
"""A value-based policy from each of these modules keeps its network under this name."""
NATURE_CNN = "<class 'stable_baselines3.common.torch_layers.NatureCNN'>"
OWN_LOGITS = (
    "Write a function that returns an nn.Module which gives its logits, Q-values or actions for "
    "states in [0,1], and pass --agent file.py:function."
)
CNN_POLICY = "Use a PPO, A2C, DQN, SAC or TD3 agent with a CnnPolicy."
LOAD_IT = "Load it in a function that returns the model, and pass --agent file.py:function."


FLOAT_BOUNDS = ((0, 1), (0, 255), (-1, 1), (-0.5, 0.5))
"""These bounds mean black and white. Others, such as VecNormalize's ±10, only clip."""


def read_zip(path: Path) -> Network:
    """Rebuild the layers by which the agent in a zip chooses its action."""
    name = path.name
    with open_zip(path, name) as archive:
        text = read_member(archive, "data", name)
        tensors = read_member(archive, "policy.pth", name)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged_error(name) from error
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
    """Return the observations' shape, if the agent maps one image to one action."""
    observations, actions = data["observation_space"], data["action_space"]
    written = observations.get("_shape") or observations.get("shape")
    shape = tuple(int(size) for size in re.findall(r"\d+", str(written)))
    problems = []
    if not shape:
        problems.append("dict observations")
    elif len(shape) == 1:
        problems.append(f"vector observations of shape {shape}")
    elif len(shape) != 3:
        problems.append(f"observations of shape {shape}")
    if not actions[":type:"].endswith((".Discrete'>", ".Box'>")):
        problems.append("compound actions")
    if problems:
        raise AgentError(
            f"{name} is not a pixel agent with discrete or continuous actions: it has "
            f"{' and '.join(problems)}. {CNN_POLICY}"
        )
    return shape


def _scaling(data: dict[str, Any], name: str) -> nn.Module | None:
    """Return the layer that scales states as the zip's agent saw them, if it needs one."""
    space = data["observation_space"]
    settings = data.get("policy_kwargs") or {}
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
    """Return the numbers that a printed array shows."""
    numbers = re.findall(r"-?(?:inf|\d+\.?\d*(?:e[-+]?\d+)?)", str(printed))
    return np.array(numbers, float)


def _pickled_values(serialized: str) -> np.ndarray:
    """Return a pickled array's values from the pickle's literals, without unpickling it."""
    literals = [literal for _, literal, _ in pickletools.genops(base64.b64decode(serialized))]
    codes = [code for code in literals if code in ("u1", "f2", "f4", "f8")]
    buffers = [buffer for buffer in literals if isinstance(buffer, bytes | bytearray)]
    if not codes or not buffers:
        return np.zeros(0, int)
    return np.frombuffer(max(buffers, key=len), dtype=codes[0])


def _rebuild(weights: Weights, data: dict[str, Any], name: str) -> Network:
    """Return the chain from pixels to outputs, and refuse a policy that is not standard."""
    settings = data.get("policy_kwargs") or {}
    module = data["policy_class"]["__module__"]
    if module not in (*ACTOR_CRITICS, *Q_NETWORKS, SAC, TD3):
        if module.startswith("sb3_contrib."):  # Its model would be refused as well.
            raise AgentError(f"{name} has a policy from {module}, which is not read. {OWN_LOGITS}")
        raise AgentError(
            f"{name} has a policy class from {module}, whose code is not in the zip. {LOAD_IT}"
        )
    q_values = module in Q_NETWORKS
    if q_values:
        extractor = f"{Q_NETWORKS[module]}.features_extractor"
    elif module in (SAC, TD3):
        extractor = "actor.features_extractor"
    elif any(key.startswith("pi_features_extractor.") for key in weights):
        extractor = "pi_features_extractor"
    else:
        extractor = "features_extractor"
    if NATURE_CNN not in settings.get("features_extractor_class", NATURE_CNN):
        raise AgentError(f"{name} has a custom feature extractor, not the NatureCNN. {LOAD_IT}")
    if f"{extractor}.cnn.4.weight" not in weights:
        raise AgentError(f"{name} has no NatureCNN, as a CnnPolicy would. {LOAD_IT}")

    network = Network(*nature_cnn(weights, f"{extractor}.cnn", f"{extractor}.linear.0"))
    if module == RECURRENT_PPO:
        if any("_reverse" in key or "weight_hr" in key for key in weights):
            raise AgentError(f"{name} has an LSTM that is not standard. {OWN_LOGITS}")
        network = RecurrentNetwork(*network, LstmStep(weights, "lstm_actor"))
    if module == SAC:
        hidden = _layers(weights, "actor.latent_pi")
        head = "actor.mu" if "actor.mu.weight" in weights else "actor.mu.0"
    elif module == TD3:
        *hidden, head = _layers(weights, "actor.mu")
    elif q_values:
        *hidden, head = _layers(weights, f"{Q_NETWORKS[module]}.{Q_NETWORKS[module]}")
    else:
        hidden = _layers(weights, "mlp_extractor.shared_net")
        hidden += _layers(weights, "mlp_extractor.policy_net")
        head = "action_net"
    for layer in hidden:
        network.extend([linear(weights, layer), _activation(settings, module, name)])
    network.append(linear(weights, head))
    if module == QR_DQN:
        network[-1] = mean_of_quantiles(network[-1], int(data["action_space"]["n"]))
    if module == SAC and head == "actor.mu.0":  # With gSDE, the mean is clipped.
        limit = float(settings.get("clip_mean", 2))
        network.append(nn.Hardtanh(-limit, limit))
    space = data["action_space"]
    if space[":type:"].endswith(".Box'>"):
        squashed = module in (SAC, TD3) or str(settings.get("squash_output")) == "True"
        if squashed:
            network.append(nn.Tanh())
        network.append(IntoBounds(_numbers(space["low"]), _numbers(space["high"]), squashed))
    network.outputs_q_values = q_values
    network.uses_action_masks = module == MASKABLE_PPO
    return network


def _layers(weights: Weights, prefix: str) -> list[str]:
    """Return the names of the linear layers in the `nn.Sequential` at `prefix`, in order."""
    return [key.removesuffix(".weight") for key in weights if re.match(rf"{prefix}\.\d+\.w", key)]


def _activation(settings: dict[str, Any], module: str, name: str) -> nn.Module:
    """Return the activation that follows each hidden layer."""
    if "activation_fn" not in settings:
        return nn.Tanh() if module in ACTOR_CRITICS else nn.ReLU()
    for activation in ACTIVATIONS:
        if settings["activation_fn"] == f"<class 'torch.nn.modules.activation.{activation}'>":
            return getattr(nn, activation)()
    raise AgentError(f"{name} uses the activation {settings['activation_fn']}. {LOAD_IT}")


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
        raise _unknown_scale_error(name, f"was trained on {declared}")
    for values in seen:
        if values.size and not (dtype.kind == "f" and _has_declared_scale(values, *bounds)):
            found = f"{values.dtype} from {values.min():.3g} to {values.max():.3g}"
            raise _unknown_scale_error(name, f"declares {declared}, but saw {found}")
    if bounds[0] < 0:
        return Centre(bounds[1])
    return ToBytes() if bounds[1] == 255 else None


def _has_declared_scale(values: np.ndarray, low: float, high: float) -> bool:
    """Return whether observations are on the scale that their space's bounds declare."""
    is_already_scaled = high == 255 and 0 < values.max() <= 1
    return low - 1e-3 <= values.min() and values.max() <= high + 1e-3 and not is_already_scaled


def _unknown_scale_error(name: str, problem: str) -> AgentError:
    return AgentError(
        f"{name} {problem}, so how its pixels were scaled cannot be known; VecNormalize does "
        "this. Write a module that scales states in [0,1] as in training and then calls the "
        "network, and pass --agent file.py:function."
    )
