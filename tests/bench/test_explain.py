import re

import imageio.v2 as imageio
import numpy as np
import pytest

import agents
import bench
from bench.errors import RunError
from bench.report.figures.style import overlaid
from bench.viewing.sam import Sam, as_objects


@pytest.fixture
def explain(cli):
    places = "--out", cli.folder, "--cache", cli.cache, "--jobs", 1
    return lambda *more: cli("explain", "--env", "toy", "--preset", "smoke", *places, *more)


def test_the_true_lamps_lead_and_removing_them_all_changes_the_action(cli, explain, plugins, toy):
    ran = explain(
        "--explainers", f"{plugins}/simple.py:Oracle", "--state", 17, "--remove", "0,0,47,47"
    )
    assert f"(the agent takes {toy[1].actions[17]})" in ran.out
    assert re.search(r"rectangle 0,0,47,47: p 0.9\d → 0.15, and the agent takes 0", ran.out)
    assert ran.out.count("(50%)") == 2
    assert imageio.imread(cli.folder / "toy-state-17.png").std() > 0


def test_constant_maps_and_other_actions_draw(cli, explain):
    ran = explain("--explainers", "ones,foreground", "--action", 0, "--to", cli.folder / "a.pdf")
    assert "ones, explaining 0" in ran.out
    assert (cli.folder / "a.pdf").read_bytes().startswith(b"%PDF")


def test_a_state_without_objects_draws():
    import torch

    from agents import find_game
    from agents.references import Reference
    from bench.identity import Identity
    from bench.maps.spec import ExplainerSpec
    from bench.metrics import Case
    from bench.metrics.audit import connected_objects
    from bench.report.figures.style import render
    from bench.viewing.counterfactuals import analyse, draw

    state = np.zeros((1, 8, 8), np.uint8)
    policy = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, 2))
    spec = ExplainerSpec("zeros", None, Identity(name="zeros"))
    black = Reference("black", find_game("toy"), state, state)
    case = Case(policy, state, black, 0, np.zeros((8, 8)), spec)
    analysis = analyse(case, connected_objects(case.live), [])
    assert "no object" in analysis.lines(["a", "b"])[1]
    assert render(draw([analysis], np.dstack([state[0]] * 3), ["a", "b"], ""), "png")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--state", 120], "from 0 to 119"),
        (["--state", -1], "from 0 to 119"),
        (["--action", 5], "from 0 to 4"),
        (["--remove", 9], "objects 1 to 8"),
        (["--remove", "0,0,48,1"], "x runs from 0 to 47"),
        (["--remove", "shark"], "X0,Y0,X1,Y1"),
        (["--episode", 6], "from 0 to 5"),
        (["--episode", "--start", 60], "from 0 to 59"),
        (["--rule", "eithre"], "Did you mean 'either'"),
        (["--rule", "one", "--action", 1], "its own state and action"),
        (["--to", "a.gif"], ".png or .pdf"),
    ],
)
def test_what_is_out_of_range_says_the_range(explain, flags, words):
    ran = explain("--explainers", "ones", *flags)
    assert (ran.status, words in ran.err) == (2, True)


@pytest.mark.parametrize("name", ["play.gif", "play.mp4"])
def test_a_video_has_the_explainers_side_by_side(cli, explain, name):
    explain("--explainers", "sarfa,contrast", "--episode", "--frames", 4, "--to", cli.folder / name)
    frames = imageio.mimread(cli.folder / name)
    assert (len(frames), *frames[0].shape[:2]) == (
        4,
        260,
        4 * 244,
    )  # The game, two maps, the gauges.


def test_a_question_of_truth_is_drawn_with_who_gets_it_right(cli, explain, plugins):
    rows = f"{plugins}/truthful.py:Oracle,{plugins}/truthful.py:Inverse"
    ran = explain("--env", "seaquest", "--explainers", rows, "--rule", "Either", "--state", 3)
    assert "rule either, question 3" in ran.out
    assert "oracle: right\n  inverse: wrong\n" in ran.out
    assert imageio.imread(cli.folder / "seaquest-either-3.png").std() > 0
    beyond = explain("--env", "seaquest", "--explainers", "ones", "--rule", "either", "--state", 4)
    assert (beyond.status, "from 0 to 3" in beyond.err) == (2, True)


