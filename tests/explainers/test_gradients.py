"""The methods that use gradients, against Captum and plain autograd, on modules of many kinds."""

import copy
import runpy

import pytest
import torch
from captum import attr
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F

import explainers
from agents.policies.user import UserPolicy
from explainers import UnsupportedAgentError
from explainers.methods.gradients import gradient_sum
from explainers.wrappers import LowPrecision
from tests import peers

pytestmark = pytest.mark.filterwarnings("ignore:Setting forward, backward hooks")
GRADIENT_METHODS = ["gradient", "smoothgrad", "integrated-gradients", "gradcam", "deeplift"]
STATE, REFERENCE = torch.rand(2, 2, 12, 12, generator=torch.Generator().manual_seed(0))
ACTION = 1


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(1)


@pytest.fixture
def sample(seaquest):
    policy, data = seaquest
    return policy, data.states[1], data.references[1], int(data.actions[1])


def explain(name, policy, **options):
    policy.eval().requires_grad_(False)
    return explainers.create(name, policy, REFERENCE, **options).explain(STATE, ACTION)


def assert_same(found, expected, tolerance=1e-4):
    size = expected.abs().max().item()
    assert size > 0
    torch.testing.assert_close(found, expected.double(), rtol=0, atol=tolerance * size)


def captum_cam(policy, layer, state=STATE, action=ACTION):
    """Scaled from the log-probability's gradient to that of the log-odds."""
    cam = attr.LayerGradCam(lambda states: policy(states).log_softmax(1), layer)
    coarse = cam.attribute(state[None].clone().requires_grad_(), action, relu_attributions=True)
    complement = 1 - policy(state[None]).softmax(1)[0, action]
    return (F.interpolate(coarse, state.shape[1:], mode="bilinear")[0, 0] / complement).detach()


def chain(*after_second):
    first, second = nn.Conv2d(2, 6, 3), nn.Conv2d(6, 8, 3)
    layers = nn.Sequential(first, nn.ReLU(), second, *after_second, nn.Flatten())
    return layers.append(nn.Linear(layers(STATE[None]).shape[1], 3))


class Rewritten(nn.Module):
    """The function of `chain(nn.ReLU())`, with its layers registered backwards."""

    def __init__(self, layers, relu):
        super().__init__()
        self.head, self.second, self.first = layers[-1], layers[2], layers[0]
        self.unused = copy.deepcopy(layers)
        self.relu = relu

    def forward(self, states):
        features = self.relu(self.second(self.relu(self.first(states))))
        return self.head(features.view(len(features), -1))


class WithValue(Rewritten):
    def forward(self, states):
        logits = super().forward(states)
        self.unused(states)
        return logits


class Dueling(Rewritten):
    def forward(self, states):
        advantages = super().forward(states)
        return self.unused(states)[:, :1] + advantages - advantages.mean(1, keepdim=True)


