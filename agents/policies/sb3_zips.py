"""Stable-Baselines3 zips from version 1.0 on, read without `gym` and without their pickles.

The zip's `data` file repeats the fields of each pickled object as plain JSON, which is enough
to learn the spaces, the architecture and how pixels were scaled in training.
"""

import base64
import json
import pickletools
import re
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import nn

from agents.compound import Parts
from agents.errors import AgentError
from agents.policies.examples import Examples
from agents.policies.networks import (
    IntoBounds,
    Network,
    Weights,
    linear,
    mean_of_quantiles,
    nature_cnn,
    with_entries,
    with_lstm,
)
from agents.policies.sb3_inputs import (
    Combined,
    Entries,
    entry_layer,
    input_scaling,
    match_entries,
    printed_numbers,
    printed_spaces,
    unknown_scale_error,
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
STANDARD_EXTRACTOR = "<class 'stable_baselines3.common.torch_layers."
OWN_LOGITS = (
    "Write a function that returns an nn.Module which gives its logits, Q-values or actions for "
    "states in [0,1], and pass --agent file.py:function."
)
CNN_POLICY = "Use a PPO, A2C, DQN, SAC or TD3 agent with a CnnPolicy or a MultiInputPolicy."
LOAD_IT = "Load it in a function that returns the model, and pass --agent file.py:function."


def read_zip(path: Path, examples: Examples, critic: bool = False) -> Network:
    """Rebuild the layers by which the agent in a zip chooses its action, or else its `critic`."""
    name = path.name
    with open_zip(path, name) as archive:
        text = read_member(archive, "data", name)
        tensors = read_member(archive, "policy.pth", name)
    try:
        data = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise damaged_error(name) from error
    try:
        if "spaces" in data["observation_space"]:
            return _read_with_entries(read_tensors(tensors, name), data, name, examples, critic)
        shape = _image_shape(data, name)
        scaling = _scaling(data, name)
        network = _rebuild(read_tensors(tensors, name), data, name, {}, critic)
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


def _read_with_entries(
    weights: Weights, data: dict[str, Any], name: str, examples: Examples, critic: bool
) -> Network:
    """Rebuild an agent whose observations are a `Dict`."""
    if data.get("_last_original_obs"):
        raise unknown_scale_error(name, "was trained under VecNormalize")
    wanted = printed_spaces(data["observation_space"]["spaces"])
    image = match_entries(name, wanted, examples)
    layers = {
        key: entry_layer(name, space, examples.is_image(key), _normalizes(data))
        for key, space in wanted.items()
    }
    return with_entries(_rebuild(weights, data, name, wanted, critic), Entries(layers, image))


def _image_shape(data: dict[str, Any], name: str) -> tuple[int, ...]:
    """Return the observations' shape, if they are images."""
    observations = data["observation_space"]
    written = observations.get("_shape") or observations.get("shape")
    shape = tuple(int(size) for size in re.findall(r"\d+", str(written)))
    if len(shape) != 3:
        kind = "vector observations" if len(shape) == 1 else "observations"
        raise AgentError(
            f"{name} is not a pixel agent: it has {kind} of shape {shape}. {CNN_POLICY}"
        )
    return shape


def _normalizes(data: dict[str, Any]) -> bool:
    """Return the policy's `normalize_images`."""
    settings = data.get("policy_kwargs") or {}
    return str(settings.get("normalize_images")) != "False"


def _scaling(data: dict[str, Any], name: str) -> nn.Module | None:
    """Return the layer that scales states as the zip's agent saw them, if it needs one."""
    space = data["observation_space"]
    last = [data[key] for key in ("_last_obs", "_last_original_obs") if data.get(key)]
    return input_scaling(
        name,
        dtype=np.dtype(space["dtype"]),
        low=printed_numbers(space["low"]),
        high=printed_numbers(space["high"]),
        normalizes=_normalizes(data),
        seen=[_pickled_values(entry[":serialized:"]) for entry in last],
    )


def _pickled_values(serialized: str) -> np.ndarray:
    """Return a pickled array's values from the pickle's literals, without unpickling it."""
    literals = [literal for _, literal, _ in pickletools.genops(base64.b64decode(serialized))]
    codes = [code for code in literals if code in ("u1", "f2", "f4", "f8")]
    buffers = [buffer for buffer in literals if isinstance(buffer, bytes | bytearray)]
    if not codes or not buffers:
        return np.zeros(0, int)
    return np.frombuffer(max(buffers, key=len), dtype=codes[0])


def _rebuild(
    weights: Weights, data: dict[str, Any], name: str, entries: dict[str, Any], critic: bool
) -> Network:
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
    critic = critic and module in ACTOR_CRITICS
    if q_values:
        extractor = f"{Q_NETWORKS[module]}.features_extractor"
    elif module in (SAC, TD3):
        extractor = "actor.features_extractor"
    elif any(key.startswith("pi_features_extractor.") for key in weights):
        extractor = "vf_features_extractor" if critic else "pi_features_extractor"
    else:
        extractor = "features_extractor"
    if STANDARD_EXTRACTOR not in settings.get("features_extractor_class", STANDARD_EXTRACTOR):
        raise AgentError(f"{name} has a custom feature extractor, not the NatureCNN. {LOAD_IT}")

    if entries:
        by_key = {key: _features(weights, f"{extractor}.extractors.{key}", name) for key in entries}
        network = Network(Combined({key: nn.Sequential(*each) for key, each in by_key.items()}))
    else:
        network = Network(*_features(weights, extractor, name))
    if module == RECURRENT_PPO:
        if any("_reverse" in key or "weight_hr" in key for key in weights):
            raise AgentError(f"{name} has an LSTM that is not standard. {OWN_LOGITS}")
        network = with_lstm(network, weights, critic)
    if module == SAC:
        hidden = _layers(weights, "actor.latent_pi")
        head = "actor.mu" if "actor.mu.weight" in weights else "actor.mu.0"
    elif module == TD3:
        *hidden, head = _layers(weights, "actor.mu")
    elif q_values:
        *hidden, head = _layers(weights, f"{Q_NETWORKS[module]}.{Q_NETWORKS[module]}")
    else:
        hidden = _layers(weights, "mlp_extractor.shared_net")
        hidden += _layers(weights, f"mlp_extractor.{'value' if critic else 'policy'}_net")
        head = "value_net" if critic else "action_net"
    for layer in hidden:
        network.extend([linear(weights, layer), _activation(settings, module, name)])
    network.append(linear(weights, head))
    if critic:
        network.is_critic = True
        return network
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
        network.append(
            IntoBounds(printed_numbers(space["low"]), printed_numbers(space["high"]), squashed)
        )
    elif space[":type:"].endswith((".MultiDiscrete'>", ".MultiBinary'>")):
        if "nvec" in space:
            network.action_parts = Parts(tuple(printed_numbers(space["nvec"]).astype(int).tolist()))
        else:
            buttons = spaces.MultiBinary(int(printed_numbers(space["n"]).prod()))
            network.action_parts = Parts.of(buttons, masked=module == MASKABLE_PPO)
    network.outputs_q_values = q_values
    network.uses_action_masks = module == MASKABLE_PPO
    return network


def _features(weights: Weights, prefix: str, name: str) -> list[nn.Module]:
    """Return the layers of the extractor at `prefix`: a NatureCNN, or one that only flattens."""
    if f"{prefix}.cnn.4.weight" in weights:
        return nature_cnn(weights, f"{prefix}.cnn", f"{prefix}.linear.0")
    if any(key.startswith(f"{prefix}.") for key in weights):
        raise AgentError(f"{name} has no NatureCNN, as a CnnPolicy would. {LOAD_IT}")
    return [nn.Flatten()]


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
