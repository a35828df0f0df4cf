"""Maps and masks can tell the frames of a stack apart."""

import numpy as np
import pytest
import torch
from captum import attr
from torch import nn

import explainers
from explainers.contract import Case
from explainers.maps import as_frame_maps, as_map, frame_count
from explainers.wrappers import Blinded, count_queries

GRADIENT_METHODS = ["gradient", "smoothgrad", "integrated-gradients", "deeplift"]


def test_a_multiple_of_three_channels_is_colour():
    assert [frame_count(channels) for channels in (1, 2, 3, 4, 6, 12, 16)] == [1, 2, 1, 4, 2, 4, 16]


@pytest.mark.parametrize(
    ("channels", "frames"), [([5], [5]), ([1, 2], [1, 2]), ([1, 2, 3, 4, 5, 9], [6, 18])]
)
def test_a_colour_frames_channels_are_summed(channels, frames):
    output = torch.tensor(channels).view(-1, 1, 1)
    found = as_frame_maps(output, output.shape, outputs_mask=False)
    assert found.dtype == np.float64
    assert found.tolist() == [[[value]] for value in frames]
    assert as_map(output, output.shape, outputs_mask=False).tolist() == [[np.mean(channels)]]


@pytest.mark.parametrize("shape", [(5, 7), (1, 5, 7)])
def test_one_map_for_the_whole_stack_has_no_frames(shape):
    assert as_frame_maps(np.ones(shape), (4, 5, 7), outputs_mask=False) is None


def test_frame_maps_are_checked():
    with pytest.raises(explainers.ContractError, match="NaN"):
        as_frame_maps(np.full((4, 5, 7), np.nan), (4, 5, 7), outputs_mask=False)


@pytest.mark.parametrize("name", [*GRADIENT_METHODS, "occlusion"])
def test_only_the_frame_that_the_agent_reads_is_blamed(name):
    case = Case.synthetic()
    case.policy[0].weight[:, [0, 2, 3]] = 0
    explainer = explainers.create(name, case.policy, case.reference, frames=True)
    found = explainer.explain(case.states[0], 1)
    assert (found.shape, found.dtype) == ((4, 32, 40), torch.float64)
    assert (found.abs().amax((1, 2)) > 1e-6).tolist() == [False, True, False, False]


@pytest.mark.parametrize("name", GRADIENT_METHODS)
def test_the_mean_of_the_frames_is_the_usual_map(name):
    case = Case.synthetic()
    usual = explainers.create(name, case.policy, case.reference)
    by_frame = explainers.create(name, case.policy, case.reference, frames=True)
    state = case.states[0]
    assert torch.equal(by_frame.explain(state, 1).mean(0), usual.explain(state, 1))


@pytest.mark.parametrize(("channels", "per_frame"), [(1, 1), (4, 1), (3, 3), (6, 3)])
def test_occlusion_of_single_frames_equals_captums(channels, per_frame):
    case = Case.synthetic(channels)
    state = case.states[0]
    # The window of 8 and the stride of 4 are 3 and 2 in a frame of 32.
    expected = attr.Occlusion(lambda states: case.policy(states).log_softmax(1)).attribute(
        state[None], (per_frame, 3, 3), strides=(per_frame, 2, 2), target=1
    )
    occlusion = explainers.create("occlusion", case.policy, case.reference, frames=True)
    found = as_frame_maps(occlusion.explain(state, 1), state.shape, outputs_mask=False)
    np.testing.assert_allclose(found, expected[0, ::per_frame], atol=1e-6)


@pytest.mark.parametrize("frame_of_channel", [[0], [0, 1], [0, 0, 0], [0, 0, 0, 1, 1, 1]])
def test_overlays_take_a_mask_for_each_frame(frame_of_channel):
    torch.manual_seed(0)
    shape = len(frame_of_channel), 5, 7
    state, reference, image = torch.rand(3, *shape)
    network = nn.Sequential(nn.Flatten(), nn.Linear(state.numel(), 3))
    policy = Blinded(network, torch.rand(5, 7) < 0.3, image)
    masks = torch.rand(140, max(frame_of_channel) + 1, 5, 7)
    weights = masks[:, frame_of_channel]
    expected = policy(weights * state + (1 - weights) * reference)
    queries = count_queries(policy)
    found = explainers.Overlays(policy, state, reference).logits(masks)
    torch.testing.assert_close(found, expected)
    assert (queries(), found.requires_grad) == (140, False)


def test_masks_for_another_number_of_frames_are_refused():
    case = Case.synthetic(6)
    overlays = explainers.Overlays(case.policy, case.states[0], torch.zeros(1))
    with pytest.raises(ValueError, match=r"in 6 channels, not \(1, 4, 32, 40\)"):
        overlays.logits(torch.ones(1, 4, 32, 40))


class Black:
    """A reference whose game says what a frame is."""

    def __init__(self, channels_per_frame):
        self.channels_per_frame = channels_per_frame

    def __call__(self, states):
        return torch.zeros_like(states)


def test_three_grey_frames_are_told_apart_if_the_game_says_so():
    case = Case.synthetic(3)
    case.policy[0].weight[:, :2] = 0
    state = case.states[0]
    found = explainers.create("occlusion", case.policy, Black(1), frames=True).explain(state, 1)
    by_frame = as_frame_maps(found, state.shape, False, Black(1))
    assert (np.abs(by_frame).max((1, 2)) > 1e-6).tolist() == [False, False, True]


@pytest.mark.parametrize("name", ["fastshap", "visionmask"])
def test_a_learned_explainer_draws_one_map_for_each_colour_frame(name):
    case = Case.synthetic(6)
    state = case.states[0]
    samples = [(each, 1) for each in case.states[:2]]

    def fitted(reference):
        explainer = explainers.create(name, case.policy, reference, frames=True, steps=2, width=4)
        explainer.fit(samples, samples)
        return explainer

    in_colour = fitted(Black(0))
    assert len(in_colour.explain(state, 1).unique(dim=0)) == 2

    # Earlier releases drew a map for each channel, and did not store how many.
    by_channel = fitted(Black(1))
    stored = by_channel.state_dict()
    del stored["maps_per_action"]
    in_colour.load_state_dict(stored)
    assert torch.equal(in_colour.explain(state, 1), by_channel.explain(state, 1))