def test_maps_for_each_frame_get_a_picture_of_their_own(cli, explain):
    flags = "--env", "seaquest", "--explainers", "gradient"
    assert "-frames" not in explain(*flags).out
    assert "seaquest-state-0-frames.png" in explain(*flags, "--set", "gradient.frames=true").out
    assert imageio.imread(cli.folder / "seaquest-state-0-frames.png").shape[1] == 4 * 360


def test_each_frame_is_drawn_under_its_own_map():
    from types import SimpleNamespace

    from bench.viewing.frames import draw

    maps = np.zeros((3, 8, 8))
    maps[0, 1, 2] = maps[2, 5, 6] = 1
    spec = SimpleNamespace(outputs_mask=False, signed=True, title="Mine")
    case = SimpleNamespace(pixels=np.zeros((3, 8, 8), np.uint8), frame_saliency=maps, spec=spec)
    panels = [axes.images[0].get_array() for axes in draw([case]).axes]
    assert [np.argwhere(panel.any(2)).tolist() for panel in panels] == [[[1, 2]], [], [[5, 6]]]


def test_a_spike_does_not_hide_the_rest_of_a_sparse_map():
    heat = np.zeros((84, 84))
    heat[10:16, 10:16] = 0.02
    heat[50, 50] = 1
    picture = overlaid(np.zeros((84, 84, 3), np.uint8), heat)
    assert picture[12, 12].tolist() == picture[50, 50].tolist() != [0, 0, 0]


def test_heat_lands_on_the_same_part_of_the_colour_frame():
    heat = np.zeros((84, 84))
    heat[42:, :21] = 1
    picture = overlaid(np.zeros((210, 160, 3), np.uint8), heat)
    rows, columns = np.nonzero(picture[..., 1] > 100)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (105, 209, 0, 39)


def test_segments_of_the_colour_frame_become_objects_without_the_scenery():
    live, (sea, fish) = np.zeros((84, 84), bool), np.ones((2, 168, 168), bool)
    live[5:7, 4:9] = True
    fish[:] = False
    fish[10:14, 12:18] = True
    assert as_objects(np.array([sea, fish]), live).tolist() == [live.tolist()]


def test_removing_what_the_reference_leaves_alone_uses_the_median_frame(cli, tmp_path):
    flags = "--preset", "smoke", "--cache", cli.cache, "--jobs", 1, "--out", tmp_path
    digits, margin = "30,2,62,8", "0,0,2,83"
    ran = cli("explain", "--explainers", "ones", "--remove", digits, "--remove", margin, *flags)
    data = bench.load_states("seaquest", preset="smoke", reference="median", cache=cli.cache)
    without = data.states[0].clone()
    without[:, 2:9, 30:63] = data.references[0][:, 2:9, 30:63]
    assert not without.equal(data.states[0])
    p = agents.load_agent("seaquest")(without[None]).softmax(1)[0, data.actions[0]]

    lines = ran.out.splitlines()
    (removed,) = (line for line in lines if digits in line)
    assert f"→ {p:.2f}" in removed and "the median frame is used" in removed
    (unchanged,) = (line for line in lines if margin in line)
    assert "cannot be removed" in unchanged and "→" not in unchanged
    live = (
        data.states[0]
        != bench.load_states("seaquest", preset="smoke", cache=cli.cache).references[0]
    ).any(0)
    assert f"{1 - live.double().mean():.0%} of the map lies on no object" in ran.out


def test_sam_says_how_far_it_is_and_names_a_download_that_was_cut_short(tmp_path, capsys):
    transformers = pytest.importorskip("transformers")
    vision = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "mlp_dim": 8}
    transformers.SamModel(transformers.SamConfig(vision_config=vision)).save_pretrained(tmp_path)
    transformers.SamImageProcessor().save_pretrained(tmp_path)
    sam = Sam(Sam.Options(model=str(tmp_path), points_per_side=2), "cpu")
    screen = np.zeros((8, 8, 3), np.uint8)
    assert sam.masks(screen).shape[1:] == (8, 8)
    assert "Segment Anything: 100%" in capsys.readouterr().out

    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    with pytest.raises(RunError, match="missing or damaged"):
        sam.masks(screen)
