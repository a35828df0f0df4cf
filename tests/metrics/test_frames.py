"""Maps for each frame of the stack."""

import numpy as np
import pytest
import torch

import bench
from agents.references import to_float
from bench.metrics.curves import FrameCurves
from bench.run.fingerprints import black_reference, case_of

PLUGINS = """import explainers
class PerFrame(explainers.Explainer):
    stochastic = False
    def explain(self, state, action):
        options = {"frames": True, "steps": 8}
        inner = explainers.create("integrated-gradients", self.policy, self.reference, **options)
        return inner.explain(state, action)
class Reversed(PerFrame):
    def explain(self, state, action):
        return super().explain(state, action).flip(0)
"""


@pytest.mark.parametrize("by_frame", [True, False])
def test_the_frame_curves_equal_a_loop_over_single_pixels(by_frame):
    random = np.random.RandomState(0)
    torch.manual_seed(0)
    policy = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(128, 3)).requires_grad_(False)
    pixels = (random.randint(1, 256, (2, 8, 8)) * (random.rand(2, 8, 8) < 0.6)).astype(np.uint8)
    case = case_of("random", policy, pixels, black_reference(pixels))
    if by_frame:
        case.frame_maps = random.rand(2, 8, 8)
    else:
        case.pixels[1] = 0  # The frames tie at every pixel, so let their order not matter.
        case.saliency = np.where(pixels[0] > 0, 1 + random.rand(8, 8), 0)

    order = np.argsort(-case.frame_saliency, axis=None, kind="stable")
    state = to_float(case.pixels).flatten()
    inserted, deleted = [], []
    for count in range(1, 128 // 4 + 1):
        shown = torch.zeros(128)
        shown[order[:count]] = 1
        inserted.append(policy((state * shown)[None]).softmax(1)[0, case.action])
        deleted.append(policy((state * (1 - shown))[None]).softmax(1)[0, case.action])
    expected = {"frame_insertion@0.25": np.mean(inserted), "frame_deletion@0.25": np.mean(deleted)}
    assert FrameCurves().measure(case) == pytest.approx(expected, abs=1e-6 if by_frame else 5e-3)


def test_a_file_of_maps_keeps_its_frames_and_is_scored_by_their_mean(cli, tmp_path):
    data = bench.load_states("toy", preset="smoke", states=3, cache=cli.cache)
    np.savez(tmp_path / "whole.npz", maps=data.states, digest=data.digest)
    np.savez(tmp_path / "mean.npz", maps=data.states.double().mean(1), digest=data.digest)
    cli.run(f"{tmp_path}/whole.npz,{tmp_path}/mean.npz", "--metrics", "auc,frames", "--states", 3)
    results = bench.load_results(cli.results(), cache=cli.cache)
    np.testing.assert_array_equal(results.maps("whole", frames=True), data.states)
    np.testing.assert_array_equal(results.maps("mean", frames=True)[:, 1], results.maps("whole"))
    scores = cli.table("auc")
    assert scores.loc["whole", "insertion@0.25"] == scores.loc["mean", "insertion@0.25"]
    assert scores.loc["whole", "frame_insertion@0.25"] > scores.loc["mean", "frame_insertion@0.25"]


def test_a_map_that_blames_the_wrong_frame_fails_and_one_without_frames_is_blank(cli, tmp_path):
    (tmp_path / "mine.py").write_text(PLUGINS)
    rows = f"{tmp_path}/mine.py:PerFrame,{tmp_path}/mine.py:Reversed"
    cli.run(rows, "--metrics", "truth", "--set", "truth.states=1", env="seaquest")
    truth = cli.table("truth")
    assert truth["pointing@when"].dropna().to_dict() == {"perframe": 1, "reversed": 0}
    assert truth.loc["perframe", "pointing"] == truth.loc["reversed", "pointing"]
