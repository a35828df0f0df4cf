import linecache
import re

import pytest
import torch
from torch import nn

import explainers
from agents.policies.user import UserPolicy
from explainers import registry
from explainers.contract import Candidate, Case, outcomes
from explainers.wrappers import Blinded, LowPrecision

NAMES = [name for name, *_ in registry.BUILT_IN]
FIRST_AUTHORS = {
    "visionmask": "Zuo",
    "lime": "Ribeiro",
    "rise": "Petsiuk",
    "greydanus": "Greydanus",
    "sarfa": "Puri",
    "gradient": "Simonyan",
    "integrated-gradients": "Sundararajan",
    "occlusion": "Zeiler",
    "gradcam": "Selvaraju",
    "smoothgrad": "Smilkov",
    "deeplift": "Shrikumar",
    "kernel-shap": "Lundberg",
    "fastshap": "Jethani",
    "visionmask-paper": "Zuo",
    "visionmask-resnet50": "Zuo",
    "lime-stock": "Ribeiro",
    "input-x-gradient": "Shrikumar",
    "masked-gradients": "Owen",
}


@pytest.mark.parametrize("name", NAMES)
def test_every_built_in_keeps_the_contract(name):
    results = dict(outcomes(registry.load(registry.find(name).source), Case.synthetic(), {}))
    assert len(results) >= 7
    assert not any(results.values()), results


@pytest.mark.parametrize("name", NAMES)
def test_a_built_in_gives_one_plain_tensor_that_is_negative_only_if_signed(name):
    maps = []
    for channels in (1, 3, 4):
        case = Case.synthetic(channels)
        candidate = Candidate(registry.load(registry.find(name).source), case, {})
        explainer = candidate.fresh()
        maps += [explainer.explain(state, action) for state, action in candidate.questions]
    for saliency in maps:
        assert type(saliency) is torch.Tensor
        assert saliency.shape == (32, 40)
        assert saliency.dtype == torch.float64
        assert not saliency.requires_grad
        assert saliency.isfinite().all()
    assert bool(torch.stack(maps).min() < 0) == explainer.signed


@pytest.mark.parametrize(
    "name", [row[0] for row in registry.BUILT_IN if row[2] != "control" and row[0] != "fitted"]
)
def test_a_method_cites_its_own_paper_first(name):
    citation = registry.load(registry.find(name).source).citation
    assert re.findall(r"author=\{(\w+)", citation)[0] == FIRST_AUTHORS[name]
    assert citation.count("{") == citation.count("}")


def test_a_signed_map_must_be_able_to_give_a_soft_mask():
    class Against(explainers.Explainer):
        signed = True

        def explain(self, state, action):
            return -state

    class SignedMask(explainers.Explainer):
        signed = outputs_mask = True

        def explain(self, state, action):
            return state

    with pytest.raises(explainers.ContractError, match="Flip the sign"):
        explainers.check(Against)
    with pytest.raises(explainers.ContractError, match="Both signed and outputs_mask"):
        explainers.check(SignedMask)
    Against.signed = False
    explainers.check(Against)


@pytest.mark.parametrize(
    ("plugin", "check", "cure"),
    [
        ("Raises", "valid_map", "no such thing"),
        ("GivesNan", "valid_map", "NaN"),
        ("GivesNothing", "valid_map", "Return a tensor"),
        ("WrongShape", "valid_map", "Return (32, 40)"),
        ("NotAMask", "valid_map", "outputs_mask = False"),
        ("GreedyOnly", "every_action", "Accept every action"),
        ("SeededByInstance", "repeatable", "self.seed"),
        ("SecretlyStochastic", "repeatable", "stochastic = True"),
        ("Remembers", "order_independent", "Keep nothing"),
        ("ScalesBatch", "batch_agrees", "each state by itself"),
        ("WritesState", "state_untouched", "state.clone()"),
        ("WritesPolicy", "policy_untouched", "copy.deepcopy"),
        ("WorksUnfitted", "error_before_fit", "Raise an error"),
        ("Forgets", "round_trip", "state_dict"),
    ],
)
def test_each_check_catches_a_plugin_broken_in_just_that_way(plugins, plugin, check, cure):
    with pytest.raises(explainers.ContractError) as caught:
        explainers.check(registry.load(registry.find(f"{plugins}/broken.py:{plugin}").source))
    failures = dict(line.split(": ", 1) for line in str(caught.value).splitlines())
    assert cure in failures[check]
    assert plugin == "SeededByInstance" or list(failures) == [check]


