"""The built-ins suit frames of any size, and keep to the memory and the threads they are given."""

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info, threadpool_limits
from torch import nn

import explainers
from explainers import registry
from explainers.contract import Case
from explainers.fast import patterns, sparse
from explainers.maps import scaled, scaled_blur
from explainers.masking import IMAGE_VALUES, MASK_VALUES, Overlays
from explainers.wrappers import Tempered, count_queries


def test_lengths_scale_with_the_shorter_side():
    frames = (84, 84), (84, 200), (168, 168), (240, 320), (7, 7), (5, 5)
    assert [scaled(8, frame) for frame in frames] == [8, 8, 16, 23, 1, 1]
    assert [scaled_blur(3, (side, side)) for side in (84, 168, 42, 7)] == [3, 6, 1.5, 1]


@pytest.mark.parametrize("name", ["occlusion", "sarfa", "greydanus"])
@pytest.mark.parametrize("side", [5, 7, 10])
def test_the_one_pixel_that_matters_is_found_in_a_tiny_frame(name, side):
    head = nn.Linear(side * side, 2, bias=False).requires_grad_(False)
    head.weight.zero_()[0, side + 2] = 3
    state = torch.zeros(1, side, side)
    state[0, 1, 2] = state[0, 1, 3] = state[0, 3, 1] = 1
    policy = nn.Sequential(nn.Flatten(), head)
    saliency = explainers.create(name, policy, torch.zeros(1)).explain(state, 0).numpy()
    assert saliency[1, 2] > 2 * np.delete(saliency, side + 2).max()


def test_a_frame_twice_as_large_has_the_same_occlusion_map(seaquest):
    policy, data = seaquest
    state, reference = data.states[0], data.references[0]
    usual = explainers.create("occlusion", policy, reference).explain(state, 1)
    double = nn.Upsample(scale_factor=2)
    state, reference = double(torch.stack([state, reference]))
    halving = nn.Sequential(nn.AvgPool2d(2), policy)
    found = explainers.create("occlusion", halving, reference).explain(state, 1)
    np.testing.assert_allclose(found[::2, ::2], usual, atol=1e-5)


def test_a_large_frame_takes_its_masks_in_small_batches(monkeypatch):
    images, masks = [], []
    policy = nn.Sequential(nn.AvgPool2d(64), nn.Flatten())
    policy.register_forward_pre_hook(lambda _, inputs: images.append(inputs[0].numel()))
    ask = Overlays.live_logits

    def recorded(overlays, batch):
        masks.append(batch.numel())
        return ask(overlays, batch)

    monkeypatch.setattr(Overlays, "live_logits", recorded)
    explainers.create("rise", policy, torch.zeros(1), masks=70).explain(torch.ones(1, 512, 512), 0)
    assert sum(images) == sum(masks) == 70 * 512**2
    assert max(images) <= IMAGE_VALUES and max(masks) <= MASK_VALUES


def test_the_fast_paths_use_no_more_threads_than_torch(monkeypatch):
    def blas_threads():
        return max(pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas")

    seen = {}

    def watch(module, name):
        original = getattr(module, name)

        def watched(*arguments, **keywords):
            seen[name] = blas_threads()
            return original(*arguments, **keywords)

        monkeypatch.setattr(module, name, watched)

    watch(sparse, "_rectify")
    watch(patterns, "_number_subsets")
    watch(np.linalg, "lstsq")
    case = Case.synthetic()
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        explainers.create("rise", case.policy, case.reference, masks=40).explain(case.states[0], 0)
        shap = explainers.create("kernel-shap", case.policy, case.reference, samples=9)
        shap.explain(case.states[0], 0)
        assert blas_threads() == before
    assert seen == dict.fromkeys(["_rectify", "_number_subsets", "lstsq"], torch.get_num_threads())


@pytest.mark.parametrize("entry", registry.built_in(), ids=lambda entry: entry.name)
def test_a_state_of_bytes_is_refused(entry):
    case = Case.synthetic()
    explainer = explainers.create(entry.name, case.policy, case.reference)
    pixels = (255 * case.states[0]).byte()
    for state in (
        pixels,
        pixels.numpy(),
        pixels.float(),
        (pixels % 6).float(),
        255 * case.states[0],
    ):
        with pytest.raises(explainers.ExplainerError, match="/ 255"):
            explainer.explain(state, 0)


def test_q_values_over_a_temperature_keep_the_fast_paths_and_their_masks():
    case = Case.synthetic()
    case.policy[-1].bias[0] = -1e4
    policy = Tempered(case.policy, 40)
    state = case.states[0]
    order = torch.arange(32 * 40).view(32, 40)
    counts = torch.arange(40) * 32
    masks = order < counts[:, None, None]
    expected = case.policy(masks[:, None] * state) / 40
    expected[:, 0] = -1e8
    queries = count_queries(policy)
    overlays = Overlays(policy, state, torch.zeros(1))
    assert isinstance(overlays._path, sparse.SparseChain)
    for found in (
        policy(masks[:, None] * state),
        overlays.logits(masks),
        overlays.sweep_logits(order, counts)[0],
        overlays.group_logits(order // 32, torch.ones(40, 40).tril(-1).bool()),
    ):
        torch.testing.assert_close(found, expected)
    assert queries() == 5 * 40
