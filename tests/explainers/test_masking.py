import copy
import tracemalloc

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import explainers
from agents.policies.user import UserPolicy
from explainers import Overlays
from explainers.fast.chains import plain_chain
from explainers.wrappers import Blinded, LowPrecision, count_queries

SHAPE = (2, 13, 16)


def by_the_formula(policy, state, reference, masks):
    """In float64, so that only the path under test rounds."""
    policy, masks = copy.deepcopy(policy).double(), masks[:, None].double()
    return policy(masks * state + (1 - masks) * reference).detach().float()


def sample(shape, share):
    """A state and a reference that differ at this share of the pixels."""
    state, reference = torch.rand(2, *shape)
    return torch.where(torch.rand(shape[1:]) < share, state, reference), reference


@st.composite
def convolutions(draw, channels, size):
    """One that fits an image of this size, in any geometry."""
    dilation = [draw(st.integers(1, 2)) for _ in size]
    padding = [draw(st.integers(0, 2)) for _ in size]
    kernel = [
        draw(st.integers(1, min(5, (side + 2 * pad - 1) // gap + 1)))
        for side, pad, gap in zip(size, padding, dilation, strict=True)
    ]
    stride = [draw(st.integers(1, 3)) for _ in size]
    if draw(st.integers(0, 5)) == 5:
        padding, stride = "same", 1
    outputs, bias = draw(st.integers(1, 6)), draw(st.booleans())
    return nn.Conv2d(channels, outputs, kernel, stride, padding, dilation, bias=bias)


@st.composite
def chains(draw, shape):
    chain = nn.Sequential()

    def output_shape():
        return chain(torch.zeros(1, *shape)).shape[1:]

    def add(layer):
        rectifiers = [nn.ReLU(inplace=draw(st.booleans()))] if draw(st.integers(0, 3)) < 3 else []
        chain.extend([layer, *rectifiers])

    for _ in range(draw(st.integers(0, 3))):
        channels, *size = output_shape()
        add(draw(convolutions(channels, size)))
    chain.append(nn.Flatten())
    for _ in range(draw(st.integers(0 if len(chain) > 1 else 1, 2))):
        add(nn.Linear(*output_shape(), draw(st.integers(1, 9)), bias=draw(st.booleans())))
    layout = draw(st.sampled_from([torch.contiguous_format, torch.channels_last]))
    return chain.to(memory_format=layout)


MASKS = {
    "soft": lambda count, size: torch.rand(count, *size),
    "few pixels": lambda count, size: torch.rand(count, *size) < 0.02,
    "steps": lambda count, size: torch.rand(size) < torch.linspace(0.4, 0.5, count)[:, None, None],
    "all alike": lambda count, size: torch.rand(size).expand(count, *size),
    "empty": lambda count, size: torch.zeros(count, *size),
}


@pytest.fixture(scope="module")
def without_onednn():
    """In torch 2.14 it crashes on a convolution that sees nothing but padding."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.backends.mkldnn, "enabled", False)
        yield


@st.composite
def problems(draw, share):
    """A random plain chain, sometimes half blind, with a state and a reference."""
    torch.manual_seed(draw(st.integers(0, 2**31)))
    shape = draw(st.tuples(st.integers(1, 4), st.integers(1, 14), st.integers(1, 14)))
    policy = draw(chains(shape))
    if draw(st.booleans()):
        policy = Blinded(policy, torch.rand(shape[1:]) < 0.5, torch.rand(shape))
    assert plain_chain(policy)
    return policy, *sample(shape, share)


def check_groups(problem, count, batch):
    groups, shown = torch.randint(count, problem[1].shape[1:]), torch.rand(batch, count) < 0.5
    expected = by_the_formula(*problem, shown[:, groups])
    torch.testing.assert_close(Overlays(*problem).group_logits(groups, shown), expected)


def check_sweeps(problem, counts):
    size = problem[1].shape[1:]
    order = torch.randperm(size.numel()).view(size)
    first = order < counts[:, None, None]
    expected = torch.stack([by_the_formula(*problem, masks) for masks in (first, ~first)])
    torch.testing.assert_close(Overlays(*problem).sweep_logits(order, counts), expected)


@pytest.mark.usefixtures("without_onednn")
@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("share", [0, 0.03, 0.3, 1])
@settings(max_examples=15)
@given(data=st.data())
def test_the_fast_paths_equal_the_module_on_random_chains(share, data):
    problem = data.draw(problems(share))
    overlays, size = Overlays(*problem), problem[1].shape[1:]
    batches = st.sampled_from([40, 70, 2, 1, 2100])

    for make in MASKS.values():
        masks = make(data.draw(batches), size)
        torch.testing.assert_close(overlays.logits(masks), by_the_formula(*problem, masks))
    for count in (1, 4, 30, 1025):
        check_groups(problem, count, data.draw(batches))
    check_sweeps(problem, torch.arange(size.numel() + 1))
    check_sweeps(problem, torch.randint(size.numel() + 1, (data.draw(batches),)).sort().values)


def layers():
    return [nn.Conv2d(2, 3, 6, (2, 3)), nn.ReLU(), nn.Flatten(), nn.Linear(3 * 4 * 4, 2)]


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


class DoubledReLU(nn.ReLU):
    def forward(self, x):
        return 2 * x.relu()


def hooked(*layers):
    layers[0].register_forward_hook(lambda module, inputs, outputs: outputs * 2)
    return nn.Sequential(*layers)


def patched(*layers):
    layers[1].forward = torch.tanh
    return nn.Sequential(*layers)


def subclassed(first, _, *rest):
    return nn.Sequential(first, DoubledReLU(), *rest)


def reflected(*layers):
    return nn.Sequential(nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect"), *layers)


def grouped(*layers):
    return nn.Sequential(nn.Conv2d(2, 2, 1, groups=2), *layers)


def normalised(first, *rest):
    return nn.Sequential(nn.utils.parametrizations.weight_norm(first), *rest)


OTHER_MODULES = [
    *(Views, WritesInput, ReturnsInput),
    *(hooked, patched, subclassed, reflected, grouped, normalised),
]


@pytest.mark.parametrize("build", OTHER_MODULES)
@pytest.mark.parametrize("share", [0, 0.03, 1])
def test_overlays_equal_the_formula_for_any_other_module(build, share):
    torch.manual_seed(0)
    policy, (state, reference) = build(*layers()), sample(SHAPE, share)
    overlays = Overlays(policy, state, reference)
    for count in (3, 140, 2):
        masks = torch.rand(count, *SHAPE[1:])
        expected = by_the_formula(policy, state, reference, masks)
        torch.testing.assert_close(overlays.logits(masks), expected)
    check_groups((policy, state, reference), 9, 140)
    check_sweeps((policy, state, reference), torch.arange(13 * 16 + 1))


def test_a_hook_on_all_modules_is_obeyed():
    policy, (state, reference) = nn.Sequential(*layers()), sample(SHAPE, 0.3)
    masks = torch.rand(70, *SHAPE[1:])
    with nn.modules.module.register_module_forward_hook(lambda module, inputs, out: 2 * out):
        found = Overlays(policy, state, reference).logits(masks)
        torch.testing.assert_close(found, by_the_formula(policy, state, reference, masks))


def blinded(policy):
    return Blinded(policy, torch.arange(SHAPE[2]).expand(SHAPE[1:]) < 8, torch.rand(SHAPE))


def nested(policy):
    return nn.Sequential(policy[:2], nn.Identity(), policy[2:])


def rounded(policy):
    return LowPrecision(policy, "bfloat16")


@pytest.mark.parametrize("wrap", [blinded, nested, UserPolicy, lambda p: blinded(UserPolicy(p))])
def test_a_wrapped_chain_takes_the_sparse_path(wrap):
    policy, (state, reference) = wrap(nn.Sequential(*layers())), sample(SHAPE, 0.3)
    masks = torch.rand(70, *SHAPE[1:])
    count_queries(policy)
    assert plain_chain(policy)
    expected = by_the_formula(policy, state, reference, masks)
    torch.testing.assert_close(Overlays(policy, state, reference).logits(masks), expected)


@pytest.mark.parametrize("build", [nn.Sequential, Views])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_reduced_precision_rounds_and_answers_in_float32(build, precision):
    torch.manual_seed(0)
    policy, (state, reference) = build(*layers()), sample(SHAPE, 1)
    masks = torch.rand(140, *SHAPE[1:])
    exact = Overlays(policy, state, reference).logits(masks)
    found = Overlays(LowPrecision(policy, precision), state, reference).logits(masks)
    torch.testing.assert_close(found, exact, atol=0.01, rtol=0)
    assert torch.equal(found, found.to(getattr(torch, precision)).float())


@pytest.mark.parametrize("build", [nn.Sequential, Views])
@pytest.mark.parametrize("wrap", [nn.Sequential, rounded, blinded, UserPolicy, copy.deepcopy])
@pytest.mark.parametrize("count", [1, 1500])
def test_every_query_is_counted_once_even_on_a_copy(build, wrap, count):
    policy = wrap(build(*layers()))
    queries = count_queries(policy)
    for asked in (policy, copy.deepcopy(policy)):
        overlays, numbers = Overlays(asked, *sample(SHAPE, 0.3)), torch.randint(9, SHAPE[1:])
        overlays.logits(torch.rand(count, *SHAPE[1:]))
        overlays.group_logits(numbers, torch.rand(count, 9) < 0.5)
        overlays.sweep_logits(numbers, torch.arange(count))
        asked(torch.rand(5, *SHAPE))
    assert queries() == 2 * (count + count + 2 * count + 5)


def test_queries_are_counted_for_a_caller_that_runs_the_layers_itself():
    policy = nn.Sequential(*layers())
    queries = count_queries(policy)
    policy[2:](policy[:2](torch.rand(7, *SHAPE)))
    assert queries() == 7


@pytest.mark.parametrize("build", [nn.Sequential, Views])
def test_the_inputs_are_left_as_they_were(build):
    inputs = [*sample(SHAPE, 1), torch.rand(70, *SHAPE[1:]), torch.rand(13 * 16, 70).T]
    state, reference, masks, live_masks = copies = copy.deepcopy(inputs)
    overlays = Overlays(build(*layers()), state, reference)
    overlays.logits(masks)
    overlays.live_logits(live_masks)
    torch.testing.assert_close(copies, inputs, atol=0, rtol=0)


def test_masks_of_another_size_are_refused():
    overlays = Overlays(nn.Sequential(*layers()), *sample(SHAPE, 0.03))
    with pytest.raises(ValueError, match=r"\(B,13,16\).*\(4, 16, 13\)"):
        overlays.logits(torch.rand(4, 16, 13))


def test_the_sparse_paths_memory_is_flat_in_the_number_of_masks():
    """tracemalloc sees NumPy's arrays, which hold the differences."""
    policy, (state, reference) = nn.Sequential(*layers()), sample(SHAPE, 1)

    def peak(masks):
        rise = explainers.create("rise", policy, reference, masks=masks)
        tracemalloc.start()
        rise.explain(state, 0)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    assert peak(40_000) < 1.5 * peak(4_096)


class WritesAndViews(nn.Conv2d):
    """It halves its input in place, and then needs the usual layout."""

    def forward(self, states):
        return super().forward(states.div_(2)).view(len(states), -1)


def test_a_try_with_the_channels_last_leaves_the_images_whole():
    torch.manual_seed(0)
    policy, state, masks = WritesAndViews(2, 3, 3), torch.rand(2, 4, 4), torch.rand(5, 4, 4)
    found = Overlays(policy, state, torch.zeros_like(state)).logits(masks)
    torch.testing.assert_close(found, policy(state * masks[:, None]).detach())
