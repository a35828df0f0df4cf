"""From anything that `--agent` takes to a frozen policy that fits its game."""

import hashlib
import re
from pathlib import Path

import torch
from torch import Tensor, nn

from agents.errors import AgentError
from agents.games import Game, find_game
from agents.policies.networks import from_state_dict, read_tensors, recurrent, toy_network
from agents.policies.sb3 import read_zip
from agents.policies.sources import BUNDLED, Sources, refuse_lfs_pointer
from agents.userfiles import UserFunction


class UserPolicy(nn.Module):
    """A user's module, which may write to its input without harm."""

    def __init__(self, function: UserFunction) -> None:
        super().__init__()
        module = function()
        if not isinstance(module, nn.Module):
            raise AgentError(f"{function} returned {type(module).__name__}. Return an nn.Module.")
        self.module = module.cpu()
        self.source = function.digest
        self.outputs_q_values = getattr(module, "outputs_q_values", False)

    def forward(self, states: Tensor) -> Tensor:
        return self.module(states.clone())


def load_agent(
    game: str | Game,
    agent: str | Path | None = None,
    *,
    weights: str | Path | None = None,
    cache: str | Path | None = None,
) -> nn.Module:
    """A frozen policy in eval mode, from (B,C,H,W) in [0,1] to (B,K) logits or Q-values.

    The arguments take what `--env`, `--agent`, `--weights` and `--cache` take.
    """
    game = find_game(game) if isinstance(game, str) else game
    with game.make() as env:
        shape, actions = env.observation_space.shape or (), len(game.action_names(env))
    policy = _build(game, str(agent or ""), Sources.of(weights, cache))
    policy.eval().requires_grad_(False)
    _check_fit(policy, describe_agent(game, agent), game.name, shape, actions)
    return policy


def describe_agent(game: Game, agent: str | Path | None) -> str:
    """A name for reports, without any folder."""
    if game.kind == "mario" and agent in (None, "", "hub"):
        return "study"
    return str(agent) if str(agent).startswith("hf:") else Path(agent or "bundled").name


def agent_digest(policy: nn.Module) -> str:
    """Identifies a policy by its layers and weights, and by its source if a user wrote it."""
    digest = hashlib.sha256(getattr(policy, "source", "").encode())
    for layer in list(policy.modules())[1:]:
        digest.update(type(layer).__name__.encode())
    for tensor in policy.state_dict().values():
        digest.update(tensor.cpu().double().numpy().tobytes())
    return digest.hexdigest()


def _build(game: Game, agent: str, sources: Sources) -> nn.Module:
    if function := UserFunction.parse(agent):
        return UserPolicy(function)
    if game.kind == "toy" and not agent:
        return toy_network()
    path = _locate(game, agent, sources)
    refuse_lfs_pointer(path)
    if path.suffix.lower() == ".zip":
        network = read_zip(path)
    else:
        network = from_state_dict(read_tensors(path, path.name), path.name)
    return network.to(memory_format=torch.channels_last)


def _locate(game: Game, agent: str, sources: Sources) -> Path:
    if game.kind == "mario" and agent in ("", "hub"):
        return sources.mario(*game.stage)
    if agent == "hub":
        return sources.study_agent(game.name)
    if agent.startswith("hf:"):
        if not (match := re.fullmatch(r"hf:(\w[\w.-]*/\w[\w.-]*)(?:@(\w[\w.-]*))?", agent)):
            raise AgentError(f"Write {agent!r} as hf:owner/repo or hf:owner/repo@revision.")
        return sources.hub(match[1], match[2] or "main")
    if not agent:
        if not (bundled := BUNDLED / f"{game.name}.safetensors").exists():
            raise AgentError(f"No agent is bundled for {game.name}. Pass your own with --agent.")
        return bundled
    path = Path(agent).expanduser()
    for candidate in (path, Path(f"{path}.zip")):  # SB3 adds the suffix when it saves and loads.
        if candidate.is_file():
            return candidate
    raise AgentError(
        f"There is no file {agent}. --agent takes hub, hf:owner/repo, a Stable-Baselines3 zip, "
        "a state-dict file or file.py:function."
    )


def _check_fit(
    policy: nn.Module, name: str, game: str, shape: tuple[int, ...], actions: int
) -> None:
    cure = "Choose the game it was trained on, or describe that one with --env file.py:function."
    if any(isinstance(layer, nn.RNNBase | nn.RNNCellBase) for layer in policy.modules()):
        raise recurrent(name)
    if (expected := getattr(policy, "input_shape", None)) not in (None, shape):
        raise AgentError(f"{name} has the input shape {expected}, but {game} gives {shape}. {cure}")
    states = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    try:
        outputs = policy(states)
    except Exception as error:
        raise AgentError(
            f"{name} fails on the input shape {shape} of {game} ({error}). {cure}"
        ) from error
    if not isinstance(outputs, Tensor) or outputs.ndim != 2 or len(outputs) != len(states):
        raise AgentError(
            f"{name} must return one (B,K) tensor of logits or Q-values. Wrap it in a module "
            "that returns only those."
        )
    if outputs.shape[1] != actions:
        raise AgentError(f"{name} has {outputs.shape[1]} actions, but {game} has {actions}. {cure}")
    if not outputs.isfinite().all():
        raise AgentError(f"{name} returns NaN or infinite values. Check its weights.")
    if not torch.allclose(outputs, policy(states), atol=1e-5):
        raise AgentError(
            f"{name} gives different outputs for the same state. Switch off its noise or memory."
        )
    if (outputs >= 0).all() and torch.allclose(outputs.sum(1).float(), torch.ones(2)):
        raise AgentError(f"{name} returns probabilities. Return the logits, before the softmax.")
