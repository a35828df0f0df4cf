"""Playing a game, and playing it again from its seed and actions."""

import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from typing import Protocol

import numpy as np
import torch
from gymnasium import Env
from gymnasium.spaces import Box
from torch import Tensor, nn

from agents.compound import Parts, parts_of_action
from agents.contexts import Context, Memory, as_tensors, is_recurrent, respond, takes_others
from agents.continuous import is_continuous
from agents.errors import AgentError
from agents.games import Game
from agents.games.observations import Others
from agents.masks import legal_actions, uses_action_masks
from agents.references import to_float
from explainers.maps import channels_per_frame
from explainers.targets import is_masked

EPSILON = 0.05
"""How often a Q-network acts at random. Its outputs are not logits, so they are not sampled."""
FIRE = 1

Action = int | np.ndarray
"""It is a number, or (D,) values if the game's actions are continuous or compound."""
View = Callable[[np.ndarray], np.ndarray]
"""It turns each state of an episode into what the agent is shown."""


class Player(Protocol):
    """Chooses the action in a state. It is given `legal` only by a game that has action masks."""

    def __call__(self, state: np.ndarray, legal: np.ndarray | None = None) -> Action: ...


@dataclass(frozen=True)
class Step:
    """A step is a state, the action that was taken in it, and the reward that followed."""

    state: np.ndarray
    screen: np.ndarray | None
    action: Action
    reward: float
    legal: np.ndarray | None = None
    """In a game that has action masks, these (K,) booleans say which actions the state allows."""
    others: Others | None = None
    """The other entries of a `Dict` observation."""
    forgot: bool = False
    """Whether the player's memory was cleared before this step, after a lost life."""
    lost_life: bool = False
    """Whether this step cost a life. Only `play` tells."""


@torch.no_grad()
def action_probabilities(policy: nn.Module, state: np.ndarray) -> np.ndarray:
    """Return the softmax of a policy's outputs for a uint8 state. It must need no context."""
    return policy(to_float(state)[None]).double()[0].softmax(0).numpy()


class _Follower:
    """This shows a policy the states of one episode in turn, and carries its memory along."""

    def __init__(self, policy: nn.Module, view: View | None = None) -> None:
        self.policy = policy
        self.view = view
        self.memory: Memory = None
        self.others: Others | None = None
        """The other entries that go with the next state."""

    def context(self, legal: np.ndarray | None) -> Context:
        """Return the context of the next state, in which these actions are `legal`."""
        heeds_masks = legal is not None and uses_action_masks(self.policy)
        others = as_tensors(self.others) if takes_others(self.policy) else None
        return Context(self.memory, torch.tensor(legal) if heeds_masks else None, others)

    @torch.no_grad()
    def see(self, state: np.ndarray, legal: np.ndarray | None) -> Tensor:
        """Return the policy's outputs for the next state."""
        if self.view:
            state = self.view(state)
        outputs, self.memory = respond(self.policy, to_float(state)[None], [self.context(legal)])
        return outputs[0]


def with_contexts(
    policy: nn.Module, steps: Iterable[Step], forgot: Collection[int] = ()
) -> Iterator[tuple[Step, Context]]:
    """Yield each step with the context that the policy has there.

    The steps must be all those of one episode, from its start. If they are replayed, `forgot` has
    the numbers of those before which the agent's memory was cleared.
    """
    follower = _Follower(policy)
    for number, step in enumerate(steps):
        follower.others = step.others
        if step.forgot or number in forgot:
            follower.memory = None
        yield step, follower.context(step.legal)
        if is_recurrent(policy):
            follower.see(step.state, step.legal)


