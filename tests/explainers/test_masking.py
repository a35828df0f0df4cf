import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from explainers import Overlays
from explainers.precision import LowPrecision
from explainers.queries import count_queries


def chain(channels):
    return [nn.Conv2d(channels, 3, 6, (2, 3)), nn.ReLU(), nn.Flatten(), nn.Linear(3 * 4 * 4, 2)]


class Views(nn.Sequential):
    def forward(self, x):
        features = self[0](x)
        return self[3](features.view(len(x), -1))


class WritesInput(nn.Sequential):
    def forward(self, x):
        return super().forward(x.mul_(2).sub_(1))


class ReturnsInput(nn.Sequential):
    def forward(self, x):
        return x[:, 0, 0, :2]


def hooked(*layers):
    layers[0].register_forward_hook(lambda module, inputs, outputs: outputs * 2)
    return nn.Sequential(*layers)


def padded(first, *rest):
    """Too unlike the NatureCNN for its first layer to be applied to the masks."""
    front = nn.Conv2d(first.in_channels, first.in_channels, 3, padding=1)
    return nn.Sequential(front, nn.ReLU(), first, *rest)


@pytest.mark.parametrize("build", [nn.Sequential, Views, WritesInput, ReturnsInput, hooked, padded])
@given(seed=st.integers(0, 2**31), share=st.sampled_from([0, 0.02, 1]), channels=st.integers(1, 4))
def test_overlays_equal_the_formula_for_any_module(build, seed, share, channels):
    torch.manual_seed(seed)
    policy, reference = build(*chain(channels)), torch.rand(channels, 13, 16)
    state = torch.where(torch.rand(13, 16) < share, torch.rand_like(reference), reference)
    overlays = Overlays(policy, state, reference)
    for count in (3, 140, 2):
        masks = torch.rand(count, 13, 16)
        expected = policy(masks[:, None] * state + (1 - masks[:, None]) * reference)
        torch.testing.assert_close(overlays.logits(masks), expected.detach())


@pytest.mark.parametrize("build", [nn.Sequential, Views, padded])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_reduced_precision_rounds_and_answers_in_float32_on_every_path(build, precision):
    torch.manual_seed(0)
    policy, (state, reference) = build(*chain(2)), torch.rand(2, 2, 13, 16)
    masks = torch.rand(140, 13, 16)
    exact = Overlays(policy, state, reference).logits(masks)
    rounded = Overlays(LowPrecision(policy, precision), state, reference).logits(masks)
    torch.testing.assert_close(rounded, exact, atol=0.01, rtol=0)
    assert torch.equal(rounded, rounded.to(getattr(torch, precision)).float())


@pytest.mark.parametrize("build", [nn.Sequential, Views, padded])
@pytest.mark.parametrize(
    "wrap", [lambda policy: policy, lambda policy: LowPrecision(policy, "bfloat16")]
)
def test_every_query_is_counted_once_on_every_path(build, wrap):
    policy = wrap(build(*chain(2)))
    queries = count_queries(policy)
    Overlays(policy, torch.rand(2, 13, 16), torch.rand(2, 13, 16)).logits(torch.rand(300, 13, 16))
    assert queries() == 300
