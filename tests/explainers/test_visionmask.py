import copy
import math

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import explainers
from agents import find_game
from agents.references import to_float
from bench.truth.certificate import TOLERANCE, MarkedState, worst_error
from bench.truth.jobs import WEIGHT, shipped_file
from bench.truth.marks import Canvas
from bench.truth.rules import RULES
from bench.truth.twins import make_twin, probabilities
from explainers.contract import Case
from explainers.methods import compact
from explainers.methods.training import to_pixels
from explainers.methods.visionmask import VisionMask, resnet
from explainers.methods.visionmask.loss import loss_terms
from explainers.methods.visionmask.resnet import ResNet50

NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def samples(toy):
    return list(zip(toy[1].states, toy[1].actions.tolist(), strict=True))


def loss_of_masks(explainer, state, action, masks):
    """Return the loss if the network drew these (maps,H,W) masks for a (C,H,W) state."""
    logits = masks.logit().permute(1, 2, 0)[None, ..., None]
    explainer.network = lambda states, references: [logits]
    states = state[None]
    return explainer.loss(states, torch.tensor([action]), explainer.reference(states)).item()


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


@pytest.mark.parametrize(
    ("name", "area", "smooth"),
    [("visionmask-paper", 0.3, 1), ("visionmask-resnet50", 0.3, 1), ("visionmask", 0.1, 0.3)],
)
def test_the_whole_loss_weighs_the_terms_as_the_row_says(name, area, smooth):
    # One pixel pair; the policy's logits are (sum of the pixels, 0, 0).
    layer = nn.Linear(2, 3, bias=False)
    layer.weight.data = torch.tensor([[1.0, 1], [0, 0], [0, 0]])
    policy = nn.Sequential(nn.Flatten(), layer)
    explainer = explainers.create(name, policy, torch.zeros(1))
    masks = torch.tensor([[0.9, 0.5], [0.1, 0.4], [0.3, 0.2]]).view(3, 1, 2)

    p, q = math.exp(1.4) / (math.exp(1.4) + 2), math.exp(0.6) / (math.exp(0.6) + 2)
    entropy = q * math.log(q) + (1 - q) * math.log((1 - q) / 2)
    expected = -math.log(p) / 3 + entropy / 3 + area * (0.7 + 0.35) + smooth * (0.4 + 0.1) / 2
    found = loss_of_masks(explainer, torch.ones(1, 1, 2), 0, masks)
    assert found == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("frames", "channels"), [(False, 4), (True, 4), (True, 3)])
def test_the_contract_holds_with_and_without_frames(frames, channels):
    explainers.check(VisionMask, Case.synthetic(channels), frames=frames, steps=2, width=8)


def test_with_frames_the_mask_keeps_only_the_frame_that_the_agent_heeds():
    # The agent takes action 1 if the second of two frames is lit. The first is always lit.
    layer = nn.Linear(2, 2)
    layer.weight.data = torch.tensor([[0.0, 0], [0, 8]])
    layer.bias.data = torch.tensor([4.0, 0])
    policy = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), layer)
    lit = torch.ones(2, 8, 8)
    dark = lit * torch.tensor([1, 0])[:, None, None]
    samples = [(lit, 1), (dark, 0)] * 40
    options = {"frames": True, "steps": 60, "batch": 8, "width": 8, "learning_rate": 0.1}
    explainer = explainers.create("visionmask", policy, torch.zeros_like, **options)
    explainer.fit(samples, samples[:2])
    mask = explainer.explain(lit, 1)
    assert mask.shape == (2, 8, 8)
    assert mask[0].mean() < 0.1
    assert mask[1].mean() > 0.6


def test_a_colour_state_is_one_frame():
    case = Case.synthetic(channels=3)
    samples = [(state, 0) for state in case.states[:4]]
    maps = []
    for frames in (False, True):
        explainer = explainers.create(
            "visionmask", case.policy, case.reference, frames=frames, steps=2, width=8
        )
        explainer.fit(samples, samples)
        maps.append(explainer.explain(*samples[0]))
    assert torch.equal(maps[1], maps[0].expand(3, -1, -1))


def shipped_twin(agent, which):
    """Return one of Seaquest's twins, and its two planted actions."""
    difference = {}
    with np.load(shipped_file("seaquest", which)) as arrays:
        for name in arrays:
            if name.startswith(WEIGHT):
                difference[name.removeprefix(WEIGHT)] = arrays[name]
        return make_twin(agent, difference), arrays["actions"]


