"""`bench.explain`: one map of one observation, in any loop."""

import io
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Literal
from weakref import WeakKeyDictionary

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from xxhash import xxh3_128

from agents import AgentError, find_game
from agents.choices import Choice, fitted_temperature
from agents.compound import Combinations, parts_of_action
from agents.contexts import Context, Memory, as_tensors, bind, respond, takes_others
from agents.continuous import is_continuous
from agents.policies.examples import Examples
from agents.policies.loading import load_on_examples
from agents.references import to_float
from agents.values import HIGHER, ValueChoice, ValueScale, values_of
from bench.errors import InputError, unknown
from bench.viewing.observations import Observation, read_observation, reference_for
from explainers import LearnedExplainer, UnsupportedAgentError, registry
from explainers.maps import as_map, channels_per_frame
from explainers.options import resolve_options

BEST = ("masked-gradients", "occlusion")
"""These are the leaderboard's best predictor, and its best that needs no gradients."""
SEED = 42
LEAST_WIDTH = 336

_loaded: WeakKeyDictionary[Any, dict[Any, tuple[Any, nn.Module]]] = WeakKeyDictionary()
"""Each model's policies, each with a digest of the weights that it was made from."""
_loaded_by_name: dict[Any, tuple[Any, nn.Module]] = {}
_find = cache(registry.find)


