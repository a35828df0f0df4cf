"""A Stable-Baselines3 model or policy that the user has loaded, with any feature extractor."""

import copy
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import MlpExtractor
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.sac.policies import Actor as SacActor
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import Actor as Td3Actor
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn
from torch.distributions import Distribution

from agents.compound import Parts
from agents.contexts import is_recurrent
from agents.errors import AgentError
from agents.policies.examples import Examples
from agents.policies.networks import (
    DictNetwork,
    IntoBounds,
    Network,
    mean_of_quantiles,
    with_entries,
    with_lstm,
)
from agents.policies.sb3_inputs import (
    Entries,
    Normalise,
    ToBytes,
    entry_layer,
    input_scaling,
    match_entries,
    unknown_scale_error,
)
from agents.policies.sb3_zips import CNN_POLICY, OWN_LOGITS
from agents.policies.user import copy_of


class _Actor(nn.Module):
    """Runs the part of an actor-critic's `mlp_extractor` that leads to the action."""

    def __init__(self, extractor: nn.Module) -> None:
        super().__init__()
        self.extractor: Any = extractor

    @property
    def delegates_to(self) -> str | None:
        """The stock extractor does no more than call its `policy_net`, as `Overlays` may too."""
        return "extractor.policy_net" if type(self.extractor) is MlpExtractor else None

    def forward(self, features: Tensor) -> Tensor:
        return self.extractor.forward_actor(features)


class _Critic(_Actor):
    """Runs the part that leads to the value."""

    def forward(self, features: Tensor) -> Tensor:
        return self.extractor.forward_critic(features)


def chain_of(
    model: Any, name: str, examples: Examples, critic: bool = False, is_checked: bool = True
) -> nn.Module:
    """Return the model's layers from pixels to outputs, if that is all it does to the examples.

    With `critic`, the output of an actor-critic is its value.
    """
    policy = model.policy if isinstance(model, BaseAlgorithm) else model
    space = policy.observation_space
    if not isinstance(space, spaces.Box | spaces.Dict):
        raise AgentError(f"{name} is not a pixel agent. {CNN_POLICY}")
    if type(policy)._predict in (SACPolicy._predict, TD3Policy._predict):
        policy = policy.actor
    policy = _copy_on_cpu(policy, name)
    network = _layers(policy, name, critic)
    actions = None if network.is_critic else policy.action_space
    if isinstance(actions, spaces.Box):
        network.append(IntoBounds(actions.low, actions.high, policy.squash_output))
    elif isinstance(actions, spaces.MultiDiscrete | spaces.MultiBinary):
        network.action_parts = Parts.of(actions, network.uses_action_masks)

    states = examples.states
    given: list[Any] = [states]
    observations: Any
    if isinstance(space, spaces.Dict):
        others = examples.others or {}
        image = match_entries(name, space.spaces, examples)
        layers = {key: _entry_layer(model, name, key, policy, examples) for key in space.spaces}
        network = with_entries(network, Entries(layers, image))
        values = others | {image: states}
        observations = {key: _observed(values[key], space[key], layers[key]) for key in layers}
        if isinstance(network, DictNetwork):
            given.append(others)
    else:
        scaling = _scaling(model, name, policy)
        if scaling:
            network.insert(0, scaling)
        network.input_shape = space.shape
        if states.shape[1:] != space.shape:  # `check_policy` refuses it.
            return network
        observations = _observed(states, space, scaling or nn.Identity())
    with torch.no_grad():
        if is_checked and not _acts_alike(policy, observations, network, given):
            raise AgentError(f"{name} chooses its action in a way of its own. {OWN_LOGITS}")
    return network


def _normalizing(model: Any) -> Any:
    """Return the `VecNormalize` of a model that has one, or None."""
    return model.get_vec_normalize_env() if isinstance(model, BaseAlgorithm) else None


def _scaling(model: Any, name: str, policy: Any) -> nn.Module | None:
    """Return the layer that scales states as the model saw them, if it needs one."""
    space = policy.observation_space
    normalizing = _normalizing(model)
    if normalizing and normalizing.norm_obs:
        return _normalise(
            name, normalizing, normalizing.obs_rms, normalizing.venv.observation_space, space
        )
    seen = [vars(model).get(key) for key in ("_last_obs", "_last_original_obs")]
    known = [values for values in seen if values is not None]
    return input_scaling(name, space.dtype, space.low, space.high, policy.normalize_images, known)


