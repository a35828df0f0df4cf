"""The agent under study and its game, in a form that any worker can load again."""

import copy
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from agents import AgentError, Game, load_agent
from agents.compound import Parts, parts_of_action
from agents.contexts import bind, is_recurrent, needs_context, takes_others
from agents.continuous import is_continuous
from agents.play import Step, at_random, checksum, play, with_contexts
from agents.policies.digests import agent_digest
from agents.policies.names import Agent, describe_agent, is_ours, is_path
from agents.references import to_float
from agents.userfiles import UserFunction
from bench.errors import InputError, RunError
from bench.identity import Answer, Fingerprint, digest, summarise
from bench.jobs.cache import Cache
from bench.jobs.process import ProcessDiedError
from bench.jobs.workers import Workers
from bench.settings import Collect
from bench.store.provenance import hardware
from explainers.loading import format1
from explainers.loading.digests import imported_modules_digest
from explainers.loading.files import files_run
from explainers.loading.sources import InMemory

FINGERPRINT_STEPS = 60
"""A fingerprint is taken on one episode of random play, of at most this length."""
TRAINING_BYTES = 10**9
"""The default training split shrinks to this, so that it fits 2 GB with one working copy."""
MAX_SPLIT_BYTES = 4 * 10**9


@dataclass(frozen=True)
class AgentSpec:
    """An agent that has been loaded once, and is known to fit its game."""

    game: Game
    source: str | InMemory | None
    name: str
    """Its name for readers."""
    weights: Path | None
    cache: Path
    weights_digest: str = ""
    fingerprint: Fingerprint | None = None
    """Our own agents have none."""
    format_1_digest: str = ""
    """What `digest` was in format 1, if that was another."""
    needs_context: bool = False
    """Whether it acts on a memory, its game's masks or other observations, besides the frames."""
    action_parts: Parts | None = None
    """How its outputs divide among the parts of a compound action."""
    own_settings: tuple[str, ...] = ()
    """Of the settings of `collect` that only some kinds of agent have, these apply to it."""
    is_critic: bool = False
    """Whether `policy` gives the agent's value, and does not play."""

    @classmethod
    def load(
        cls,
        game: Game,
        agent: Agent,
        weights: Path | None,
        cache: Cache,
        workers: Workers,
        critic: bool = False,
    ) -> Self:
        """Load an agent or its `critic`, and take the fingerprints of whatever is the user's.

        It fails at once if the agent is missing or does not fit the game.
        """
        source: str | InMemory | None
        if not isinstance(agent, str | Path | None):
            source = InMemory.of(_load(game, agent, weights, cache.folder, critic))
        elif is_path(agent):
            source = str(Path(str(agent)).expanduser().absolute())  # Workers may start elsewhere.
        else:
            source = str(agent) if agent else None
        spec = cls(
            game, source, describe_agent(game, agent), weights, cache.folder, is_critic=critic
        )
        if is_ours(agent) and game.kind != "user":
            policy = spec._module()
            own = _own_settings(game, policy)
            return replace(spec, weights_digest=agent_digest(policy), own_settings=own)

        workers.every_job_runs_users_code = True
        try:
            if game.kind == "user":
                spec = replace(spec, game=replace(game, **workers.call_afresh(_game_facts, game)))
            spec = workers.call_afresh(cls._examined, spec)
        except ProcessDiedError as error:
            raise AgentError(f"{spec.name} on {game.name} failed. {error}") from None
        assert spec.fingerprint is not None
        known = spec.fingerprint.as_known(cache, spec.digest, game.identity)
        return replace(spec, fingerprint=known)

    @property
    def digest(self) -> str:
        """The digest by which test sets and records know the agent."""
        if isinstance(self.source, InMemory) and self.source.has_own_code:
            return digest(self.weights_digest, self.source.outline)
        return self.weights_digest

    @property
    def cache_identity(self) -> str:
        """A digest of all that decides how the agent plays its game."""
        fingerprint = self.fingerprint and self.fingerprint.model_dump()
        return digest(self.digest, fingerprint, self.game.identity, self.game.fingerprint)

    def applied(self, collect: Collect) -> Collect:
        """Return the settings as they apply to this agent and to the size of its observations."""
        size = self.game.observation_bytes
        collect = collect.with_only(*self.own_settings)
        if "train" not in collect.model_fields_set and collect.train * size > TRAINING_BYTES:
            collect = collect.model_copy(update={"train": TRAINING_BYTES // size})
        for split in ("train", "valid", "test"):
            if getattr(collect, split) * size > MAX_SPLIT_BYTES:
                raise InputError(
                    f"{getattr(collect, split):,} {split} states of {self.game.name} are over the "
                    f"limit of {MAX_SPLIT_BYTES // 10**9} GB for a split. Ask for at most "
                    f"--set collect.{split}={MAX_SPLIT_BYTES // size}."
                )
        return collect

    def policy(self, device: str = "cpu") -> nn.Module:
        """Return this process's one copy, as it plays. `Dataset.policy` is what is explained."""
        return _policy(self, device)

    def _module(self) -> nn.Module:
        if isinstance(self.source, InMemory):
            return self.source.load()
        return _load(self.game, self.source, self.weights, self.cache, self.is_critic)

    def _examined(self) -> Self:
        """Fill in what takes running the user's code."""
        policy = self._module()
        answers = _answers(self.game, policy)
        modules = imported_modules_digest(files_run())
        former = ""
        if isinstance(self.source, InMemory) and self.source.has_own_code:
            modules = digest(modules, self.source.contents)
        elif isinstance(self.source, str) and (function := UserFunction.parse(self.source)):
            renamed: Any = copy.copy(policy)
            renamed.source = format1.function_digest(function.path, function.name)
            former = agent_digest(renamed)
        return replace(
            self,
            weights_digest=agent_digest(policy),
            fingerprint=Fingerprint(modules=modules, on_env=answers, hardware=hardware("cpu")),
            format_1_digest=former,
            needs_context=needs_context(policy),
            action_parts=parts_of_action(policy),
            own_settings=_own_settings(self.game, policy),
        )


@contextmanager
def weights_variable(folder: Path | None) -> Iterator[None]:
    """Set BENCH_WEIGHTS for a while. Users' files and explainers look for weights there."""
    if folder is None:
        yield
        return
    before = os.environ.get("BENCH_WEIGHTS")
    os.environ["BENCH_WEIGHTS"] = str(folder)
    try:
        yield
    finally:
        if before is None:
            del os.environ["BENCH_WEIGHTS"]
        else:
            os.environ["BENCH_WEIGHTS"] = before


def _load(game: Game, agent: Agent, weights: Path | None, cache: Path, critic: bool) -> nn.Module:
    with weights_variable(weights):
        return load_agent(game, agent, weights=weights, cache=cache, critic=critic)


def _own_settings(game: Game, policy: nn.Module) -> tuple[str, ...]:
    names = ["image"] if game.kind == "user" else []
    if is_continuous(policy):
        names.append("typical_actions")
    elif getattr(policy, "outputs_q_values", False):
        names.append("temperature")
    return tuple(names)


def _random_play(game: Game) -> list[Step]:
    """Return the episode on which fingerprints are taken."""
    with game.make() as env:
        actions = game.actions(env)
    return list(play(game, at_random(actions, seed=0), seed=0, max_steps=FINGERPRINT_STEPS))


def _game_facts(game: Game) -> dict[str, Any]:
    """Return those fields of a user's game that take running it."""
    env: Any
    with game.make() as env:
        state, _ = env.reset(seed=0)
        size = sum(values.nbytes for values in (state, *(env.others or {}).values()))
        facts = {"observation_bytes": size, "channels_per_frame": env.channels_per_frame}
    return facts | {"fingerprint": _game_fingerprint(game)}


def _game_fingerprint(game: Game) -> str:
    """Return a digest of how a game plays. Frames are bytes, so it allows for no rounding."""
    steps = _random_play(game)
    states = np.stack([step.state for step in steps])
    rewards = np.array([step.reward for step in steps], np.float32).tolist()
    others = [checksum(step) for step in steps if step.others]
    return digest(states, rewards, *others, imported_modules_digest(files_run()))


@torch.no_grad()
def _answers(game: Game, policy: nn.Module) -> tuple[Answer, ...]:
    """Return the policy's answers on a few states, and whether it plays as a DQN."""
    steps = _random_play(game)
    asked = slice(None, None, max(1, len(steps) // 4))
    function = policy
    if is_recurrent(policy) or takes_others(policy):
        contexts = [context for _, context in with_contexts(policy, steps)]
        function = bind(policy, *contexts[asked])
    outputs = function(to_float(np.stack([step.state for step in steps[asked]]))).double()
    if not is_continuous(policy):
        outputs = outputs.log_softmax(1).clamp(min=-50)
    return summarise(outputs), summarise(getattr(policy, "outputs_q_values", False))


@lru_cache(maxsize=2)
def _policy(agent: AgentSpec, device: str) -> nn.Module:
    policy = agent._module()
    is_same = agent_digest(policy) == agent.weights_digest
    if is_same and agent.fingerprint:
        here = {"on_env": _answers(agent.game, policy), "hardware": hardware("cpu")}
        is_same = agent.fingerprint.model_copy(update=here).matches(agent.fingerprint)
    if not is_same:
        raise RunError(
            f"{agent.name} has other weights or code than when the run began. Leave its files "
            "alone during a run, load or seed every weight of your own module, and restart any "
            "cluster after changing it."
        )
    return policy.to(device)
