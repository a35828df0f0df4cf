import copy
import math

import pytest
import torch
from torch import nn

import explainers
from bench.settings import resolve_settings
from explainers.methods.visionmask.backbones import ResNet50
from explainers.methods.visionmask.loss import loss_terms


@pytest.fixture
def samples(toy):
    return list(zip(toy[1].states, toy[1].actions.tolist(), strict=True))


def test_each_loss_term_by_hand():
    m, n = torch.tensor([[[1.0, 0], [0.5, 0.5]]]), torch.tensor([[[0.2, 0.2], [0.2, 0.6]]])
    kept, removed = torch.tensor([[0.2, 0.8]]).log(), torch.tensor([[0.25, 0.75]]).log()
    terms = {k: float(v) for k, v in loss_terms(m, n, kept, removed, torch.tensor([1])).items()}
    assert terms == pytest.approx(
        {
            "action": -math.log(0.8) / 2,
            "entropy": (0.25 * math.log(0.25) + 0.75 * math.log(0.75)) / 2,
            "area": 0.5 + 0.3,
            "smooth": (1 + 0 + 0.5 + 0.5) / 4 + (0.4 + 0.4) / 4,
        }
    )


@pytest.mark.parametrize(("preset", "area", "smooth"), [("paper", 0.3, 1), ("standard", 0.1, 0.3)])
def test_the_whole_loss_weighs_the_terms_as_the_preset_says(preset, area, smooth):
    # One pixel pair; the policy's logits are (sum of the pixels, 0, 0).
    layer = nn.Linear(2, 3, bias=False)
    layer.weight.data = torch.tensor([[1.0, 1], [0, 0], [0, 0]])
    policy = nn.Sequential(nn.Flatten(), layer)
    options = resolve_settings(preset).explainers.get("visionmask", {})
    explainer = explainers.create("visionmask", policy, torch.zeros(1), **options)
    masks = torch.tensor([[0.9, 0.5], [0.1, 0.4], [0.3, 0.2]]).view(1, 3, 1, 2)
    explainer.network = lambda states, references: masks.logit().permute(0, 2, 3, 1)[..., None]

    p, q = math.exp(1.4) / (math.exp(1.4) + 2), math.exp(0.6) / (math.exp(0.6) + 2)
    entropy = q * math.log(q) + (1 - q) * math.log((1 - q) / 2)
    expected = -math.log(p) / 3 + entropy / 3 + area * (0.7 + 0.35) + smooth * (0.4 + 0.1) / 2
    found = explainer.loss(torch.ones(1, 1, 1, 2), torch.tensor([0]))
    assert found.item() == pytest.approx(expected, abs=1e-6)


def test_fitting_lowers_the_loss_and_leaves_the_policy_alone(toy, samples):
    policy = copy.deepcopy(toy[0]).requires_grad_()
    losses = []
    for steps in (1, 40):
        explainer = explainers.create("visionmask", policy, torch.zeros_like, steps=steps)
        explainer.fit(samples[20:], samples[:20])
        losses.append(explainer.validation_loss(samples[:20]))
    assert losses[1] < losses[0] - 0.05
    assert all(map(torch.equal, policy.parameters(), toy[0].parameters()))
    assert all(parameter.grad is None for parameter in policy.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_two_fits_on_a_gpu_give_the_same_weights(seaquest):
    policy, data = seaquest
    policy, reference = copy.deepcopy(policy).cuda(), data.references[0].cuda()
    samples = list(zip(data.states.cuda(), data.actions.tolist(), strict=True))
    weights = []
    for _ in range(2):
        explainer = explainers.create("visionmask", policy, reference, steps=40)
        explainer.fit(samples, samples)
        weights.append(explainer.state_dict())
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    assert not torch.are_deterministic_algorithms_enabled()


def test_the_best_epoch_is_kept_and_patience_ends_training(toy, samples):
    explainer = explainers.create("visionmask", toy[0], torch.zeros_like, epochs=9, patience=2)
    losses, seen = [3, 1, 2, 2, 0], []

    def scripted(valid):
        seen.append(explainer.state_dict()["masks.weight"])
        return losses[len(seen) - 1]

    explainer.validation_loss = scripted
    explainer.fit(samples[:16], samples[:2])
    kept = explainer.state_dict()["masks.weight"]
    assert [torch.equal(kept, weights) for weights in seen] == [False, True, False, False]


def test_one_real_step_of_resnet50_moves_weights_by_the_learning_rate(seaquest):
    policy, data = seaquest
    samples = list(zip(data.states[:2], data.actions.tolist(), strict=False))
    options = {"backbone": "resnet50", "pretrained": False, "steps": 1, "batch": 2}
    explainer = explainers.create("visionmask", policy, data.references[0], seed=4, **options)
    torch.manual_seed(4)
    before = ResNet50(4, 18, pretrained=False).deeplab.backbone.conv1.weight

    explainer.fit(samples, samples)

    step = (explainer.state_dict()["deeplab.backbone.conv1.weight"] - before).abs()
    assert step.median().item() == pytest.approx(1e-5, rel=0.02)  # Adam's first step.
    assert explainer.explain(*samples[0]).shape == (84, 84)


def test_supplied_imagenet_weights_are_spread_over_the_frames(tmp_path, monkeypatch):
    from torchvision.models import resnet50

    original = resnet50()
    torch.save(original.state_dict(), tmp_path / "resnet50-0676ba61.pth")
    monkeypatch.setenv("BENCH_WEIGHTS", str(tmp_path))
    first, grey = ResNet50(4, 3, pretrained=True).deeplab.backbone.conv1, torch.rand(1, 1, 9, 9)
    torch.testing.assert_close(
        first(grey.repeat(1, 4, 1, 1)), original.conv1(grey.repeat(1, 3, 1, 1))
    )
