"""Replaying chosen steps of an episode gives what playing all of it gave."""

import numpy as np
import pytest

from agents import find_game
from agents.games import atari
from agents.play import at_random, play, replay_steps
from bench.datasets.dataset import Replay
from bench.datasets.trace import Episode, encode, spread
from bench.identity import digest


@pytest.mark.parametrize(
    ("name", "actions", "max_steps"),
    [
        ("breakout", 4, None),  # A whole game, with FIRE pressed after each lost life.
        ("mspacman", 9, 280),  # It has no FIRE.
        ("mario", 5, 23),
        ("toy", 5, None),
    ],
)
def test_chosen_steps_are_those_of_plain_play(name, actions, max_steps):
    if name == "mario":
        pytest.importorskip("gym_super_mario_bros")
    game = find_game(name)
    played = list(play(game, at_random(actions, 0), seed=4, max_steps=max_steps, screens=True))
    taken = [step.action for step in played]
    rewarded = [index for index, step in enumerate(played) if step.reward]
    # The gaps are shorter than a stack, as long as one, and longer.
    wanted = sorted({0, 2, 5, 9, 14, 20, 21, *rewarded[-1:], len(played) - 1})

    replayed = replay_steps(game, 4, taken, reversed(wanted), screens=True)

    for index, step in zip(wanted, replayed, strict=True):
        np.testing.assert_array_equal(step.state, played[index].state)
        np.testing.assert_array_equal(step.screen, played[index].screen)
        assert (step.action, step.reward) == (played[index].action, played[index].reward)


def test_only_the_frames_of_wanted_states_are_drawn_and_none_after_the_game_is_over(monkeypatch):
    drawn = []
    draw = atari._frame
    monkeypatch.setattr(atari, "_frame", lambda screen: drawn.append(1) or draw(screen))
    always_fire = [1] * 2000  # This loses all five lives within 200 steps.
    steps = list(replay_steps(find_game("breakout"), 0, always_fire, [20, 22, 60, 1999]))
    assert len(steps) == 3
    assert len(drawn) == 1 + 6 + 4  # The reset's frame, frames 17 to 22, and frames 57 to 60.


def test_the_replay_job_stores_the_reward_that_followed_each_state():
    game = find_game("toy")
    played = list(play(game, at_random(5, 0), seed=0))
    chosen = [played[index] for index in spread(len(played), 20)]
    episode = Episode(
        split="test",
        seed=0,
        actions=encode(step.action for step in played),
        labels=encode(step.action for step in chosen),
        digest=digest(np.stack([step.state for step in chosen])),
        score=0,
    )
    rewards = Replay(game, episode).compute(cache=None)["rewards"]
    assert rewards.tolist() == [step.reward for step in chosen]
    assert set(rewards) == {0, 1}
