"""Playing a game, and playing it again from its seed and actions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np
import torch
from gymnasium import Env
from torch import nn

from agents.games import Game
from agents.references import to_float

EPSILON = 0.05
"""How often a Q-network acts at random. Its outputs are not logits, so they are not sampled."""

Player = Callable[[np.ndarray], int]


@dataclass(frozen=True)
class Step:
    """A state, and what followed from it."""

    state: np.ndarray
    screen: np.ndarray | None
    action: int
    reward: float


def action_probabilities(policy: nn.Module, state: np.ndarray) -> np.ndarray:
    with torch.no_grad():
        return policy(to_float(state)[None])[0].double().softmax(0).numpy()


def sampling(policy: nn.Module, seed: int) -> Player:
    """Plays as the agent does in training."""
    random = np.random.RandomState(seed)

    def choose(state: np.ndarray) -> int:
        p = action_probabilities(policy, state)
        if getattr(policy, "outputs_q_values", False):
            return int(random.randint(len(p)) if random.rand() < EPSILON else p.argmax())
        return int(random.choice(len(p), p=p))

    return choose


def at_random(actions: int, seed: int) -> Player:
    random = np.random.RandomState(seed)
    return lambda state: int(random.randint(actions))


def from_trace(actions: Sequence[int]) -> Player:
    remaining = iter(actions)
    return lambda state: int(next(remaining))


def play(
    game: Game,
    player: Player,
    seed: int,
    max_steps: int | None = None,
    screens: bool = False,
) -> Iterator[Step]:
    """One episode in a new emulator: a whole game, or up to `max_steps` or a stall."""
    with game.make() as env:
        state, _ = env.reset(seed=seed)
        last_reward = 0
        for step in count(1):
            state = np.array(state)
            screen = _screen(game, env, state) if screens else None
            action = player(state)
            following, reward, terminated, truncated, _ = env.step(action)
            yield Step(state, screen, action, float(reward))
            state = following
            last_reward = step if float(reward) > 0 else last_reward
            capped = max_steps and (step >= max_steps or step - last_reward >= game.patience)
            if terminated or truncated or capped:
                return


def _screen(game: Game, env: Env, state: np.ndarray) -> np.ndarray:
    """An (h,w,3) picture that covers exactly what the state covers."""
    if game.kind in ("atari", "mario"):
        return np.asarray(env.render())
    return np.stack(list(state) if len(state) == 3 else [state[-1]] * 3, axis=-1)
