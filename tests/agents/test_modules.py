"""A user's module runs as the function that it is, or is refused with the true cause."""

import copy
import threading

import pytest
import torch
from torch import nn

from agents import AgentError, load_agent
from agents.policies.digests import agent_digest
from agents.policies.user import allow_cudnn_backward
from explainers import UnsupportedAgentError

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
STATES = torch.rand(5, 2, 48, 48, generator=torch.Generator().manual_seed(1))


class Net(nn.Module):
    def __init__(self, before=lambda x: x, after=lambda x: x):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.head = nn.Conv2d(2, 3, 8, 8), nn.Linear(108, 5)
        self.before, self.after = before, after

    def forward(self, x):
        return self.after(self.head(self.conv(self.before(x)).relu().flatten(1)))


def exported(batch):
    return torch.export.export(Net(), (STATES[:2],), dynamic_shapes={"x": {0: batch}}).module()


def normed():
    net = Net()
    nn.utils.weight_norm(net.head)
    return net


KINDS = {
    "squeezing": lambda: Net(after=torch.squeeze),
    "writing to its input": lambda: Net(before=lambda x: x.mul_(2) / 2),
    "half": lambda: Net().half(),
    "half, casting its input": lambda: Net(before=torch.Tensor.half).half(),
    "bfloat16": lambda: Net().bfloat16(),
    "double": lambda: Net().double(),
    "parallel": lambda: nn.DataParallel(Net()),
    "traced": lambda: torch.jit.trace(Net(), STATES),
    "exported": lambda: exported(torch.export.Dim.AUTO),
    "weight norm": normed,
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_module_gives_the_plain_ones_outputs_and_gradients(kind):
    policy = copy.deepcopy(load_agent("toy", KINDS[kind]())).eval()
    close = {"atol": 5e-3 if kind.startswith(("half", "bfloat")) else 1e-6, "rtol": 0}
    for states in (STATES[:1].clone().requires_grad_(), STATES.clone().requires_grad_()):
        ours, plain = policy(states), Net()(states)
        torch.testing.assert_close(ours, plain, **close)
        gradients = [torch.autograd.grad(outputs.sum(), states)[0] for outputs in (ours, plain)]
        assert torch.cosine_similarity(*(g.flatten() for g in gradients), dim=0) > 0.99
    assert agent_digest(policy) == agent_digest(load_agent("toy", KINDS[kind]()))


def locked():
    net = Net()
    net.lock = threading.Lock()
    return net


REFUSED = {
    "in a batch than alone": [
        lambda: Net(after=lambda q: q - q.mean()),
        lambda: Net(before=lambda x: x / x.std()),
        lambda: Net(before=nn.BatchNorm2d(2, track_running_stats=False)),
    ],
    "different outputs for the same state": [lambda: Net(before=nn.functional.dropout)],
    "no gradients.*has_gradients = False": [
        lambda: Net(before=torch.detach),
        lambda: Net(before=lambda x: (x * 255).byte() / 255),
        lambda: Net(after=lambda q: torch.tensor(q.numpy())),
    ],
    "quantized.*float module": [lambda: torch.ao.quantization.quantize_dynamic(Net())],
    "fails on a batch of 3.*dynamic": [
        lambda: Net(before=lambda x: x.view(1, 2, 48, 48)),
        lambda: exported(torch.export.Dim.STATIC),
    ],
    "fails on a batch of 1": [lambda: Net(before=torch.squeeze)],
    r"one \(B,K\) tensor": [lambda: Net(after=lambda q: (q, q)), lambda: Net(after=torch.argsort)],
    "cannot be copied": [locked],
}


@pytest.mark.parametrize(
    ("cause", "make"), [(cause, make) for cause, makers in REFUSED.items() for make in makers]
)
def test_a_module_that_is_not_one_differentiable_function_of_a_state_is_refused(cause, make):
    with pytest.raises(AgentError, match=cause):
        load_agent("toy", make())


def test_a_module_declared_without_gradients_fails_only_those_who_ask_for_them():
    net = Net(before=torch.detach)
    net.has_gradients = False
    policy = load_agent("toy", net)
    torch.testing.assert_close(policy(STATES), Net()(STATES))
    with pytest.raises(UnsupportedAgentError, match="no gradients"):
        policy(STATES.clone().requires_grad_())


def test_the_callers_module_is_left_untouched():
    net = Net().half()
    policy = load_agent("toy", net)
    assert net.training and net.head.weight.requires_grad and net.head.weight.dtype == torch.half
    before = policy(STATES)
    nn.init.zeros_(net.head.weight)
    assert torch.equal(policy(STATES), before)


def test_modules_with_the_same_weights_and_other_code_have_other_digests():
    half = torch.tensor(0.5)
    changes = [lambda x: x, lambda x: x * 2, lambda x: x * 3, lambda x: x * half, torch.sin]
    changes += [lambda x: x - x.sin(), lambda x: x.sin() - x]
    for wrap in (lambda net: net, lambda net: torch.jit.trace(net, STATES)):
        digests = {agent_digest(load_agent("toy", wrap(Net(change)))) for change in changes}
        assert len(digests) == len(changes)


def test_a_loaded_agent_passed_back_keeps_its_digest():
    for policy in (load_agent("toy"), load_agent("toy", Net())):
        assert agent_digest(load_agent("toy", policy)) == agent_digest(policy)


def test_an_lstm_is_made_ready_for_cudnns_gradients_and_stays_the_same_function():
    module = nn.ModuleList([nn.LSTM(3, 4, num_layers=2, dropout=0.5), nn.Dropout()]).eval()
    inputs = torch.rand(1, 2, 3)
    before, _ = module[0](inputs)
    allow_cudnn_backward(module)
    assert [layer.training for layer in module] == [True, False]
    assert torch.equal(module[0](inputs)[0], before)