class Residual(nn.Module):
    """Ends as IMPALA's network does: the last ReLU comes after a sum and a flattening."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(2, 6, 3), nn.Conv2d(6, 6, 3, padding=1)
        self.head = nn.Linear(6 * 5 * 5, 3)

    def before_relu(self, states):
        features = F.max_pool2d(self.first(states), 3, stride=2, padding=1)
        return features + self.second(features.relu())

    def forward(self, states):
        return self.head(self.before_relu(states).flatten(1).relu())


class Then(nn.Module):
    def __init__(self, body, function):
        super().__init__()
        self.body, self.function = body, function

    def forward(self, states):
        return self.function(self.body(states))


def add_160(outputs):
    return outputs + 160


def relu_without_assignment(features):
    features.relu_()
    return features


def exported(layers):
    batch = ({0: torch.export.Dim.AUTO},)
    graph = torch.export.export(layers, (torch.rand(2, 2, 12, 12),), dynamic_shapes=batch).module()
    graph.eval = lambda: graph
    return graph


KINDS = {
    "functional": lambda layers: Rewritten(layers, F.relu),
    "in place": lambda layers: Rewritten(layers, relu_without_assignment),
    "one shared ReLU": lambda layers: Rewritten(layers, nn.ReLU(inplace=True)),
    "value branch": lambda layers: WithValue(layers, torch.relu),
    "dueling": lambda layers: Dueling(layers, torch.relu),
    "exported": exported,
    "clip": lambda layers: Rewritten(layers, lambda x: x.clip(min=0)),
    "threshold": lambda layers: Rewritten(layers, nn.Threshold(0, 0)),
    "maximum": lambda layers: Rewritten(layers, lambda x: torch.maximum(x, torch.zeros_like(x))),
    "max, zero first": lambda layers: Rewritten(layers, lambda x: torch.max(x.new_zeros(1), x)),
    "by keyword": lambda layers: Rewritten(layers, lambda x: torch.relu(input=x)),
    "cast first": lambda layers: Rewritten(layers, lambda x: x.double().relu().float()),
    "Q-values near 160": lambda layers: Then(Rewritten(layers, lambda x: x.clip(0)), add_160),
    "log-softmax": lambda layers: Then(layers, lambda q: q.log_softmax(1)),
    "normalised": lambda layers: Then(layers, lambda q: q - q.logsumexp(1, keepdim=True)),
}


def test_the_gradient_equals_plain_autograd(sample):
    policy, state, reference, action = sample
    inputs = state[None].clone().requires_grad_()
    (expected,) = torch.autograd.grad(policy(inputs).log_softmax(1)[0, action], inputs)
    found = explainers.create("gradient", policy, reference).explain(state, action)
    assert_same(found, expected[0].abs().mean(0))


@pytest.mark.parametrize("absolute", ["each", "mean"])
def test_smoothgrad_averages_the_gradients_of_noisy_states(absolute):
    policy = chain(nn.ReLU())
    torch.manual_seed(5)
    noisy = (STATE + 0.2 * torch.randn(7, *STATE.shape)).requires_grad_()
    (slopes,) = torch.autograd.grad(policy(noisy).log_softmax(1)[:, ACTION].sum(), noisy)
    expected = slopes.abs().mean(0) if absolute == "each" else slopes.mean(0).abs()
    generator = torch.get_rng_state()
    found = explain("smoothgrad", policy, seed=5, samples=7, noise=0.2, absolute=absolute)
    assert_same(found, expected.mean(0))
    assert torch.equal(generator, torch.get_rng_state())


def test_integrated_gradients_sum_to_the_change_from_the_reference(sample):
    policy, state, reference, action = sample
    ends = policy(torch.stack([state, reference])).double().softmax(1)[:, action].logit().tolist()
    found = explainers.create("integrated-gradients", policy, reference, steps=200)
    total = len(state) * found.explain(state, action).sum().item()
    assert total == pytest.approx(ends[0] - ends[1], abs=0.02)


@pytest.mark.parametrize("name", peers.CAPTUM)
def test_a_method_of_captums_gives_captums_map(sample, name):
    policy, state, reference, action = sample
    found = explainers.create(name, policy, reference).explain(state, action)
    assert_same(found, peers.CAPTUM[name](*sample), tolerance=2e-3)


@given(st.integers(1, 4), st.sampled_from([3, 4, 6]), st.integers(0, 1), st.integers(12, 13))
@example(stride=4, kernel=4, padding=0, width=12)
def test_a_sum_of_gradients_is_autograds_whatever_the_first_layer(stride, kernel, padding, width):
    states, weights = torch.rand(8, 2, 12, width, requires_grad=True), torch.rand(8).double()
    policy = nn.Sequential(nn.Conv2d(2, 3, kernel, stride, padding), nn.Tanh(), nn.Flatten())
    policy.requires_grad_(False)
    total = policy(states).log_softmax(1)[:, 1].double() @ weights
    expected = torch.autograd.grad(total, states)[0].sum(0)
    assert_same(gradient_sum(policy, states, 1, "log_probability", weights), expected)


@pytest.mark.parametrize(("layer", "relu"), [(-1, 5), (0, 1)])
def test_gradcam_equals_captums_on_the_relu_after_the_convolution(sample, layer, relu):
    policy, state, reference, action = sample
    found = explainers.create("gradcam", policy, reference, layer=layer).explain(state, action)
    assert_same(found, captum_cam(policy, policy[relu], state, action))


@pytest.mark.parametrize(
    ("after", "read"),
    [
        (lambda: [], 2),
        (lambda: [nn.BatchNorm2d(8), nn.SiLU()], 4),
        (lambda: [nn.MaxPool2d(2), nn.Tanh()], 4),
        (lambda: [nn.ReLU(), nn.MaxPool2d(2)], 3),
        (lambda: [nn.ReLU(), nn.Conv2d(8, 8, 8), nn.ReLU()], 3),
    ],
    ids=["no activation", "normalised", "pooled first", "pooled later", "dense convolution"],
)
def test_gradcam_follows_a_convolution_to_its_activation(after, read):
    policy = chain(*after()).eval().requires_grad_(False)
    gradcam = explainers.create("gradcam", policy, REFERENCE)
    found = [gradcam.explain(STATE, action) for action in range(3)]
    expected = [captum_cam(policy, policy[read], action=action) for action in range(3)]
    assert_same(torch.stack(found), torch.stack(expected))


def test_gradcam_reads_a_residual_block_after_its_sum():
    policy, relu = Residual(), nn.ReLU()

    def plain(states):
        return policy.head(relu(policy.before_relu(states)).flatten(1))

    assert_same(explain("gradcam", policy), captum_cam(plain, relu))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", ["gradcam", "deeplift"])
def test_a_map_does_not_depend_on_how_the_network_is_written(name, kind):
    layers = chain(nn.ReLU())
    assert_same(explain(name, KINDS[kind](layers)), explain(name, layers))


@pytest.mark.parametrize("name", ["gradcam", "deeplift"])
def test_frames_that_pass_through_a_convolution_as_a_batch_all_count(name):
    shared, grouped = nn.Conv2d(1, 4, 3), nn.Conv2d(2, 8, 3, groups=2)
    grouped.load_state_dict({key: torch.cat([x, x]) for key, x in shared.state_dict().items()})
    rectify, head = [nn.ReLU(), nn.MaxPool2d(2)], [nn.Flatten(), nn.Linear(8 * 5 * 5, 3)]
    split = nn.Flatten(0, 1), nn.Unflatten(0, (-1, 1))
    by_frame = nn.Sequential(*split, shared, *rectify, nn.Unflatten(0, (-1, 2)), *head)
    whole = nn.Sequential(grouped, *rectify, *head)
    assert_same(explain(name, by_frame), explain(name, whole))


def captum_deeplift(policy, state=STATE, reference=REFERENCE, action=ACTION):
    actions = policy[-1].out_features
    centre = nn.Linear(actions, actions, bias=False)
    centre.weight.data = torch.eye(actions) - 1 / actions
    deeplift = attr.DeepLift(nn.Sequential(policy, centre))
    shares = deeplift.attribute(state[None].clone().requires_grad_(), reference[None], action)
    return shares[0].detach().mean(0)


def test_deeplift_equals_captums_on_a_real_agent(sample):
    policy, state, reference, action = sample
    found = explainers.create("deeplift", policy, reference).explain(state, action)
    assert_same(found, captum_deeplift(*sample))


@pytest.mark.parametrize("layer", [nn.Tanh(), nn.MaxPool2d(2)], ids=["tanh", "max-pool"])
def test_deeplift_equals_captums_on_other_layers(layer):
    policy = chain(layer)
    assert_same(explain("deeplift", policy), captum_deeplift(policy))


@pytest.mark.parametrize("build", [Residual, lambda: chain(nn.GELU())], ids=["residual", "gelu"])
def test_deeplifts_shares_add_up_to_the_change_from_the_reference(build):
    policy = build()
    logits = policy(torch.stack([STATE, REFERENCE])).detach()
    ends = logits[:, ACTION] - logits.mean(1)
    total = len(STATE) * explain("deeplift", policy).sum().item()
    assert total == pytest.approx((ends[0] - ends[1]).item(), abs=1e-6)


def gate_in_place(q):
    q = q.clone()
    q[:, :1].mul_(q[:, 1:2].clone())
    return q


def through_a_buffer(q):
    buffer = torch.zeros(len(q), 3)
    buffer[:] = q.softmax(1)
    return buffer


def attention(q):
    tokens = q[:, :, None].expand(-1, -1, 2)
    return nn.MultiheadAttention(2, 1, batch_first=True)(tokens, tokens, tokens)[0].sum(2)


WITHOUT_A_RULE = [
    ("softmax", lambda q: q.softmax(1)),
    ("softmax", through_a_buffer),
    ("log_softmax", lambda q: q.log_softmax(1).exp()),
    ("layer_norm", lambda q: F.layer_norm(q, (3,))),
    ("multi_head_attention_forward", attention),
    ("gru_cell", lambda q: nn.GRUCell(3, 3)(q)),
    ("mul of two values that depend on the state", lambda q: q * q.sigmoid()),
    ("mul of two values that depend on the state", gate_in_place),
    ("maximum of two values that depend on the state", lambda q: torch.maximum(q, -q)),
    ("div by a value that depends on the state", lambda q: torch.ones(3) / (q + 9)),
    ("max", lambda q: q.max(1, keepdim=True).values.expand(-1, 3)),
    ("gt", lambda q: torch.where(q > 0, q, 0)),
    ("detach", lambda q: q.detach()),
    ("neg without gradients", torch.no_grad()(lambda q: -q)),
]


@pytest.mark.parametrize(("operation", "function"), WITHOUT_A_RULE)
def test_deeplift_names_an_operation_without_a_rule_however_small_its_effect(operation, function):
    policy = Then(chain(nn.ReLU()), lambda q: q + 1e-6 * function(q) + 160)
    with pytest.raises(UnsupportedAgentError) as caught:
        explain("deeplift", policy)
    assert str(caught.value) == f"the agent uses {operation}, for which DeepLIFT has no rule"


def test_deeplift_ignores_an_operation_that_the_outputs_do_not_depend_on():
    layers = chain(nn.ReLU())
    policy = Then(layers, lambda q: (q, q.softmax(1), q.log_softmax(1))[0])
    assert_same(explain("deeplift", policy), explain("deeplift", layers))


@pytest.mark.parametrize("fill", [-1e8, -torch.inf])
def test_deeplift_notices_a_detour_through_numpy_beside_a_masked_action(fill):
    def detour(q):
        doubled = q + torch.from_numpy(q.detach().numpy()) + 160
        return F.pad(doubled, (0, 1), value=fill)

    with pytest.raises(UnsupportedAgentError, match="do not add up"):
        explain("deeplift", Then(chain(nn.ReLU()), detour))


@pytest.mark.parametrize(
    "finite", [lambda q: q.clamp(min=-1e8), lambda q: q.masked_fill(q.isneginf(), -1e8)]
)
def test_deeplift_follows_an_agent_that_makes_its_masked_logits_finite(finite):
    layers = chain(nn.ReLU())
    masked = Then(layers, lambda q: finite(F.pad(q, (0, 1), value=-torch.inf)))
    assert_same(explain("deeplift", masked), explain("deeplift", layers))


def test_deeplift_names_the_softmax_of_a_real_rainbow(published):
    agent = runpy.run_path(published("rainbow-minatar/load.py"))["agent"]()
    deeplift = explainers.create("deeplift", agent, torch.zeros_like)
    with pytest.raises(UnsupportedAgentError, match="uses softmax, for"):
        deeplift.explain(torch.rand(16, 10, 10).round(), 0)


@pytest.mark.parametrize("fill", [-1e8, -torch.inf])
@pytest.mark.parametrize("name", [*GRADIENT_METHODS, "occlusion", "greydanus", "sarfa"])
def test_a_masked_action_changes_no_map(name, fill):
    layers = chain(nn.ReLU())
    masked = Then(layers, lambda q: F.pad(q, (0, 1), value=fill))
    assert_same(explain(name, masked), explain(name, layers))
    assert explainers.create(name, masked, REFERENCE).explain(STATE, 3).isfinite().all()


@pytest.mark.parametrize(
    ("written_out", "layer"),
    [
        (lambda x: torch.where(x > 0, x, 0), nn.ReLU()),
        (lambda x: x.masked_fill(x < 0, 0), nn.ReLU()),
        (lambda x: x * (x > 0), nn.ReLU()),
        (lambda x: torch.maximum(x, 0.1 * x), nn.LeakyReLU(0.1)),
        (lambda x: x * x.sigmoid(), nn.SiLU()),
    ],
    ids=["where", "masked_fill", "product", "leaky", "swish"],
)
def test_gradcam_knows_an_activation_that_is_written_out(written_out, layer):
    policy = chain(layer, nn.MaxPool2d(2))
    expected = captum_cam(policy, layer)
    policy[3] = Then(nn.Identity(), written_out)
    assert_same(explain("gradcam", policy), expected)


@pytest.mark.parametrize("name", GRADIENT_METHODS)
def test_an_agent_declared_without_gradients_is_unsupported(name):
    network = chain(nn.ReLU())
    network.has_gradients = False
    with pytest.raises(UnsupportedAgentError, match=r"^the agent has no gradients$"):
        explain(name, LowPrecision(UserPolicy(network), "bfloat16"))


@pytest.mark.parametrize("name", GRADIENT_METHODS)
def test_a_policy_in_bfloat16_gives_nearly_the_same_map(name):
    policy = chain(nn.ReLU())
    assert_same(
        explain(name, LowPrecision(policy, "bfloat16")), explain(name, policy), tolerance=0.3
    )


@pytest.mark.parametrize("name", GRADIENT_METHODS)
def test_a_policy_may_change_its_input_in_place(name):
    policy, writing = chain(nn.ReLU()), nn.Identity()
    writing.forward = lambda states: states.mul_(2).div_(2)
    assert_same(explain(name, nn.Sequential(writing, policy)), explain(name, policy))


@pytest.mark.parametrize("name", GRADIENT_METHODS)
def test_a_policy_without_gradients_is_named_as_the_cause(name):
    policy = chain(nn.ReLU())
    policy.forward = torch.no_grad()(policy.forward)
    with pytest.raises(UnsupportedAgentError, match="gives no gradients"):
        explain(name, policy)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("name", ["gradcam", "deeplift"])
def test_torchscript_is_named_as_the_cause(name):
    traced = torch.jit.trace(chain(nn.ReLU()), STATE[None])
    with pytest.raises(UnsupportedAgentError, match="TorchScript"):
        explainers.create(name, traced, REFERENCE).explain(STATE, ACTION)


def test_gradcam_says_how_many_convolutions_there_are():
    with pytest.raises(ValueError, match="depends on 2 convolutions, so none is number 2"):
        explain("gradcam", chain(nn.ReLU()), layer=2)
    with pytest.raises(UnsupportedAgentError, match="no convolution"):
        explain("gradcam", nn.Sequential(nn.Flatten(), nn.Linear(STATE.numel(), 3)))