def costs_of_hand_made_masks(seaquest, rule_name):
    """Return what keeping the decoy and halving the cause add to the loss of the true mask.

    Each is an array over the questions put to twin A, on the states that both twins certify.
    """
    agent, data = seaquest
    twin_a, actions = shipped_twin(agent, 0)
    twin_b, _ = shipped_twin(agent, 1)
    (rule,) = [rule for rule in RULES if rule.name == rule_name]
    pixels = (255 * data.states).round().byte().numpy()
    own = probabilities(agent, pixels)
    canvas = Canvas.of(find_game("seaquest"), pixels.shape[1:])
    explainer = explainers.create("visionmask", twin_a, data.reference)

    def loss(marked, action, mask):
        masks = torch.zeros(own.shape[1], *mask.shape)
        masks[action] = torch.as_tensor(mask)
        masks = masks.clamp(1e-6, 1 - 1e-6)
        return loss_of_masks(explainer, to_float(marked.state), action, masks)

    keeping = []
    halving = []
    for number, state in enumerate(pixels):
        marked = MarkedState(state, rule, canvas, number)
        if worst_error(marked, {0: twin_a, 1: twin_b}, own[number], actions) > TOLERANCE:
            continue
        for question in rule.questions:
            action = int(actions[question])
            (cause,), (decoy,) = marked.regions(0, question)
            truthful = loss(marked, action, cause)
            keeping.append(loss(marked, action, cause | decoy) - truthful)
            halving.append(loss(marked, action, cause / 2) - truthful)
    assert len(keeping) >= 12
    return np.array(keeping), np.array(halving)


def test_the_loss_charges_next_to_nothing_for_a_decoy_and_much_for_a_faint_cause(seaquest):
    keeping, halving = costs_of_hand_made_masks(seaquest, "one")
    assert 0.001 < keeping.mean() < 0.003
    assert halving.mean() == pytest.approx(0.23, abs=0.03)


def test_the_loss_rewards_a_decoy_that_calls_for_a_rival_action(seaquest):
    # Left in the complement, the decoy makes the agent sure, which the entropy term punishes.
    keeping, _ = costs_of_hand_made_masks(seaquest, "rival")
    assert np.mean(keeping < 0) > 0.75
    assert keeping.mean() == pytest.approx(-0.04, abs=0.015)


def test_fitting_lowers_the_loss_and_leaves_the_policy_alone(toy, samples):
    policy = copy.deepcopy(toy[0]).requires_grad_()
    losses = []
    for steps in (1, 40):
        explainer = explainers.create("visionmask", policy, torch.zeros_like, steps=steps)
        explainer.fit(samples[20:], samples[:20])
        losses.append(explainer.validation_loss(explainer.prepare(samples[:20])))
    assert losses[1] < losses[0] - 0.05
    assert all(map(torch.equal, policy.parameters(), toy[0].parameters()))
    assert all(parameter.grad is None for parameter in policy.parameters())


@NEEDS_GPU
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


def test_imagenet_weights_come_from_the_hub_by_name(tmp_path, monkeypatch):
    from torchvision.models import resnet50

    original = resnet50()
    safetensors.torch.save_file(original.state_dict(), tmp_path / "model.safetensors")
    files = {("timm/resnet50.tv_in1k", "model.safetensors"): tmp_path / "model.safetensors"}
    monkeypatch.setattr(resnet, "hf_hub_download", lambda model, name: files[model, name])
    monkeypatch.delenv("BENCH_WEIGHTS", raising=False)
    backbone = ResNet50(4, 3, pretrained=True).deeplab.backbone
    assert torch.equal(backbone.layer4[2].conv3.weight, original.layer4[2].conv3.weight)


def test_a_failed_download_says_where_to_put_the_weights(monkeypatch):
    def offline(model, name):
        raise ConnectionError

    monkeypatch.setattr(resnet, "hf_hub_download", offline)
    monkeypatch.delenv("BENCH_WEIGHTS", raising=False)
    with pytest.raises(explainers.ExplainerError, match=r"resnet50-0676ba61\.pth .* --weights"):
        ResNet50(4, 3, pretrained=True)


@NEEDS_GPU
def test_resnet50_as_a_cuda_graph_computes_what_the_plain_network_does():
    torch.manual_seed(0)
    network = ResNet50(4, 3, pretrained=False).double().cuda()
    network.deeplab.classifier[0].project[-1] = nn.Identity()  # Dropout would differ.
    plain = copy.deepcopy(network.deeplab)
    for states in torch.rand(2, 4, 4, 84, 84, dtype=torch.float64, device="cuda"):
        network.zero_grad()
        plain.zero_grad()
        (found,) = network(states, states)
        found.square().mean().backward()
        inputs = (states - resnet.IMAGENET_MEAN) / resnet.IMAGENET_DEVIATION
        wanted = plain(inputs)["out"]
        wanted.square().mean().backward()
        torch.testing.assert_close(found[..., 0].permute(0, 3, 1, 2), wanted)
    for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        torch.testing.assert_close(ours.grad, theirs.grad)
    torch.testing.assert_close(network.deeplab.state_dict(), plain.state_dict())


def test_the_compact_networks_pyramid_is_torchvisions():
    from torchvision.models.segmentation.deeplabv3 import ASPP

    torch.manual_seed(0)
    theirs = ASPP(6, (3, 6), 4).eval()
    torch.manual_seed(0)
    ours = compact._Pyramid(6, 4).eval()
    features = torch.rand(2, 6, 9, 11)
    assert list(ours.state_dict()) == list(theirs.state_dict())
    assert torch.equal(ours(features), theirs(features))


def test_an_enlarged_state_gives_a_map_of_its_own_size():
    network = ResNet50(1, 2, pretrained=False, enlarge=2).eval()
    states = torch.rand(1, 1, 8, 12)
    (logits,) = network(states, states)
    assert logits.shape == (1, 16, 24, 2, 1)
    assert to_pixels(logits, states).shape == (1, 2, 8, 12)
