"""A Stable-Baselines3 model or policy that the user has loaded, with any feature extractor."""

import copy
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from stable_baselines3.sac.policies import Actor as SacActor
from stable_baselines3.sac.policies import SACPolicy
from stable_baselines3.td3.policies import Actor as Td3Actor
from stable_baselines3.td3.policies import TD3Policy
from torch import Tensor, nn
from torch.distributions import Distribution

from agents.errors import AgentError
from agents.policies.networks import (
    IntoBounds,
    LstmStep,
    Network,
    RecurrentNetwork,
    mean_of_quantiles,
)
from agents.policies.sb3_zips import CNN_POLICY, OWN_LOGITS, input_scaling
from agents.policies.user import copy_of


class _Actor(nn.Module):
    """Runs the part of an actor-critic's `mlp_extractor` that leads to the action."""

    def __init__(self, extractor: nn.Module) -> None:
        super().__init__()
        self.extractor: Any = extractor

    def forward(self, features: Tensor) -> Tensor:
        return self.extractor.forward_actor(features)


def chain_of(model: Any, name: str, states: Tensor) -> nn.Module:
    """Return the model's layers from pixels to outputs, if that is all it does to `states`."""
    policy = model
    seen = []
    if isinstance(model, BaseAlgorithm):
        policy = model.policy
        seen = [vars(model).get(key) for key in ("_last_obs", "_last_original_obs")]
    space = policy.observation_space
    actions = policy.action_space
    if not isinstance(space, spaces.Box) or not isinstance(actions, spaces.Discrete | spaces.Box):
        raise AgentError(
            f"{name} is not a pixel agent with discrete or continuous actions. {CNN_POLICY}"
        )
    if type(policy)._predict in (SACPolicy._predict, TD3Policy._predict):
        policy = policy.actor
    policy = _copy_on_cpu(policy, name)
    network = _layers(policy, name)
    if isinstance(actions, spaces.Box):
        network.append(IntoBounds(actions.low, actions.high, policy.squash_output))
    known = [values for values in seen if values is not None]
    scaling = input_scaling(
        name, space.dtype, space.low, space.high, policy.normalize_images, known
    )
    if scaling:
        network.insert(0, scaling)
    network.input_shape = space.shape
    if states.shape[1:] == space.shape:  # Otherwise `check_policy` refuses it.
        observations = states * 255
        if space.dtype.kind == "f":
            observations = scaling(states) if scaling else states
        with torch.no_grad():
            if not _acts_alike(policy, observations, network, states):
                raise AgentError(f"{name} chooses its action in a way of its own. {OWN_LOGITS}")
    return network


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


def _layers(policy: Any, name: str) -> Network:
    """Return the chain of the policy's own layers that leads to its action."""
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
    network = Network(policy.pi_features_extractor)
    if hasattr(policy, "lstm_actor"):
        lstm = policy.lstm_actor
        if lstm.bidirectional or lstm.proj_size or not lstm.bias:
            raise AgentError(f"{name} has an LSTM that is not standard. {OWN_LOGITS}")
        network = RecurrentNetwork(*network, LstmStep(policy.state_dict(), "lstm_actor"))
    network.extend([_Actor(policy.mlp_extractor), policy.action_net])
    if policy.squash_output:
        network.append(nn.Tanh())
    network.uses_action_masks = is_maskable
    return network


def _acts_alike(policy: Any, observations: Tensor, network: Network, states: Tensor) -> bool:
    """Return whether the network does with `states` what the policy does with `observations`."""
    if isinstance(network, RecurrentNetwork):
        return _remembers_alike(policy, observations, network, states)
    if isinstance(policy.action_space, spaces.Box):
        actions, _ = policy.predict(observations.numpy(), deterministic=True)
        return _are_close(torch.as_tensor(actions), network(states))
    return _agree(policy, observations, network(states))


def _remembers_alike(policy: Any, observations: Tensor, network: Network, states: Tensor) -> bool:
    """Return whether a recurrent policy and its network agree over two steps."""
    memory = None
    layers, _, size = policy.lstm_hidden_state_shape
    theirs = (torch.zeros(layers, len(states), size),) * 2
    for _ in range(2):
        outputs, memory = network(states, memory)
        before = tuple(part.numpy() for part in theirs)
        actions, _ = policy.predict(observations.numpy(), before, deterministic=True)
        choice, theirs = policy.get_distribution(observations, theirs, torch.zeros(len(states)))
        if isinstance(policy.action_space, spaces.Box):
            agree = _are_close(torch.as_tensor(actions), outputs)
        else:
            is_greedy = _are_close(outputs[range(len(states)), actions], outputs.amax(1))
            agree = is_greedy and _are_close(choice.distribution.logits, outputs.log_softmax(1))
        if not agree:
            return False
    return True


def _are_close(theirs: Tensor, ours: Tensor) -> bool:
    return torch.allclose(theirs.float(), ours, rtol=1e-4, atol=1e-5)


def _agree(policy: Any, observations: Tensor, outputs: Tensor) -> bool:
    """Return whether `outputs` are what the policy computes in training, and what it acts by."""
    values = _value_network(policy)
    if values is None:
        _, _, theirs = policy(observations, deterministic=True)
        ours = outputs.log_softmax(1).amax(1)
    else:
        theirs = values(observations)
        if not isinstance(values, QNetwork):
            theirs = theirs.mean(1)  # These are quantiles.
        ours = outputs
    actions = torch.as_tensor(policy.predict(observations.numpy(), deterministic=True)[0])
    is_greedy = torch.allclose(outputs.gather(1, actions[:, None])[:, 0], outputs.amax(1))
    return is_greedy and _are_close(theirs, ours)