class _Sampling(_Follower):
    def __init__(self, policy: nn.Module, seed: int, view: View | None) -> None:
        super().__init__(policy, view)
        self.random = np.random.RandomState(seed)

    def __call__(self, state: np.ndarray, legal: np.ndarray | None = None) -> Action:
        outputs = self.see(state, legal).double()
        if is_continuous(self.policy):
            if not outputs.isfinite().all():
                raise AgentError(f"The agent gave the action {outputs.tolist()}. Keep it finite.")
            return outputs.float().numpy()
        if parts := parts_of_action(self.policy):
            return np.array([self._choose(part) for part in parts.split(outputs)])
        return self._choose(outputs)

    def _choose(self, outputs: Tensor) -> int:
        if not getattr(self.policy, "outputs_q_values", False):
            return int(self.random.choice(len(outputs), p=outputs.softmax(0).numpy()))
        if self.random.rand() < EPSILON:
            return _draw(self.random, len(outputs), ~is_masked(outputs).numpy())
        return int(outputs.argmax())


def sampling(policy: nn.Module, seed: int, view: View | None = None) -> Player:
    """Return a player for one episode, which acts as the agent does in training.

    Continuous actions are played exactly as the agent gives them, without noise.
    """
    return _Sampling(policy, seed, view)


def at_random(actions: int | Box | Parts, seed: int) -> Player:
    """Return a player that draws uniformly from those of `Game.actions` that the game allows."""
    random = np.random.RandomState(seed)
    if isinstance(actions, Box):
        low, high = actions.low, actions.high
        return lambda state, legal=None: random.uniform(low, high).astype(np.float32)
    if isinstance(actions, Parts):
        return lambda state, legal=None: _draw_parts(random, actions.sizes, legal)
    return lambda state, legal=None: _draw(random, actions, legal)


def _draw_parts(
    random: np.random.RandomState, sizes: Sequence[int], allowed: np.ndarray | None
) -> np.ndarray:
    """Draw one of the `allowed` values for each part of a compound action."""
    if allowed is None:
        allowed = np.ones(sum(sizes), bool)
    by_part = np.split(allowed, np.cumsum(sizes)[:-1])
    return np.array([_draw(random, len(part), part) for part in by_part])


def _draw(random: np.random.RandomState, actions: int, allowed: np.ndarray | None) -> int:
    """Draw one of the `allowed` actions uniformly, or any action if none is singled out."""
    if allowed is None or not allowed.any():
        return int(random.randint(actions))
    choices = np.flatnonzero(allowed)
    return int(choices[random.randint(len(choices))])


class _Recording:
    def __init__(self, actions: Sequence[Action]) -> None:
        self.remaining = iter(actions)

    def __call__(self, state: np.ndarray, legal: np.ndarray | None = None) -> Action:
        return _plain(next(self.remaining))


def _plain(action: Action) -> Action:
    """Return a discrete action as a Python integer, and any other as it is."""
    return action if np.ndim(action) else int(action)


def from_trace(actions: Sequence[Action]) -> Player:
    """Return a player that takes exactly these actions, to which `play` adds none."""
    return _Recording(actions)


def play(
    game: Game,
    player: Player,
    seed: int,
    max_steps: int | None = None,
    screens: bool = False,
) -> Iterator[Step]:
    """Yield the steps of one episode in a new emulator, until it ends, `max_steps` or a stall.

    A user's game is refused at the episode's end, if playing it again gives other states.
    """
    steps = _episode(game, player, seed, max_steps, screens)
    if game.kind != "user" or isinstance(player, _Recording):
        yield from steps
        return
    actions, checksums = [], []
    for step in steps:
        actions.append(step.action)
        checksums.append(checksum(step))
        yield step
    again = islice(_episode(game, from_trace(actions), seed, max_steps, False), len(actions))
    if [checksum(step) for step in again] != checksums:
        raise AgentError(
            f"{game.function} gave other frames for the same seed and actions, so its episodes "
            "cannot be stored. Pass `seed` on in every `reset`, and draw every random number from "
            "the environment's `np_random`."
        )


