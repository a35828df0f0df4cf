"""From anything that `--agent` takes to a frozen policy that fits its game."""

import inspect
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import nn

from agents.compound import Parts
from agents.contexts import is_recurrent
from agents.errors import AgentError
from agents.games import Game, find_game
from agents.masks import FLOOR, legal_actions, uses_action_masks
from agents.play import at_random, play
from agents.policies.checks import OTHER_GAME, check_policy
from agents.policies.digests import operations_digest
from agents.policies.examples import Examples
from agents.policies.names import DEFAULT, Agent, describe_agent, is_ours, is_path
from agents.policies.networks import (
    DictNetwork,
    IntoBounds,
    Network,
    RecurrentNetwork,
    from_state_dict,
    toy_network,
)
from agents.policies.sb3_zips import read_zip
from agents.policies.sources import BUNDLED, Sources
from agents.policies.user import UserPolicy, copy_of, match_precision
from agents.policies.weights import is_sb3_zip, read_tensors, refuse_other_formats
from agents.userfiles import UserFunction
from agents.values import OwnValue, no_value

TRIAL_STEPS = 20
SB3_MODELS = (
    "stable_baselines3.common.base_class.BaseAlgorithm",
    "stable_baselines3.common.policies.BasePolicy",
)


def load_agent(
    game: str | Game,
    agent: Agent = None,
    *,
    weights: str | Path | None = None,
    cache: str | Path | None = None,
    image: str = "",
    critic: bool = False,
) -> nn.Module:
    """Return a frozen policy in eval mode, from (B,C,H,W) in [0,1] to (B,K) logits or Q-values.

    It is the agent as it plays. With continuous actions it gives those, as (B,D), and with compound
    ones their parts' logits. After the frames it takes the other entries of a `Dict` observation
    and then its memory, if it has them, and a recurrent one returns (outputs, memory).
    `bench.load_states(...).policy` gives any agent as explainers see it.

    Args:
        game: Anything that `--env` takes, except `all`.
        agent: Anything that `--agent` takes, or a module or a Stable-Baselines3 model, which is
            copied. By default it is the game's bundled agent.
        weights: A folder in which published weights are looked for first.
        cache: The folder that downloads go to.
        image: The key of the image to explain, if a `Dict` observation has several.
        critic: Whether to return what gives the (B,1) value of a state. A Q-network is its own.
    """
    game = find_game(game) if isinstance(game, str) else game
    game = game.showing(image)
    name = describe_agent(game, agent)
    with game.make() as env:
        actions = game.actions(env)
        examples = Examples.of(env)
        has_masks = legal_actions(env) is not None
    states = examples.states
    if game.kind == "user":  # `play` refuses a game that does not follow its seed.
        list(play(game, at_random(actions, 0), seed=0, max_steps=TRIAL_STEPS))
    policy = _frozen(agent, name, examples, game, Sources.of(weights, cache), critic)
    outputs = 1 if _is_critic(policy) else _match_actions(policy, name, game.name, actions)
    check_policy(policy, name, game.name, states, outputs)
    if uses_action_masks(policy) and not has_masks:
        raise AgentError(
            f"{name} acts by its game's action masks, but {game.name} has no `action_masks()` that "
            "gives one boolean for each action. Return the game under sb3-contrib's ActionMasker "
            "from a function, and pass --env file.py:function."
        )
    if isinstance(policy, UserPolicy):
        policy.source = policy.source or operations_digest(policy, states)
        return copy_of(policy, name)
    return policy


def load_on_examples(
    agent: Agent, examples: Examples, game: Game | None, critic: bool, is_checked: bool
) -> nn.Module:
    """Return what `load_agent` does, without making the game. A module's outputs are logits."""
    if game is None and isinstance(agent, str) and is_ours(agent):
        raise AgentError(f"Say which game's {agent} agent is meant, as in env='seaquest'.")
    game = game or Game("the observation", "user")
    name = describe_agent(game, agent)
    policy: Any = _frozen(agent, name, examples, game, Sources.of(None, None), critic, is_checked)
    network = policy.module if isinstance(policy, UserPolicy) else policy
    if isinstance(network, Network) and not network.is_critic:
        policy.is_continuous = isinstance(network[-1], IntoBounds)
        policy.action_parts = network.action_parts
    if is_checked:
        check_policy(policy, name, game.name, examples.states, 1 if _is_critic(policy) else None)
    return policy


