"""A Stable-Baselines3 model or policy that the user has loaded, with any feature extractor."""

import copy
from typing import Any

import torch
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.distributions import make_proba_distribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.dqn.policies import DQNPolicy, QNetwork
from torch import Tensor, nn

from agents.errors import AgentError
from agents.policies.networks import Network
from agents.policies.sb3_zips import input_scaling
from agents.policies.user import copy_of

OWN_LOGITS = "Return an nn.Module that gives its logits or Q-values for states in [0,1]."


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
    if not isinstance(space, spaces.Box) or not isinstance(policy.action_space, spaces.Discrete):
        raise AgentError(
            f"{name} is not a pixel agent with discrete actions. "
            "Use a PPO, A2C or DQN agent with a CnnPolicy."
        )
    policy = _copy_on_cpu(policy, name)
    network = _layers(policy, name)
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
            if not _agree(policy, observations, network(states)):
                raise AgentError(f"{name} chooses its action in a way of its own. {OWN_LOGITS}")
    return network


def _copy_on_cpu(policy: nn.Module, name: str) -> Any:
    """Return a copy of a policy without its optimizer, and leave the original as it is."""
    policy = copy.copy(policy)
    policy.optimizer = None  # type: ignore[assignment]
    if isinstance(policy, ActorCriticPolicy):  # It keeps its last outputs, which cannot be copied.
        policy.action_dist = make_proba_distribution(policy.action_space)
    return copy_of(policy, name).cpu().eval()


def _layers(policy: nn.Module, name: str) -> Network:
    """Return the chain of the policy's own layers that leads to its action."""
    if isinstance(policy, DQNPolicy | QNetwork):
        q_network = policy.q_net if isinstance(policy, DQNPolicy) else policy
        network = Network(q_network.features_extractor, q_network.q_net)
        network.outputs_q_values = True
        return network
    if isinstance(policy, ActorCriticPolicy) and not hasattr(policy, "lstm_actor"):
        actor = _Actor(policy.mlp_extractor)
        return Network(policy.pi_features_extractor, actor, policy.action_net)
    raise AgentError(f"{name} has a {type(policy).__name__}, not PPO's or DQN's. {OWN_LOGITS}")


def _agree(policy: Any, observations: Tensor, outputs: Tensor) -> bool:
    """Return whether `outputs` are what the policy computes in training, and what it acts by."""
    if isinstance(policy, ActorCriticPolicy):
        _, _, theirs = policy(observations, deterministic=True)
        ours = outputs.log_softmax(1).amax(1)
    else:
        q_network = policy.q_net if isinstance(policy, DQNPolicy) else policy
        theirs, ours = q_network(observations), outputs
    actions = torch.as_tensor(policy.predict(observations.numpy(), deterministic=True)[0])
    is_greedy = torch.allclose(outputs.gather(1, actions[:, None])[:, 0], outputs.amax(1))
    return is_greedy and torch.allclose(theirs, ours, rtol=1e-4, atol=1e-5)