def checksum(step: Step) -> int:
    """Return a checksum of all that a step's observation holds."""
    value = zlib.crc32(step.state.tobytes())
    for entry in (step.others or {}).values():
        value = zlib.crc32(entry.tobytes(), value)
    return value


def replay_steps(
    game: Game, seed: int, actions: Sequence[Action], wanted: Iterable[int], screens: bool = False
) -> Iterator[Step]:
    """Yield the `wanted` steps of a recorded episode in order, as `play` gave them.

    Steps count from 0, and any that the episode does not reach are left out. Drawing takes longer
    than emulating, so an Atari game draws only the frames that a wanted state holds.
    """
    wanted = set(wanted)
    if not wanted:
        return
    with game.make() as env:
        state, _ = env.reset(seed=seed)
        stack = len(state)
        for index, action in enumerate(map(_plain, actions[: max(wanted) + 1])):
            if index in wanted:
                kept = np.array(state, order="C")
                screen = _screen(game, env, kept) if screens else None
                legal = legal_actions(env)
                others = getattr(env, "others", None)
            holding_its_frame = range(index + 1, index + 1 + stack)
            if hasattr(env, "step_unseen") and wanted.isdisjoint(holding_its_frame):
                reward, is_over = env.step_unseen(action)
            else:
                state, reward, terminated, truncated, _ = env.step(action)
                is_over = terminated or truncated
            if index in wanted:
                yield Step(kept, screen, action, float(reward), legal, others)
            if is_over:
                return


def _episode(
    game: Game, player: Player, seed: int, max_steps: int | None, screens: bool
) -> Iterator[Step]:
    with game.make() as env:
        # In training, SB3's and CleanRL's wrappers press FIRE for the agent, so it never learns to.
        waits_for_fire = game.waits_for_fire or getattr(env, "waits_for_fire", False)
        presses_fire = waits_for_fire and not isinstance(player, _Recording)
        forgets = _forgets_at_lost_life(game, env, player)
        state, _ = env.reset(seed=seed)
        last_rewarded_step = 0
        lives = 0
        lost_a_life = False
        for step in count(1):
            state = np.array(state, order="C")
            screen = _screen(game, env, state) if screens else None
            legal = legal_actions(env)
            others = getattr(env, "others", None)
            forgot = forgets and lost_a_life
            if isinstance(player, _Follower):
                player.others = others
                if forgot:
                    player.memory = None
            action: Action
            if lost_a_life and presses_fire:
                action = FIRE
                if isinstance(player, _Follower):  # A memory takes in every state.
                    player.see(state, legal)
            elif legal is None:
                action = player(state)
            else:
                action = player(state, legal)
            following, reward, terminated, truncated, info = env.step(action)
            lives_left = info.get("lives", 0) if isinstance(info, dict) else 0
            lost_a_life = lives_left < lives
            lives = lives_left
            yield Step(state, screen, action, float(reward), legal, others, forgot, lost_a_life)
            state = following
            if float(reward) > 0:
                last_rewarded_step = step
            if terminated or truncated:
                return
            has_stalled = step - last_rewarded_step >= game.patience
            if max_steps and (step >= max_steps or has_stalled):
                return


def _forgets_at_lost_life(game: Game, env: Env, player: Player) -> bool:
    """Return whether the player has a memory that began afresh with each life in training."""
    if not (isinstance(player, _Follower) and is_recurrent(player.policy)):
        return False
    if game.kind == "atari":
        return getattr(player.policy, "forgets_at_lost_life", False)
    return getattr(env, "had_life_episodes", False)


def _screen(game: Game, env: Env, state: np.ndarray) -> np.ndarray:
    """Return an (h,w,3) picture that covers exactly what the state covers."""
    if game.kind in ("atari", "mario"):
        return np.asarray(env.render())
    depth = channels_per_frame(len(state), env)
    if depth == 3:
        return np.stack(list(state[-3:]), axis=-1)
    return np.stack([state[-depth:].max(0)] * 3, axis=-1)