def _entry_layer(model: Any, name: str, key: str, policy: Any, examples: Examples) -> nn.Module:
    """Return the layer that prepares one entry of a `Dict` observation as the model saw it."""
    space = policy.observation_space[key]
    normalizing = _normalizing(model)
    if normalizing is None and vars(model).get("_last_original_obs") is not None:
        raise unknown_scale_error(name, "was trained under VecNormalize")
    if normalizing and normalizing.norm_obs and key in normalizing.norm_obs_keys:
        raw = normalizing.venv.observation_space[key]
        return _normalise(name, normalizing, normalizing.obs_rms[key], raw, space)
    return entry_layer(name, space, examples.is_image(key), policy.normalize_images)


def _normalise(name: str, normalizing: Any, statistics: Any, raw: Any, space: Any) -> nn.Module:
    """Return the layers that do what `VecNormalize` did, from the `raw` space to the policy's."""
    if statistics.mean.shape != space.shape:
        raise AgentError(
            f"{name} has a wrapper outside its VecNormalize that changes the observations. "
            f"{OWN_LOGITS}"
        )
    layer = Normalise(normalizing, statistics)
    if len(space.shape) == 1:
        return layer
    # In a `Dict`, VecNormalize overwrites the space of a uint8 image with its own bounds.
    limit = normalizing.clip_obs
    if raw.dtype == np.uint8 or (raw.low.min(), raw.high.max()) == (-limit, limit):
        return nn.Sequential(ToBytes(), layer)
    raise unknown_scale_error(
        name, f"had {raw.dtype} observations before VecNormalize", cure=OWN_LOGITS
    )


def _observed(values: Tensor, space: Any, layer: nn.Module) -> Tensor:
    """Return what a policy's `predict` takes, for the values that our first `layer` takes."""
    if space.dtype.kind == "f":
        return layer(values)
    return values * 255 if values.is_floating_point() else values


def _is_contrib(policy: nn.Module, class_name: str) -> bool:
    """Return whether the policy is of a class of sb3-contrib, which need not be installed."""
    for kind in type(policy).__mro__:
        if kind.__name__ == class_name and kind.__module__.startswith("sb3_contrib."):
            return True
    return False


def _copy_on_cpu(original: nn.Module, name: str) -> Any:
    """Return a copy of a policy without its optimizer, and leave the original as it is."""
    policy: Any = copy.copy(original)
    policy.optimizer = None
    # An actor-critic keeps its last outputs, which cannot be copied.
    if hasattr(policy, "action_dist"):
        policy.action_dist = copy.copy(policy.action_dist)
        for key, value in vars(policy.action_dist).items():
            if isinstance(value, Tensor | Distribution):
                setattr(policy.action_dist, key, None)
    return copy_of(policy, name).cpu().eval()


def _value_network(policy: Any) -> Any:
    """Return the network of a DQN's or a QR-DQN's policy, or None for any other policy."""
    if isinstance(policy, DQNPolicy):
        return policy.q_net
    if _is_contrib(policy, "QRDQNPolicy"):
        return policy.quantile_net
    if isinstance(policy, QNetwork) or _is_contrib(policy, "QuantileNetwork"):
        return policy
    return None


def _layers(policy: Any, name: str, critic: bool) -> Network:
    """Return the chain of the policy's own layers that leads to its action, or to its value."""
    values = _value_network(policy)
    if values is not None:
        if isinstance(values, QNetwork):
            network = Network(values.features_extractor, values.q_net)
        else:
            *hidden, head = values.quantile_net
            mean = mean_of_quantiles(head, int(policy.action_space.n))
            network = Network(values.features_extractor, *hidden, mean)
        network.outputs_q_values = True
        return network
    if isinstance(policy, SacActor):
        return Network(policy.features_extractor, policy.latent_pi, policy.mu, nn.Tanh())
    if isinstance(policy, Td3Actor):
        return Network(policy.features_extractor, policy.mu)
    is_maskable = _is_contrib(policy, "MaskableActorCriticPolicy")
    if not (is_maskable or isinstance(policy, ActorCriticPolicy)):
        raise AgentError(f"{name} has a {type(policy).__name__}, which is not read. {OWN_LOGITS}")
    network = Network(policy.vf_features_extractor if critic else policy.pi_features_extractor)
    if hasattr(policy, "lstm_actor"):
        lstm = policy.lstm_actor
        if lstm.bidirectional or lstm.proj_size or not lstm.bias:
            raise AgentError(f"{name} has an LSTM that is not standard. {OWN_LOGITS}")
        network = with_lstm(network, policy.state_dict(), critic)
    if critic:
        network.extend([_Critic(policy.mlp_extractor), policy.value_net])
        network.is_critic = True
        return network
    network.extend([_Actor(policy.mlp_extractor), policy.action_net])
    if policy.squash_output:
        network.append(nn.Tanh())
    network.uses_action_masks = is_maskable
    return network


