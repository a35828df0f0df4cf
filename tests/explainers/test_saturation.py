"""Maps of an agent so sure that its action's probability rounds to 1.

With two actions and a linear policy, 1−p is exp(−gap) to within its own square. So a larger gap
only scales a true map, and one at a gap that float64 resolves gives the expected shape.
"""

import math

import pytest
import torch
from torch import nn

import explainers

OPTIONS = {
    "gradient": {},
    "smoothgrad": {"samples": 4},
    "integrated-gradients": {"steps": 8},
    "gradcam": {},
    "deeplift": {},
    "occlusion": {},
    "sarfa": {},
    "greydanus": {},
    "lime": {"samples": 100, "segments": 12},
    "kernel-shap": {"samples": 100, "segments": 12},
}
SURE_TOY_AGENT = """
import agents


def build():
    policy = agents.load_agent("toy")
    for parameter in policy[-1].parameters():
        parameter.data *= 40
    return policy
"""


def sure_agent(gap):
    torch.manual_seed(0)
    head = nn.Linear(3 * 8 * 8, 2)
    policy = nn.Sequential(nn.Conv2d(2, 3, 2, 2), nn.ReLU(), nn.Flatten(), head)
    policy.eval().requires_grad_(False)
    head.weight.mul_(10)
    head.weight[0].abs_()
    state = torch.rand(2, 16, 16) * (torch.rand(16, 16) < 0.3)
    logits = policy(state[None])[0]
    head.bias[0] += gap - (logits[0] - logits[1])
    return policy, state


def scaled_map(name, gap, action):
    policy, state = sure_agent(gap)
    explainer = explainers.create(name, policy, torch.zeros_like, **OPTIONS[name])
    saliency = torch.as_tensor(explainer.explain(state, action)).double()
    return saliency / saliency.abs().max()


@pytest.mark.parametrize("gap", [22, 45, 200])
@pytest.mark.parametrize("name", OPTIONS)
def test_a_larger_gap_only_scales_the_map(name, gap):
    found, expected = scaled_map(name, gap, action=0), scaled_map(name, 14, action=0)
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-3)


@pytest.mark.parametrize("name", ["gradient", "occlusion", "sarfa", "lime", "kernel-shap"])
def test_an_action_that_is_all_but_impossible_is_explained_too(name):
    found, expected = scaled_map(name, 200, action=1), scaled_map(name, 14, action=1)
    torch.testing.assert_close(found, expected, rtol=0, atol=2e-3)


def test_the_gradient_at_a_gap_of_20_is_that_of_a_float64_policy():
    policy, state = sure_agent(20)
    found = explainers.create("gradient", policy, torch.zeros_like).explain(state, 0)
    inputs = state[None].double().requires_grad_()
    (expected,) = torch.autograd.grad(policy.double()(inputs).log_softmax(1)[0, 0], inputs)
    torch.testing.assert_close(found, expected[0].abs().mean(0), rtol=1e-4, atol=1e-14)


def test_the_log_odds_by_hand():
    logits = torch.tensor([[1.0, 2.0, 6.0], [3.0, 1.0, 1.0]]).log()
    assert explainers.log_odds(logits, 2).tolist() == pytest.approx([math.log(2), math.log(1 / 4)])
    assert explainers.log_odds(torch.tensor([1000.0, 0.0]), 0).item() == 1000


def test_a_run_finds_the_lamps_of_a_sure_agent(cli, tmp_path):
    """Its gradients are too small for float32, so the maps must stay in float64 throughout."""
    source = tmp_path / "sure.py"
    source.write_text(SURE_TOY_AGENT)
    names = ["gradient", "gradcam"]
    cli.run(",".join(names), "--agent", f"{source}:build", "--metrics", "fidelity")
    assert cli.table("fidelity").loc[names, "accuracy"].tolist() == [1, 1]
