"""RISE, LIME, Greydanus and SARFA against outside values and implementations."""

import numpy as np
import pytest
import torch

import explainers
from explainers.methods.sarfa import sarfa
from explainers.probes import probes
from tests import peers


@pytest.fixture
def sample(seaquest):
    policy, data = seaquest
    return policy, data.states[1], data.references[1], int(data.actions[1])


@pytest.mark.parametrize(
    ("q", "perturbed", "action", "score"),
    [
        ([2, 1, 0], [1, 1, 0], 0, 0.390888771357),
        ([2, 1, 0], [1, 0, 2], 0, 0.456111498984),
        ([0.5, -1, 3, 1.5], [1, 0, 1.5, 2], 2, 0.636088319312),
        ([1, 0], [0, 1], 0, 0.632120558829),
        ([2, 1, 0], [2, 0, 1], 1, 0.265556897187),
        ([2, 1, 0], [3, 1, 0], 0, 0),
        ([2, 1, 0], [7, 6, 5], 0, 0),
        ([1000, 999, 998], [999, 999, 998], 0, 0.390888771357),
    ],
)
def test_sarfa_equals_its_authors_values(q, perturbed, action, score):
    found = sarfa(torch.tensor(q).double(), torch.tensor([perturbed]).double(), action)
    assert found.item() == pytest.approx(score, abs=1e-11)


def test_the_probe_has_the_published_shape():
    middle, corner = probes(torch.tensor([[40, 40], [0, 0]]), (84, 84), 5.0).double()
    assert middle.sum().item() == pytest.approx(159.595188, rel=1e-6)
    assert middle[40, 45].item() == pytest.approx(0.611380, abs=1e-6)
    assert corner.sum().item() == pytest.approx(41.120359, rel=1e-6)


@pytest.mark.parametrize(
    ("name", "score"), [("greydanus", peers.greydanus_score), ("sarfa", peers.sarfa_score)]
)
def test_each_probes_score_lands_on_its_centre(sample, name, score):
    policy, state, reference, action = sample
    expected = peers.one_probe_at_a_time(policy, state, action, score)
    found = explainers.create(name, policy, reference).explain(state, action)
    np.testing.assert_allclose(found[::5, ::5], expected, atol=1e-4 * expected.max() + 1e-5)
    np.testing.assert_allclose(found[::5, 2:80:5], 0.6 * found[::5, :80:5] + 0.4 * found[::5, 5::5])


@pytest.mark.parametrize("backend", ["native", "torchray"])
def test_rise_equals_torchray_on_the_same_masks(sample, backend):
    pytest.importorskip("torchray")
    policy, state, reference, action = sample
    rise = explainers.create("rise", policy, reference, seed=3, masks=200, backend=backend)
    expected = peers.torchray_rise(
        policy, state, reference, action, torch.cat([*rise.masks(84, 84)])
    )
    np.testing.assert_allclose(rise.explain(state, action), expected, atol=1e-5)


def test_a_rise_mask_is_a_shifted_crop_of_an_upsampled_grid():
    (masks,) = explainers.create("rise", None, torch.zeros(1), seed=5, masks=3).masks(84, 70)
    grids = torch.tensor(np.random.RandomState(5).rand(3, 1, 7, 7) < 0.5).float()
    wholes = torch.nn.functional.interpolate(grids, (96, 80), mode="bilinear")[:, 0]
    shifts = [
        (y, x)
        for mask, whole in zip(masks, wholes, strict=True)
        for y, x in np.ndindex(12, 10)
        if torch.allclose(mask, whole[y : y + 84, x : x + 70], atol=1e-5)
    ]
    assert len(set(shifts)) == 3


def test_lime_equals_the_stock_library_on_the_same_segments_and_samples(sample):
    policy, state, reference, action = sample
    lime = explainers.create("lime", policy, reference, seed=7, samples=200)
    segments = lime.segment(state)
    expected = peers.stock_lime(policy, state, reference, action, segments, 200, seed=7)
    assert 50 <= segments.max() + 1 <= 150
    np.testing.assert_allclose(lime.explain(state, action), expected, atol=1e-5)


def test_the_stock_segmenter_is_the_librarys(sample):
    from lime.wrappers.scikit_image import SegmentationAlgorithm

    policy, state, reference, _ = sample
    stock = SegmentationAlgorithm("quickshift", kernel_size=4, max_dist=200, ratio=0.2, rng=0)
    found = explainers.create("lime", policy, reference, segmenter="stock").segment(state)
    np.testing.assert_array_equal(found, stock(np.dstack([state[-1].double()] * 3)))


def test_integrated_gradients_sum_to_the_change_from_the_reference(sample):
    policy, state, reference, action = sample
    ends = policy(torch.stack([state, reference])).log_softmax(1)[:, action].tolist()
    found = explainers.create("integrated-gradients", policy, reference, steps=200)
    assert found.explain(state, action).sum().item() == pytest.approx(ends[0] - ends[1], abs=0.02)


def test_occlusion_is_the_loss_from_hiding_a_square(sample):
    policy, state, reference, action = sample
    found = explainers.create("occlusion", policy, reference, window=42, stride=42)
    hidden = state.clone()
    hidden[:, 42:, :42] = reference[:, 42:, :42]
    ends = policy(torch.stack([state, hidden])).log_softmax(1)[:, action].tolist()
    assert found.explain(state, action)[0, 50, 5].item() == pytest.approx(
        ends[0] - ends[1], abs=1e-5
    )


def test_gradient_and_gradcam_equal_plain_autograd(sample):
    policy, state, reference, action = sample
    layers, inputs = list(policy), state[None].clone().requires_grad_()
    features = torch.nn.Sequential(*layers[:5])(inputs)
    score = torch.nn.Sequential(*layers[5:])(features).log_softmax(1)[0, action]
    at_input, at_features = torch.autograd.grad(score, (inputs, features))
    cam = (at_features.mean((2, 3), keepdim=True) * features).sum(1, keepdim=True).relu()
    cam = torch.nn.functional.interpolate(cam, (84, 84), mode="bilinear")[0, 0]
    for name, expected in (("gradient", at_input[0].abs()), ("gradcam", cam)):
        found = explainers.create(name, policy, reference).explain(state, action)
        torch.testing.assert_close(found, expected)