def test_the_check_command_names_each_check(cli, plugins):
    ran = cli("check", f"{plugins}/broken.py:Forgets")
    assert (ran.status, ran.out.count("ok  "), ran.out.count("FAIL  round_trip")) == (1, 8, 1)


class CallsBackward(explainers.Explainer):
    def explain(self, state, action):
        self.policy(state[None])[0, action].backward()
        return state.grad


class CallsGrad(explainers.Explainer):
    def explain(self, state, action):
        return torch.autograd.grad(self.policy(state[None])[0, action], state)[0]


class AsksAboutTheWrongTensor(explainers.Explainer):
    def explain(self, state, action):
        inputs = state[None].requires_grad_()
        return torch.autograd.grad(self.policy(inputs)[0, action], [state])[0]


class DifferentiatesEveryAction(explainers.Explainer):
    def explain(self, state, action):
        self.policy(state[None].requires_grad_()).backward()


class ForgetsTheBatch(explainers.Explainer):
    def explain(self, state, action):
        return self.outputs(state)

    def outputs(self, state):
        return self.policy(state)


class KnowsOneAction(explainers.Explainer):
    def explain(self, state, action):
        return state * {0: 1, 1: 1}[action]


class Quits(explainers.Explainer):
    def explain(self, state, action):
        raise SystemExit


@pytest.mark.parametrize(
    ("method", "offset", "hinted"),
    [
        (CallsBackward.explain, 1, True),
        (CallsGrad.explain, 1, True),
        (AsksAboutTheWrongTensor.explain, 2, True),
        (DifferentiatesEveryAction.explain, 1, False),
        (ForgetsTheBatch.outputs, 1, False),
        (KnowsOneAction.explain, 1, False),
        (Quits.explain, 1, False),
    ],
    ids=lambda value: getattr(value, "__qualname__", None),
)
def test_an_error_is_traced_to_the_users_line(method, offset, hinted):
    with pytest.raises(explainers.ContractError) as caught:
        explainers.check(globals()[method.__qualname__.partition(".")[0]])
    line = method.__code__.co_firstlineno + offset
    assert f"test_contract.py:{line}" in str(caught.value)
    assert linecache.getline(__file__, line).strip() in str(caught.value)
    assert ("Call requires_grad_()" in str(caught.value)) == hinted


def test_a_check_says_why_an_explainer_does_not_apply_to_the_agent():
    case = Case.synthetic()
    case.policy.has_gradients = False
    with pytest.raises(explainers.ContractError, match="not apply here, because the agent has no"):
        explainers.check(registry.load(registry.find("gradient").source), case)


def test_an_explainer_reaches_the_users_own_module_through_the_wrappers():
    network = nn.Linear(1, 2)
    blinded = Blinded(UserPolicy(network), torch.ones(1, 1, dtype=torch.bool), torch.zeros(1, 1, 1))
    for policy in (network, UserPolicy(network), LowPrecision(blinded, "bfloat16")):
        assert explainers.Explainer(policy, torch.zeros_like).network is network


def test_a_plugin_keeps_a_network_of_its_own():
    own = nn.Identity()

    class Declared(explainers.Explainer):
        network = None

    class AssignedFirst(explainers.Explainer):
        def __init__(self, *arguments):
            self.network = own
            super().__init__(*arguments)

    class AssignedLater(explainers.Explainer, nn.Module):
        def __init__(self, *arguments):
            nn.Module.__init__(self)
            super().__init__(*arguments)
            self.network = own

    assert Declared(nn.Linear(1, 2), torch.zeros_like).network is None
    assert AssignedFirst(nn.Linear(1, 2), torch.zeros_like).network is own
    assert AssignedLater(nn.Linear(1, 2), torch.zeros_like).network is own