def _acts_alike(policy: Any, observations: Any, network: Network, given: list[Any]) -> bool:
    """Return whether the network does with `given` what the policy does with `observations`."""
    if network.is_critic:
        return _values_alike(policy, observations, network, given)
    if is_recurrent(network):
        return _remembers_alike(policy, observations, network, given)
    outputs = network(*given)
    actions, _ = policy.predict(_as_arrays(observations), deterministic=True)
    if isinstance(policy.action_space, spaces.Box):
        return _are_close(torch.as_tensor(actions), outputs)
    values = _value_network(policy)
    if values is None:
        _, _, theirs = policy(observations, deterministic=True)
        ours = _greedy_log_probability(network, outputs)
    else:
        theirs = values(observations)
        if not isinstance(values, QNetwork):
            theirs = theirs.mean(1)  # These are quantiles.
        ours = outputs
    return _is_greedy(network, outputs, actions) and _are_close(theirs, ours)


def _values_alike(policy: Any, observations: Any, network: Network, given: list[Any]) -> bool:
    """Return whether a critic and its network agree at an episode's start."""
    memory = []
    if hasattr(policy, "lstm_actor"):
        layers, _, size = policy.lstm_hidden_state_shape
        memory = [(torch.zeros(layers, len(given[0]), size),) * 2, torch.zeros(len(given[0]))]
    ours = network(*given)[0] if is_recurrent(network) else network(*given)
    return _are_close(policy.predict_values(observations, *memory), ours)


def _remembers_alike(policy: Any, observations: Any, network: Network, given: list[Any]) -> bool:
    """Return whether a recurrent policy and its network agree over two steps."""
    memory = None
    count = len(given[0])
    layers, _, size = policy.lstm_hidden_state_shape
    theirs = (torch.zeros(layers, count, size),) * 2
    for _ in range(2):
        outputs, memory = network(*given, memory)
        before = tuple(part.numpy() for part in theirs)
        actions, _ = policy.predict(_as_arrays(observations), before, deterministic=True)
        choice, theirs = policy.get_distribution(observations, theirs, torch.zeros(count))
        if isinstance(policy.action_space, spaces.Box):
            agree = _are_close(torch.as_tensor(actions), outputs)
        else:
            likeliest = choice.log_prob(choice.mode())
            agree = _are_close(likeliest, _greedy_log_probability(network, outputs))
            agree = agree and _is_greedy(network, outputs, actions)
        if not agree:
            return False
    return True


def _as_arrays(observations: Any) -> Any:
    if isinstance(observations, dict):
        return {key: values.numpy() for key, values in observations.items()}
    return observations.numpy()


def _by_part(network: Network, outputs: Tensor) -> tuple[Tensor, ...]:
    """Return the logits of each part of the action. A discrete action has one part."""
    return network.action_parts.split(outputs) if network.action_parts else (outputs,)


def _greedy_log_probability(network: Network, outputs: Tensor) -> Tensor:
    return torch.stack([part.log_softmax(1).amax(1) for part in _by_part(network, outputs)]).sum(0)


def _is_greedy(network: Network, outputs: Tensor, actions: np.ndarray) -> bool:
    """Return whether the actions have the highest outputs."""
    values = torch.as_tensor(actions).long().reshape(len(outputs), -1)
    pairs = zip(_by_part(network, outputs), values.split(1, dim=1), strict=True)
    return all(_are_close(part.gather(1, value)[:, 0], part.amax(1)) for part, value in pairs)


def _are_close(theirs: Tensor, ours: Tensor) -> bool:
    return torch.allclose(theirs.float(), ours, rtol=1e-4, atol=1e-5)
