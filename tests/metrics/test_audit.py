import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import spearmanr

from agents import find_game
from agents.references import Reference, to_float
from bench.identity import Identity
from bench.maps.spec import ExplainerSpec
from bench.metrics import Case
from bench.metrics.altered_agents import blind_share, half, randomized
from bench.metrics.altered_questions import (
    CleanReference,
    Stability,
    Steering,
    middle_action,
    with_noise,
)
from bench.metrics.audit import (
    Budgets,
    Counterfactual,
    connected_objects,
    gini,
    importance_shares,
    leading_objects,
)
from bench.metrics.ranking import rank_correlation
from explainers.wrappers import Blinded

small = arrays(float, (3, 4), elements=st.integers(0, 5))


@given(small.filter(np.any))
def test_gini_is_half_the_relative_mean_difference(mask):
    expected = np.abs(mask.ravel()[:, None] - mask.ravel()).mean() / (2 * mask.mean())
    assert gini(mask) == pytest.approx(expected)


@given(small, small)
def test_rank_correlation_is_spearmans_on_live_pixels(first, second):
    live = np.arange(12).reshape(3, 4) % 3 > 0
    found = rank_correlation(first, second, live)
    if np.ptp(first[live]) and np.ptp(second[live]):
        assert found == pytest.approx(spearmanr(first[live], second[live]).statistic)
    else:
        assert math.isnan(found)


def test_blind_share_by_hand():
    # Five live pixels are visible, so k is 2. The top two live ones are at x = 1 and x = 9.
    rank = np.array([[0, 1, 9, 8, 7, 6, 5, 4, 3, 2]])
    live, left = np.arange(10)[None] > 0, half("left", 1, 10)
    assert blind_share(rank, live, left) == 0.5
    assert math.isnan(blind_share(rank, live & ~left, left))


def test_the_middle_action():
    assert middle_action(np.array([0.1, 3, 2, -1, 1])) == 4
    assert middle_action(np.array([1.0, 0.0])) == 1


def three_lamps(saliency, action):
    """Lamps at x = 0, 2 and 4 give logits 3, 2 and 1 to actions 0, 1 and 2."""
    layer = torch.nn.Linear(5, 3, bias=False)
    layer.weight.data = torch.tensor([[3.0, 0, 0, 0, 0], [0, 0, 2, 0, 0], [0, 0, 0, 0, 1]])
    state = np.array([[[255, 0, 255, 0, 255]]], np.uint8)
    policy = torch.nn.Sequential(torch.nn.Flatten(), layer)
    black = Reference("black", find_game("toy"), state, state)
    spec = ExplainerSpec("made up", None, Identity(name="made up"))
    return Case(policy, state, black, action, np.array([saliency]), spec)


def test_agreement_and_distance_by_hand():
    found = Budgets().measure(three_lamps([0.5, 9, 1, 9, 0], action=0))
    # A quarter keeps lamp 1: softmax(0,2,0). Half keeps lamps 1 and 0: softmax(3,2,0).
    assert (found["agreement@25"], found["agreement@50"]) == (0, 1)
    assert found["distance@25"] == pytest.approx(0.665241 - 0.106507, abs=1e-5)
    assert found["distance@50"] == pytest.approx(0.090031 - 0.035119, abs=1e-5)


def test_steering_by_hand():
    assert Steering().measure(three_lamps([0.0, 0, 1, 0, 0], action=1)) == {"steering": 1}
    assert Steering().measure(three_lamps([1.0, 0, 0, 0, 0], action=1)) == {"steering": 0}


@pytest.mark.parametrize(("saliency", "flips"), [([1.0, 0, 0, 0, 0], 1), ([0.0, 0, 1, 0, 0], 0)])
def test_counterfactual_flip_by_hand(saliency, flips):
    found = Counterfactual().measure(three_lamps(saliency, action=0))
    assert found == {"counterfactual_flip": flips, "counterfactual_flip_random": 1 / 3}


def test_object_shares_ignore_what_is_below_the_mean():
    objects = connected_objects(np.array([[1, 0, 0, 1, 0, 1], [0, 1, 0, 0, 0, 0]], bool))
    mask = np.array([[0.6, 0, 0, 0.3, 0, 0.1], [0, 0.6, 0, 0, 0, 0]])
    assert importance_shares(mask, objects) == pytest.approx([0.8, 0.2, 0])
    assert leading_objects(np.array([0.04, 0.26, 0.7])) == [2, 1]


def test_a_blinded_agent_ignores_the_hidden_half_alone(seaquest):
    policy, data = seaquest
    blind = Blinded(policy, torch.tensor(half("left", 84, 84)), data.references[0])
    state = data.states[:1].clone().requires_grad_()
    blind(state).max().backward()
    assert not state.grad[..., :42].any()
    assert state.grad[..., 42:].any()


def test_randomising_changes_every_weight_of_a_copy(seaquest):
    policy, _ = seaquest
    pairs = zip(policy.parameters(), randomized(policy).parameters(), strict=True)
    assert all((old != new).float().mean() > 0.99 for old, new in pairs)


def test_noise_is_one_grey_level_on_live_pixels_and_keeps_the_reference():
    states = np.full((1, 2, 30, 30), 100, np.uint8)
    states[..., 0, 0] = 200
    blur = Reference("blur", find_game("toy"), states[0], states[0])
    live = (states != blur.of_pixels(states)).any(1)[0]

    noisy = with_noise(states[0], blur.of_pixels(states[0]))[None]
    reference = CleanReference(blur, states)

    assert (np.abs(noisy.astype(int) - states) == live).all()
    assert torch.equal(reference(to_float(noisy)), blur(to_float(states)))


def test_stability_by_hand():
    # On the three live pixels the ranks go from 1,2,3 to 1,3,2: 1 − 6·2 / (3·8).
    case = three_lamps([1.0, 9, 2, 9, 3], action=0)
    case.other_maps = [np.array([[1.0, 0, 3, 0, 2]])]
    assert Stability().measure(case) == {"stability": pytest.approx(0.5)}


def test_a_map_of_the_noise_is_unstable_and_one_of_the_lamps_is_stable(cli, plugins):
    cli.run(f"{plugins}/simple.py:LastBit", "--metrics", "stability")
    stability = cli.table("audit")["stability"]
    assert stability["lastbit"] < -0.9 < 0.99 < stability["contrast"]
