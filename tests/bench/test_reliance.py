"""`reliance`, on hand-made agents whose answers are known."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bench
from agents import find_game, load_agent
from agents.games import STUDY
from agents.regions import pixels_of, regions_of
from bench.datasets.donors import HOLD_STEPS, HeldDonors, donors

OWN = """import gymnasium as gym, numpy as np, torch
class Signal(gym.Env):
    '''The top left corner is bright if action 1 pays, and dark if 0 does. The rest is noise.'''
    observation_space = gym.spaces.Box(0, 255, (1, 12, 12), np.uint8)
    action_space = gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.draw(), {}
    def draw(self):
        state = self.np_random.integers(256, size=(1, 12, 12), dtype=np.uint8)
        self.answer = int(self.np_random.integers(2))
        state[:, :4, :4] = 255 * self.answer
        return state
    def step(self, action):
        self.steps += 1
        reward = float(action == self.answer)
        return self.draw(), reward, self.steps == 40, False, {}
class Corner(torch.nn.Module):
    def forward(self, states):
        brightness = states[:, :, :4, :4].mean((1, 2, 3))
        return torch.stack([30 - 60 * brightness, 60 * brightness - 30], 1)
class Remembers(Corner):
    '''It acts on the corner of the state before.'''
    is_recurrent = True
    def forward(self, states, memory):
        now = super().forward(states)
        return (now if memory is None else memory + 0 * now), now
"""


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "own.py"
    path.write_text(OWN)
    return path


@pytest.fixture
def reliance(cli, own):
    def call(*flags, agent="Corner", status=0):
        env = "--env", f"{own}:Signal", "--agent", f"{own}:{agent}", "--preset", "smoke"
        places = "--out", cli.folder, "--cache", cli.cache, "--jobs", 1
        ran = cli("reliance", *env, *places, "--states", 120, *flags)
        assert ran.status == status, ran.out + ran.err
        return ran

    return call


def test_an_agent_that_reads_one_corner_relies_on_that_alone(cli, reliance):
    out = reliance("--games", 4, "--explainers", "gradient,ones").out
    table = pd.read_csv(cli.reports() / "reliance.csv", index_col="region")
    corner, others = table.loc["top-left"], table.drop("top-left")
    # A donor's corner differs half the time, and then the agent is wrong.
    assert corner["action_changes_low"] < 0.5 < corner["action_changes_high"] < 0.7
    assert corner["score"] == 40 and corner["score_change_low"] < -20 < corner["score_change_high"]
    assert len(others) == 8 and not others[["action_changes", "score_change"]].any(axis=None)
    assert corner["share:gradient"] == pytest.approx(1)
    np.testing.assert_allclose(table[["area", "share:ones"]], 1 / 9, atol=1e-5)
    assert "Swapping top-left lowers that score" in " ".join(out.split())
    assert (cli.reports() / "reliance-own-Signal.png").stat().st_size > 10_000


def test_the_python_function_pairs_the_games_and_takes_the_users_regions(cli, own):
    keywords = {"agent": f"{own}:Corner", "preset": "smoke", "cache": cli.cache, "jobs": 1}
    regions = {"corner": (0, 0, 3, 3)}
    means = [
        bench.reliance(f"{own}:Signal", None, regions=regions, games=games, **keywords).iloc[0]
        for games in (0, 1, 2, 3)
    ]
    assert means[0]["region"] == "corner" and np.isnan(means[0]["score"])
    changes = np.diff([0, *(n * means[n]["score_change"] for n in (1, 2, 3))])
    expected = stats.ttest_1samp(changes, 0).confidence_interval()
    assert means[3][["score_change_low", "score_change_high"]].tolist() == pytest.approx(expected)


def test_an_agent_with_memory_relies_in_play_on_what_one_frame_does_not_show(cli, reliance):
    reliance("--games", 2, "--region", "corner=0,0,3,3", "--explainers", "ones", agent="Remembers")
    line = pd.read_csv(cli.reports() / "reliance.csv").iloc[0]
    assert line["action_changes"] < 0.05  # Only at an episode's start does it act on this frame.
    assert line["score_swapped"] != line["score"]


def test_a_second_agent_adds_its_lines_and_a_region_keeps_any_name(cli, reliance):
    path = cli.reports() / "reliance.csv"
    path.parent.mkdir(parents=True)
    path.write_text("env,region,score_change\nelsewhere,007,-1.5\n")  # An earlier release wrote it.
    flags = "--games", 0, "--region", "NA=0,0,3,3", "--explainers", "ones"
    for agent in ("Corner", "Remembers", "Corner"):
        reliance(*flags, agent=agent)
    lines = pd.read_csv(path, dtype=str, keep_default_na=False)
    assert lines[["region", "agent", "score_change"]].values.tolist() == [
        ["007", "", "-1.5"],
        ["NA", "own.py:Corner", ""],
        ["NA", "own.py:Remembers", ""],
    ]
    assert len(list(cli.reports().glob("reliance-own-Signal*.png"))) == 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--region", "a=0,0,12,3"], "x runs from 0 to 11"),
        (["--region", "a=1,2,3"], "four whole numbers"),
        (["--region", "0,0,3,3"], "NAME=VALUE"),
        (["--region", "a=0,0,1,1", "--region", "a=2,2,3,3"], "Two regions"),
        (["--games", -1], "from 0 to"),
    ],
)
def test_bad_input(reliance, flags, words):
    assert words in reliance(*flags, status=2).err


@pytest.mark.parametrize("game", [*STUDY, "mario-2-1", "toy"])
def test_a_games_regions_cover_each_pixel_once(game):
    shape = (47, 50) if game == "toy" else (84, 84)
    regions = regions_of(find_game(game), *shape).values()
    assert (sum(pixels_of(region, shape) for region in regions) == 1).all()


def test_donors_come_from_other_episodes_and_are_held_in_play():
    episodes = np.arange(300) % 3
    assert (episodes[donors(episodes, 200)] != episodes[:200]).all()
    view = HeldDonors(np.arange(1000).reshape(-1, 1, 1, 1), (0, 0, 0, 0), seed=0)
    seen = np.reshape([view(np.zeros((1, 1, 1))) for _ in range(3 * HOLD_STEPS)], (3, -1))
    assert (seen == seen[:, :1]).all() and len(set(seen[:, 0])) == 3


def test_a_run_records_how_often_what_it_cannot_mask_changes_the_action(cli):
    cli.run("ones", "--metrics", "fidelity", "--states", 60, env="seaquest")
    recorded = bench.load_results(cli.results())._games[0].record.agent.outside_changes
    data = bench.load_states("seaquest", preset="smoke", states=120, cache=cli.cache)
    swapped = data.states[donors(data.episodes.numpy(), 60)]
    inside = np.s_[..., 23:75, 5:]
    swapped[inside] = data.states[:60][inside]
    changed = load_agent("seaquest")(swapped).argmax(1) != data.actions[:60]
    assert recorded == pytest.approx(changed.double().mean()) and recorded > 0