def _frozen(
    agent: Agent,
    name: str,
    examples: Examples,
    game: Game,
    sources: Sources,
    critic: bool,
    is_checked: bool = True,
) -> nn.Module:
    """Return a policy or a critic in eval mode, ready for the game's observations."""
    policy: Any
    if isinstance(agent, str | Path | None):
        policy = _from_name(game, str(agent or DEFAULT), sources, examples, critic)
    else:
        policy = _from_memory(agent, name, examples, critic, is_checked)
    policy.eval().requires_grad_(False)
    _match_observations(policy, examples)
    if critic and not (_is_critic(policy) or policy.outputs_q_values):
        if not callable(getattr(getattr(policy, "module", None), "value", None)):
            raise no_value(name)
        first_others = policy.first_others
        policy = UserPolicy(OwnValue(policy.module), policy.source).eval()
        policy.first_others = first_others
    if _is_critic(policy):
        policy.is_continuous = True  # Its output is a number, and no logit.
    if isinstance(policy, UserPolicy):
        match_precision(policy, examples.states)
    _raise_biases_to_floor(policy)
    return policy


def _is_critic(policy: nn.Module) -> bool:
    return any(getattr(module, "is_critic", False) for module in policy.modules())


def _match_observations(policy: Any, examples: Examples) -> None:
    """Give the game's first other entries to a policy that takes those of a `Dict` observation."""
    network = policy.module if isinstance(policy, UserPolicy) else policy
    takes_them = isinstance(network, DictNetwork)
    if examples.first_others is not None and not isinstance(network, Network):
        takes_them = _argument_count(network) > 1 + is_recurrent(network)
    policy.first_others = examples.first_others if takes_them else None


def _argument_count(module: nn.Module) -> int:
    """Return how many arguments a module's `forward` names."""
    if isinstance(module, torch.jit.ScriptModule):
        return len(module.forward.schema.arguments) - 1  # type: ignore[attr-defined]
    parameters = inspect.signature(module.forward).parameters.values()
    return sum(each.kind <= each.POSITIONAL_OR_KEYWORD for each in parameters)


def _match_actions(policy: Any, name: str, game: str, actions: int | Box | Parts) -> int:
    """Note the kind of the game's actions, and return how many outputs the policy must have."""
    network = policy.module if isinstance(policy, UserPolicy) else policy
    if isinstance(actions, Parts) and uses_action_masks(policy):
        actions = replace(actions, one_logit=False)
    if isinstance(network, Network):
        _require_same_actions(network, name, game, actions)
    policy.is_continuous = isinstance(actions, Box)
    policy.action_parts = actions if isinstance(actions, Parts) else None
    if isinstance(actions, Parts):
        return actions.outputs
    return actions.shape[0] if isinstance(actions, Box) else actions


def _require_same_actions(
    network: Network, name: str, game: str, actions: int | Box | Parts
) -> None:
    """Refuse a network that was made for other actions than the game's."""
    if network.action_parts != (actions if isinstance(actions, Parts) else None):
        own = "no compound actions"
        if network.action_parts:
            own = f"actions whose parts have {list(network.action_parts.sizes)} values"
        raise AgentError(f"{name} has {own}, unlike {game}. {OTHER_GAME}")
    last = network[-1]
    if isinstance(last, IntoBounds) != isinstance(actions, Box):
        own = "continuous" if isinstance(last, IntoBounds) else "discrete"
        raise AgentError(f"{name} has {own} actions, but {game} does not. {OTHER_GAME}")
    if isinstance(last, IntoBounds) and isinstance(actions, Box):
        bounds = np.array([last.low.tolist(), last.high.tolist()])
        wanted = np.array([actions.low, actions.high])
        if bounds.shape != wanted.shape or not np.allclose(bounds, wanted):
            raise AgentError(
                f"{name} has actions from {bounds[0]} to {bounds[1]}, but {game} has them from "
                f"{wanted[0]} to {wanted[1]}. {OTHER_GAME}"
            )