@dataclass(frozen=True, eq=False)
class Explanation:
    """This is a map of one observation. A notebook shows it as its `image`."""

    saliency: np.ndarray = field(repr=False)
    """(H,W): higher matters more, and for a signed explainer negative is evidence against."""
    action: Any
    """The action that is explained, or None for the value. A continuous one is a dimension."""
    value: float | None
    """The agent's value, if that is what is explained."""
    explainer: str
    memory: Memory = field(repr=False)
    """What an agent with a memory remembers after this observation, for the next call."""
    _screen: np.ndarray = field(repr=False)
    _kind: Any = field(repr=False)

    def image(self) -> np.ndarray:
        """Return the map over the newest frame as (h,w,3) uint8, with evidence against in blue."""
        from bench.viewing.video import with_map  # It imports Matplotlib.

        zoom = -(-LEAST_WIDTH // self._screen.shape[1])
        screen = self._screen.repeat(zoom, axis=0).repeat(zoom, axis=1)
        return with_map(screen, self.saliency, self._kind.outputs_mask, self._kind.signed)

    def _repr_png_(self) -> bytes:
        file = io.BytesIO()
        Image.fromarray(self.image()).save(file, "png")
        return file.getvalue()


def explain(
    model: Any,
    observation: Any,
    *,
    explainer: str | type | None = None,
    action: Any = None,
    target: Literal["action", "value"] = "action",
    options: Mapping[str, Any] | None = None,
    env: str | None = None,
    reference: Any = None,
    memory: Any = None,
    legal: Any = None,
) -> Explanation:
    """Explain what an agent does, or what it expects, on one observation. It plays no game.

    Args:
        model: A Stable-Baselines3 model, a module, or anything that `--agent` takes. Its weights
            are used as they are at this call.
        observation: What the game gave, or a `VecEnv`'s batch of one.
        explainer: A name, `file.py:Class` or a class that needs no fit. By default it is the
            leaderboard's best that can explain the agent.
        action: The action to explain, by default the greedy one. For continuous actions it is the
            dimension, and a positive pixel raises that.
        target: "action", or "value" for what the agent expects, in its own units.
        options: The explainer's options, as in `{"samples": 96}`.
        env: The game, whose shipped reference is then used.
        reference: What hidden pixels show: an image, or some observations whose median is taken.
        memory: For an agent with a memory: the last call's `memory`, or the state that you give
            Stable-Baselines3's `predict`. None is the start of an episode.
        legal: For an agent that heeds its game's action masks: which actions are allowed.

    Raises:
        ValueError: The input is bad. The message names the cause and the cure.
    """
    if target not in ("action", "value"):
        raise unknown("target", target, ["action", "value"])
    if target == "value" and action is not None:
        raise InputError("The value is of the state, and not of an action. Leave `action` out.")
    options = dict(options or {})
    seen = read_observation(observation, options.pop("collect.image", ""))
    hidden = reference_for(seen, env, reference)
    with torch.inference_mode(False), torch.enable_grad():
        policy = _policy_now(model, seen, env, critic=target == "value")
        state = to_float(seen.state)
        context = _context(policy, seen, memory, legal)
        with torch.no_grad():
            outputs, next_memory = respond(policy, state[None], [context])
        function = bind(policy, context)
        value = None
        if target == "value":
            value = values_of(function)(state[None]).item()
            function, asked = ValueChoice(function, ValueScale(median=value, deviation=1)), HIGHER
        else:
            function, asked, action = _as_a_choice(policy, function, outputs[0], action)
        for name in BEST if explainer is None else [explainer]:
            cls: Any = registry.load(_find(name).source) if isinstance(name, str) else name
            if issubclass(cls, LearnedExplainer):
                raise InputError(
                    f"{cls.__name__} needs a fit. Choose another explainer, or fit it with "
                    "bench.evaluate, and take it from what that returns."
                )
            method = cls(function, hidden, seed=SEED, options=_options(cls, name, options))
            try:
                output = method.explain(state, asked)
                break
            except UnsupportedAgentError:
                if explainer or name == BEST[-1]:
                    raise
    saliency = as_map(output, seen.state.shape, cls.outputs_mask)
    if target == "value" and cls.averages_channels:
        saliency *= len(state)
    depth = channels_per_frame(len(state))
    screen = np.broadcast_to(seen.state[-depth:], (3, *saliency.shape)).transpose(1, 2, 0)
    label = name if isinstance(name, str) else cls.__name__
    return Explanation(saliency, action, value, label, next_memory, screen, cls)


def _options(cls: Any, name: Any, options: dict[str, Any]) -> Any:
    """Resolve options, which may be written as for `--set`."""
    if not options:
        return cls.Options()
    return resolve_options(cls, {k.removeprefix(f"{name}."): v for k, v in options.items()})


def _policy_now(model: Any, seen: Observation, env: str | None, critic: bool) -> nn.Module:
    """Return the model as a policy. It is loaded again only if its weights have changed."""
    is_name = isinstance(model, str | Path)
    known = _loaded_by_name if is_name else _loaded.setdefault(model, {})
    shapes = [seen.state.shape, *(values.shape for values in (seen.others or {}).values())]
    key = (model if is_name else None), env, critic, seen.image, *shapes
    stamp = _file_stamp(str(model)) if is_name else _weights_stamp(model)
    if key not in known or known[key][0] != stamp:
        examples = Examples.around(to_float(seen.state), as_tensors(seen.others), seen.image)
        game = find_game(env) if env else None
        policy = load_on_examples(model, examples, game, critic, is_checked=key not in known)
        known[key] = stamp, policy
    return known[key][1]


def _file_stamp(agent: str) -> Any:
    for name in (agent, f"{agent}.zip", agent.rpartition(":")[0]):
        if (path := Path(name).expanduser()).is_file():
            return path.resolve(), path.stat().st_mtime_ns, path.stat().st_size
    return None


def _weights_stamp(model: Any) -> bytes:
    """Return a digest of a model's weights, and of the statistics of any `VecNormalize`."""
    module = model if isinstance(model, nn.Module) else getattr(model, "policy", None)
    if not isinstance(module, nn.Module):
        raise AgentError(
            f"{type(model).__name__} is no agent. Give a Stable-Baselines3 model, an nn.Module or "
            "a file's name, and then the observation."
        )
    digest = xxh3_128()
    for tensor in (*module.parameters(), *module.buffers()):
        digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
    normalizing = vars(model).get("_vec_normalize_env")
    if normalizing and normalizing.norm_obs:
        statistics = normalizing.obs_rms
        for each in statistics.values() if isinstance(statistics, dict) else [statistics]:
            digest.update(each.mean.tobytes() + each.var.tobytes())
    return digest.digest()


def _context(policy: nn.Module, seen: Observation, memory: Any, legal: Any) -> Context:
    if isinstance(memory, tuple) and isinstance(memory[0], np.ndarray):  # SB3 has layers first.
        memory = tuple(torch.tensor(part).transpose(0, 1) for part in memory)
    allowed = None if legal is None else torch.tensor(np.ravel(legal), dtype=torch.bool)
    return Context(memory, allowed, as_tensors(seen.others) if takes_others(policy) else None)


def _as_a_choice(
    policy: nn.Module, function: nn.Module, outputs: Tensor, action: Any
) -> tuple[nn.Module, int, Any]:
    """Return a function that gives logits, the one to explain, and the action that it stands for.

    With no training states, a compound action is set against those that differ in one part.
    """
    if parts := parts_of_action(policy):
        own = np.ravel(parts.greedy(outputs) if action is None else action).astype(int).tolist()
        if len(own) != len(parts.sizes) or min(own) < 0 or np.greater_equal(own, parts.sizes).any():
            raise InputError(f"The action's parts have {parts.sizes} values, so {own} is none.")
        rivals = []
        for part, size in enumerate(parts.sizes):
            rivals += [[*own[:part], n, *own[part + 1 :]] for n in range(size) if n != own[part]]
        combinations = Combinations(
            sizes=list(parts.sizes),
            one_logit=parts.one_logit,
            actions=[own, *rivals],
            greedy_share=1,
        )
        return Choice(combinations=combinations).head(function), 0, tuple(own)
    greedy = outputs.abs().argmax() if is_continuous(policy) else outputs.argmax()
    action = int(greedy if action is None else np.asarray(action).item())
    if not 0 <= action < len(outputs):
        raise InputError(f"The agent's outputs run from 0 to {len(outputs) - 1}, not {action}.")
    if is_continuous(policy):
        pick = nn.Linear(len(outputs), 1, bias=False, device="meta")
        pick.weight = nn.Parameter(torch.eye(len(outputs))[[action]], requires_grad=False)
        scale = ValueScale(median=outputs[action].item(), deviation=1)
        return ValueChoice(nn.Sequential(function, pick).eval(), scale), HIGHER, action
    if getattr(policy, "outputs_q_values", False):
        with suppress(AgentError):  # Where the best actions tie, no temperature is better.
            function = Choice(temperature=fitted_temperature(outputs[None])).head(function)
    return function, action, action
