"""A few states of random play, on which a plugin is checked without any test set."""

from itertools import count

import numpy as np
import torch
from torch import nn

from agents import Game
from agents.choices import Choice
from agents.compound import parts_of_action
from agents.contexts import bind
from agents.play import Step, at_random, play, with_contexts
from agents.references import to_float


def in_random_play(game: Game, policy: nn.Module, size: int) -> tuple[nn.Module, np.ndarray]:
    """Return a policy as a run gives it to a plugin, and so many uint8 states of random play.

    The policy keeps the context of the last of those states.
    """
    with game.make() as env:
        actions = game.actions(env)
    steps: list[Step] = []
    contexts = []
    for seed in count():
        episode = play(game, at_random(actions, seed), seed, max_steps=size - len(steps))
        for step, context in with_contexts(policy, episode):
            steps.append(step)
            contexts.append(context)
        if len(steps) == size:
            break
    states = np.stack([step.state for step in steps])
    with torch.no_grad():
        outputs = bind(policy, *contexts)(to_float(states)).numpy()
    choice = Choice.of(
        parts_of_action(policy) or actions,
        outputs,
        played=np.array([step.action for step in steps]),
        held_out=outputs,
        temperature="auto" if getattr(policy, "outputs_q_values", False) else 1,
    )
    return choice.head(bind(policy, contexts[-1])), states