def _raise_biases_to_floor(policy: nn.Module) -> None:
    """Replace any bias of −inf, since the fast paths run a chain's layers without its wrapper."""
    for layer in policy.modules():
        if isinstance(layer, nn.Linear) and layer.bias is not None:
            bias = layer.bias.data
            if bias.dtype == torch.float32:
                bias[bias.isneginf()] = FLOOR


def _from_memory(
    agent: Any, name: str, examples: Examples, critic: bool, is_checked: bool
) -> nn.Module:
    """Return a copy of a module or a model that the caller has in memory.

    A policy that `load_agent` returned keeps its digest, and with it its stored test set.
    """
    if type(agent) in (Network, RecurrentNetwork, DictNetwork, UserPolicy):
        return copy_of(agent, name).cpu()
    module = _as_module(agent, name, examples, critic, is_checked)
    return UserPolicy(copy_of(module, name) if module is agent else module)


def _as_module(
    agent: Any, name: str, examples: Examples, critic: bool, is_checked: bool = True
) -> nn.Module:
    """Return a user's module as it is, or the layers that a Stable-Baselines3 model acts by."""
    ancestors = {f"{kind.__module__}.{kind.__name__}" for kind in type(agent).__mro__}
    if not ancestors.isdisjoint(SB3_MODELS):  # By name, since importing SB3 takes a second.
        from agents.policies.sb3_models import chain_of

        return chain_of(agent, name, examples, critic, is_checked)
    if not isinstance(agent, nn.Module):
        raise AgentError(
            f"{name} gave {type(agent).__name__}. Return an nn.Module or a Stable-Baselines3 model."
        )
    return agent


def _from_name(
    game: Game, agent: str, sources: Sources, examples: Examples, critic: bool
) -> nn.Module:
    """Return the policy that a text names, from the user's function or from a file of weights."""
    if function := UserFunction.parse(agent):
        return UserPolicy(_as_module(function(), str(function), examples, critic), function.digest)
    if game.kind == "toy" and agent == DEFAULT:
        return toy_network()
    path = _locate(game, agent, sources)
    refuse_other_formats(path)
    if is_sb3_zip(path):
        network = read_zip(path, examples, critic)
    else:
        network = from_state_dict(read_tensors(path, path.name), path.name, critic)
    return network.to(memory_format=torch.channels_last)


def _locate(game: Game, agent: str, sources: Sources) -> Path:
    """Return the file of weights that a text names, and download it if need be."""
    if is_path(agent):
        return _users_file(agent)
    if game.kind == "mario" and agent in (DEFAULT, "hub"):
        return sources.mario(*game.stage)
    if agent == "hub":
        return sources.study_agent(game.name)
    if agent.startswith("hf:"):
        match = re.fullmatch(r"hf:(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?", agent)
        if not match:
            raise AgentError(f"Write {agent!r} as hf:owner/repo or hf:owner/repo@revision.")
        repo, revision = match.groups(default="main")
        return sources.hub(repo, revision)
    return _bundled_file(game, agent)


def _bundled_file(game: Game, agent: str) -> Path:
    stem = game.name if agent == DEFAULT else f"{game.name}-{agent}"
    if (path := BUNDLED / f"{stem}.safetensors").exists():
        return path
    if agent == DEFAULT:
        raise AgentError(f"No agent is bundled for {game.name}. Pass your own with --agent.")
    raise AgentError(
        f"No {agent} agent is bundled for {game.name}. The `list` command shows those that are. "
        "Leave --agent out, or pass your own."
    )


def _users_file(agent: str) -> Path:
    path = Path(agent).expanduser()
    for candidate in (path, Path(f"{path}.zip")):  # SB3 adds the suffix when it saves and loads.
        if candidate.is_file():
            return candidate
    if path.is_dir():
        raise AgentError(
            f"{agent} is a folder. Name the agent's file in it. If a browser unpacked a "
            "Stable-Baselines3 zip to it, pass the zip itself."
        )
    raise AgentError(
        f"There is no file {agent}. --agent takes bundled, strong, hub, hf:owner/repo, a "
        "Stable-Baselines3 zip, a state-dict file or file.py:function."
    )
