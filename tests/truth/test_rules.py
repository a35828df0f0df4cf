import math
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from agents import find_game
from bench.truth.certificate import MarkedState, localization, pointing
from bench.truth.marks import NAMES, Canvas, pattern
from bench.truth.rules import RULES, targets

RULE = {rule.name: rule for rule in RULES}


def test_marks_are_equally_bright_and_all_differ():
    squares = [pattern(name, 1) for name in NAMES]
    assert {(square.shape, square.mean()) for square in squares} == {((6, 6), 127.5)}
    assert len({square.tobytes() for square in squares}) == 9


@given(st.sampled_from(["seaquest", "enduro", "mspacman", "mario"]), st.integers(0, 2**31))
def test_marks_lie_apart_in_the_play_area(name, seed):
    game = find_game(name)
    canvas, outside = Canvas.of(game, (4, 84, 84)), np.ones((84, 84), bool)
    outside[game.play_area.within(84, 84)] = False
    places = canvas.scatter(4, np.random.RandomState(seed))
    assert not (canvas.regions(places) & outside).any()
    assert all(math.dist(*pair) >= 13 for pair in combinations(places, 2))


@pytest.mark.parametrize(
    ("rule", "present", "twin_a", "twin_b"),
    [
        ("one", [1, 0], [1, 0], [0, 0]),
        ("both", [1, 0, 1, 1], [0, 0], [1, 0]),
        ("either", [0, 1, 0, 0], [1, 0], [0, 0]),
        ("rival", [1, 0], [1, 0], [0, 1]),
        ("rival", [1, 1], [0.5, 0.5], [0.5, 0.5]),
        ("frame", [0, 1], [0, 0], [1, 0]),
    ],
)
def test_what_each_twin_is_called_to_do(rule, present, twin_a, twin_b):
    calls = [RULE[rule].calls(twin, np.array(present, bool)).tolist() for twin in (0, 1)]
    assert calls == [twin_a, twin_b]


def test_targets_by_hand():
    own, calls = np.array([[0.5, 0.3, 0.2]] * 3), np.array([[0, 0], [1, 0], [0.5, 0.5]])
    expected = [[0.5, 0.3, 0.2], [0.05, 0.03, 0.92], [0.05, 0.48, 0.47]]
    np.testing.assert_allclose(targets(own, calls, [2, 1]), expected)


def test_the_rule_of_frames_marks_the_oldest_and_the_newest_alone():
    canvas = Canvas.of(find_game("seaquest"), (4, 84, 84))
    marked = MarkedState(np.full(canvas.shape, 7, np.uint8), RULE["frame"], canvas, seed=0)
    changed, (oldest, newest) = marked.state != 7, canvas.regions(marked.places)
    assert (changed == [oldest, oldest & False, oldest & False, newest]).all()


def test_scores_by_hand():
    rank = np.array([[0, 5, 2, 3, 1, 4]])
    first, second, third, fourth = np.eye(6, dtype=bool)[:4, None]
    truth, decoys = np.array([first, fourth]), np.array([second, third])
    assert pointing(rank, truth, decoys) == 3 / 4
    live = np.array([[1, 1, 1, 1, 0, 1]], bool)  # The top two live pixels are at 0 and 2.
    assert localization(rank, live, truth) == 1 / 2


@pytest.mark.parametrize(
    ("shape", "rule", "words"), [((1, 84, 84), "frame", "one frame"), ((4, 20, 20), "one", "small")]
)
def test_a_game_that_does_not_suit_a_rule_says_why(shape, rule, words):
    assert words in RULE[rule].obstacle(Canvas.of(find_game("toy"), shape))
