import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from bench.metrics.curves import areas, curves, sample_points
from bench.metrics.ranking import ranks
from explainers import Overlays
from tests.peers import looped_curves


def curves_in_order(policy, state, reference, action, order, max_points=0):
    rank = np.argsort(order).reshape(state.shape[1:])
    live = (state != reference).any(0).numpy()
    return curves(Overlays(policy, state, reference), action, rank, live, max_points)


def test_curves_equal_a_one_pixel_at_a_time_loop_on_a_real_state(seaquest):
    policy, data = seaquest
    sample = policy, data.states[0], data.references[0], int(data.actions[0])
    order = np.random.RandomState(0).permutation(84 * 84)
    expected = looped_curves(*sample, order, 56)

    found = curves_in_order(*sample, order)

    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(found[:, 1:], expected, atol=1e-5, rtol=0)
    assert areas(found)["deletion@0.25"] == pytest.approx(expected[1, :1764].mean(), abs=1e-5)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
@given(st.integers(0, 2**31), st.sampled_from([0.0, 0.1, 0.6, 1.0]), st.integers(1, 4))
def test_curves_equal_the_loop_for_any_share_of_live_pixels(activation, seed, share, channels):
    torch.manual_seed(seed)
    policy = nn.Sequential(nn.Conv2d(channels, 2, 2), activation(), nn.Flatten(), nn.Linear(24, 3))
    state, noise = torch.rand(2, channels, 4, 5)
    reference = torch.where(torch.rand(4, 5) < share, noise, state)
    order = np.random.RandomState(seed).permutation(20)

    found = curves_in_order(policy, state, reference, 1, order)

    expected = looped_curves(policy, state, reference, 1, order)
    np.testing.assert_allclose(found[:, 1:], expected, atol=1e-5)


def test_an_area_is_the_mean_from_the_first_step():
    insertion = np.arange(9) / 10
    found = areas(np.stack([insertion, 1 - insertion]))
    assert found["insertion@0.25"] == pytest.approx(0.15)
    assert found["insertion@1.0"] == pytest.approx(0.45)
    assert found["deletion@0.5"] == pytest.approx(0.75)


@given(st.integers(0, 8000), st.integers(2, 600))
def test_capped_points_rise_from_none_to_all_within_the_cap(live, cap):
    points = sample_points(live, cap)
    assert (points[0], points[-1]) == (0, live)
    assert (np.diff(points) > 0).all()
    assert len(points) == (live + 1 if live <= cap else cap)


class CountsPixels(nn.Module):
    def forward(self, states):
        share = states.double().mean((1, 2, 3))
        return torch.stack([share, 1 - share], dim=1).log()


def test_a_capped_curve_is_exact_for_a_policy_that_counts_pixels():
    state, reference = torch.ones(1, 20, 20), torch.zeros(1, 20, 20)
    found = curves_in_order(CountsPixels(), state, reference, 0, np.arange(400), max_points=9)
    np.testing.assert_allclose(found, [np.linspace(0, 1, 401), np.linspace(1, 0, 401)], atol=1e-12)


@pytest.mark.parametrize("rescale", [np.exp, lambda m: 1e-200 * m, lambda m: m**3 - 7])
def test_curves_ignore_a_monotone_rescaling(toy, rescale):
    policy, data = toy
    state, reference = data.states[0], data.references[0]
    saliency = np.random.RandomState(0).randint(0, 9, (48, 48)).astype(float)
    plain, rescaled = (
        curves_in_order(policy, state, reference, 1, np.argsort(ranks(m, state.numpy()), axis=None))
        for m in (saliency, rescale(saliency))
    )
    np.testing.assert_equal(plain, rescaled)
