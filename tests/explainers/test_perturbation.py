"""The methods that perturb a state, against outside values and implementations."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import explainers
from explainers.contract import Case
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
    expected = peers.one_probe_at_a_time(policy, state, action, score, stride=10)
    found = explainers.create(name, policy, reference, stride=10).explain(state, action)
    assert expected.max() > 1e-4
    np.testing.assert_allclose(found[::10, ::10], expected, atol=1e-4 * expected.max() + 1e-5)
    between = 0.6 * found[::10, :80:10] + 0.4 * found[::10, 10::10]
    np.testing.assert_allclose(found[::10, 4:80:10], between)


@pytest.mark.parametrize(
    ("name", "score"), [("greydanus", peers.greydanus_score), ("sarfa", peers.sarfa_score)]
)
def test_probes_can_blend_in_the_reference(sample, name, score):
    policy, state, reference, action = sample
    expected = peers.one_probe_at_a_time(policy, state, action, score, reference, stride=12)
    explainer = explainers.create(name, policy, reference, perturb="reference", stride=12)
    found = explainer.explain(state, action)[::12, ::12]
    assert expected.max() > 1e-3
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max() + 1e-5)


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


def test_the_stock_lime_equals_the_library_with_every_default():
    from lime.lime_image import LimeImageExplainer

    case = Case.synthetic(channels=3)
    state = 0.2 * case.states[0]
    state[0, :16] += 0.8  # Strong colours give the stock segmenter several segments.
    state[2, :, 20:] += 0.8

    def classify(images):
        return case.policy(torch.tensor(images).float().permute(0, 3, 1, 2)).softmax(1).numpy()

    image = state.permute(1, 2, 0).double().numpy()
    found = LimeImageExplainer(random_state=5).explain_instance(image, classify, random_seed=5)
    expected = np.zeros(found.segments.shape)
    for segment, weight in found.local_exp[1]:
        expected[found.segments == segment] = weight
    ours = explainers.create("lime-stock", case.policy, case.reference, seed=5)
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(ours.explain(state, 1), expected, atol=1e-5)


@given(
    height=st.integers(3, 14),
    width=st.integers(3, 14),
    window=st.integers(1, 3),
    overlap=st.integers(0, 2),
    live_share=st.sampled_from([0, 0.05, 1]),
)
def test_occlusion_equals_captums(height, width, window, overlap, live_share):
    torch.manual_seed(0)
    policy = nn.Sequential(nn.Flatten(), nn.Linear(2 * height * width, 8), nn.Tanh())
    reference = torch.rand(2, height, width)
    state = reference + (torch.rand(height, width) < live_share) * torch.rand(2, height, width)
    stride = max(1, window - overlap)
    expected = peers.captum_occlusion(policy, state, reference, 1, window, stride)
    pixel = 84 / min(height, width)  # The options are lengths in a frame of 84.
    lengths = {"window": round(window * pixel), "stride": round(stride * pixel)}
    found = explainers.create("occlusion", policy, reference, **lengths)
    np.testing.assert_allclose(found.explain(state, 1), expected, atol=2e-6)


def test_occlusion_is_the_loss_from_hiding_a_square(sample):
    policy, state, reference, action = sample
    found = explainers.create("occlusion", policy, reference, window=42, stride=42)
    hidden = state.clone()
    hidden[:, 42:, :42] = reference[:, 42:, :42]
    ends = policy(torch.stack([state, hidden])).log_softmax(1)[:, action].tolist()
    assert found.explain(state, action)[50, 5].item() == pytest.approx(ends[0] - ends[1], abs=1e-5)


@pytest.mark.parametrize("blocks", [0, 1, 2, 4])
def test_kernel_shap_nears_the_exact_shapley_values(blocks):
    case = Case.synthetic()
    state, reference = torch.zeros(2, 4, 32, 40)
    for block in range(blocks):
        state[:, 4 + 4 * block : 8 + 4 * block, 8 * block : 8 * block + 4] = 1
    policy = nn.Sequential(*case.policy, nn.Linear(3, 3, bias=False).requires_grad_(False))
    policy[-1].weight.copy_(20 * torch.eye(3))
    shap = explainers.create("kernel-shap", policy, reference, segmenter="felzenszwalb")
    expected = peers.shapley_values(policy, state, reference, 1, shap.segment(state))
    assert len(np.unique(expected)) == blocks + 1
    found = shap.explain(state, 1)
    np.testing.assert_allclose(found, expected, atol=0.06 * np.abs(expected).max())


def test_kernel_shap_equals_captums_where_every_segment_is_live(sample):
    policy, state, _, action = sample
    reference = 1 - state
    shap = explainers.create("kernel-shap", policy, reference, seed=3, samples=150, segments=20)
    segments = shap.segment(state)
    expected = peers.captum_kernel_shap(policy, state, reference, action, segments, 150, seed=3)
    np.testing.assert_allclose(shap.explain(state, action), expected, atol=0.01 * expected.max())


def test_kernel_shap_finds_each_segments_part_where_the_parts_add_up():
    torch.manual_seed(0)
    state, parts = torch.rand(1, 24, 24), torch.randn(24, 24) / 200

    class Additive(nn.Module):
        def forward(self, states):
            p = 0.5 + (states * parts).sum((1, 2, 3))
            return torch.stack([p, 1 - p], dim=1).log()

    shap = explainers.create("kernel-shap", Additive(), torch.zeros_like, samples=300)
    segments = shap.segment(state)
    assert segments.max() > 80
    expected = np.bincount(segments.ravel(), (state * parts).ravel())[segments]
    np.testing.assert_allclose(shap.explain(state, 0), expected, atol=1e-4 * expected.max())


def test_kernel_shaps_values_add_up_to_the_change_from_the_reference(sample):
    policy, state, reference, action = sample
    shap = explainers.create("kernel-shap", policy, reference, samples=200)
    _, one_pixel_each = np.unique(shap.segment(state), return_index=True)
    total = shap.explain(state, action).flatten()[one_pixel_each].sum().item()
    ends = policy(torch.stack([state, reference])).softmax(1)[:, action].tolist()
    assert total == pytest.approx(ends[0] - ends[1], abs=1e-3)


@pytest.mark.parametrize("name", ["lime", "kernel-shap", "sarfa", "greydanus", "occlusion"])
def test_a_map_is_the_same_from_small_batches(name, monkeypatch):
    case = Case.synthetic()
    explainer = explainers.create(name, case.policy, case.reference)
    whole = explainer.explain(case.states[0], 1)
    monkeypatch.setattr("explainers.masking.MASK_VALUES", 25 * 32 * 40)
    split = explainer.explain(case.states[0], 1)
    torch.testing.assert_close(split, whole, rtol=0, atol=1e-3 * whole.abs().max())
