import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bench.engine.measures import Scene, auc, budgets
from bench.metrics.curves import areas, curves, sample_points
from tests.peers import looped_curves


def scene_of(policy, data, index, saliency):
    state, reference = (
        (255 * x[index]).round().byte().numpy() for x in (data.states, data.references)
    )
    return Scene(policy, "cpu", state, reference, int(data.actions[index]), saliency, False)


def test_curves_equal_a_one_pixel_at_a_time_loop_on_a_real_state(seaquest):
    policy, data = seaquest
    scene = scene_of(policy, data, 0, np.random.RandomState(0).rand(84, 84))
    order = np.argsort(-scene.saliency, axis=None)
    expected = looped_curves(policy, data.states[0], data.references[0], scene.action, order, 56)

    found = curves(lambda m: scene.probabilities(m)[:, scene.action], scene.rank, scene.live)

    assert np.ptp(expected) > 0.01
    np.testing.assert_allclose(found[:, 1:], expected, atol=1e-5, rtol=0)
    assert areas(found)["deletion@0.25"] == pytest.approx(expected[1, :1764].mean(), abs=1e-5)


@given(st.integers(0, 2**31), st.sampled_from([0.0, 0.1, 0.6, 1.0]), st.integers(1, 4))
def test_curves_equal_the_loop_for_any_share_of_live_pixels(seed, share, channels):
    torch.manual_seed(seed)
    random = np.random.RandomState(seed)
    policy = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(channels * 20, 3))
    state, noise = random.randint(0, 256, (2, channels, 4, 5), np.uint8)
    reference = np.where(random.rand(4, 5) < share, noise, state)
    scene = Scene(policy, "cpu", state, reference, 1, random.rand(4, 5), False)
    images = (torch.tensor(x) / 255 for x in (state, reference))
    expected = looped_curves(policy, *images, 1, np.argsort(-scene.saliency, axis=None))

    found = curves(lambda m: scene.probabilities(m)[:, 1], scene.rank, scene.live)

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


def test_a_capped_curve_is_exact_for_a_policy_that_counts_pixels():
    rank, live = np.arange(400).reshape(20, 20), np.ones((20, 20), bool)
    found = curves(lambda masks: masks.mean((1, 2)), rank, live, max_points=9)
    np.testing.assert_allclose(found, [np.linspace(0, 1, 401), np.linspace(1, 0, 401)], atol=1e-12)


@pytest.mark.parametrize("rescale", [np.exp, lambda m: 1e-200 * m, lambda m: m**3 - 7])
def test_rank_metrics_ignore_a_monotone_rescaling(toy, rescale):
    saliency = np.random.RandomState(0).randint(0, 9, (48, 48)).astype(float)
    plain, rescaled = (scene_of(*toy, 0, m) for m in (saliency, rescale(saliency)))
    np.testing.assert_equal(auc(plain, 0) | budgets(plain), auc(rescaled, 0) | budgets(rescaled))
