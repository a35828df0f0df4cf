from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import bench
from agents import find_game
from bench.datasets.agent import AgentSpec
from bench.datasets.collect import collect_trace
from bench.datasets.dataset import Replay, Split
from bench.datasets.trace import SHIPPED, read_trace, spread
from bench.errors import InputError, RunError
from bench.jobs.cache import Cache
from bench.jobs.scheduler import Scheduler
from bench.jobs.workers import Workers
from bench.settings import Collect

EXAMPLE = Path(__file__).parents[2] / "docs/examples/pacman_dqn.py"
COUNTER = """
import gymnasium as gym, numpy as np, torch
from torch import nn
class Counter(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (3, 20, 30), np.uint8)
    action_space = gym.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.step(0)[0], {{}}
    def step(self, action):
        self.steps += 1
        state = np.zeros((3, 20, 30), np.uint8)
        state[:, 5:9, 5:25] = self.np_random.integers({0})
        return state, float(self.np_random.random()), self.steps > 10, False, {{}}
def agent():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.Flatten(), nn.Linear(1008, 2))
"""
SIZES = Collect(train=30, valid=10, test=30, train_episodes=1, valid_episodes=1, test_episodes=5)


def counter(folder, greys):
    (folder / "counter.py").write_text(COUNTER.format(greys))
    return f"{folder}/counter.py:Counter", f"{folder}/counter.py:agent"


def collected(folder, greys):
    env, agent = counter(folder, greys)
    scheduler = Scheduler(Cache(folder))
    with Workers(1) as workers:
        spec = AgentSpec.load(find_game(env), agent, None, scheduler.cache, workers)
    trace = collect_trace(spec, SIZES, scheduler)
    splits = [Split(spec.game, trace, name) for name in ("train", "valid", "test")]
    scheduler.run(splits, "")
    return trace, [scheduler.cache.read(split.key) for split in splits]


def test_splits_have_their_own_episodes_and_share_no_test_state(tmp_path):
    trace, splits = collected(tmp_path, greys=120)
    train, valid, test = (split["states"][:, 0, 5, 5].tolist() for split in splits)
    assert (len(train), len(valid), len(set(test))) == (30, 10, 30)
    assert not set(test) & {*train, *valid}
    assert any(episode.dropped for episode in trace.episodes)
    assert len({episode.seed for episode in trace.episodes}) == len(trace.episodes)
    assert splits[2]["episodes"][:5].tolist() == [0, 1, 2, 3, 4]


def test_a_repetitive_game_is_refused(tmp_path):
    with pytest.raises(InputError, match="too repetitive"):
        collected(tmp_path, greys=3)


def test_states_are_spread_evenly():
    assert spread(100, 4) == [12, 37, 62, 87]
    assert spread(3, 3) == [0, 1, 2]


def test_fewer_states_are_a_prefix_and_labels_are_greedy(seaquest, shared_cache):
    policy, data = seaquest
    fewer = bench.load_states("Seaquest", preset="smoke", states=7, cache=shared_cache)
    assert torch.equal(fewer.states, data.states[:7])
    assert torch.equal(policy(data.states).argmax(1), data.actions)


@pytest.mark.parametrize("path", sorted(SHIPPED.glob("*.json")), ids=lambda path: path.stem)
def test_a_shipped_trace_replays_to_its_digest(path, tmp_path):
    trace = read_trace(path)
    if trace.game.startswith("mario"):
        pytest.importorskip("gym_super_mario_bros")
    episode = min(trace.episodes, key=lambda episode: len(episode.actions))
    states = Replay(find_game(trace.game), episode).compute(Cache(tmp_path))["states"]
    assert states.shape == (len(episode.labels), 4, 84, 84)
    assert len(trace.order("test")) == trace.collect.test


def test_a_replay_that_differs_is_an_error(tmp_path):
    episode = read_trace(SHIPPED / "seaquest-smoke.json").episodes[0]
    altered = episode.model_copy(update={"actions": episode.actions[::-1]})
    with pytest.raises(RunError, match="other states than were recorded"):
        Replay(find_game("seaquest"), altered).compute(Cache(tmp_path))


def test_any_size_and_channel_count_runs_and_a_random_agent_is_warned_about(cli, tmp_path):
    env, agent = counter(tmp_path, greys=256)
    sizes = [f"--set=collect.{name}={size}" for name, size in SIZES]
    brief = "--set=visionmask.steps=2", "--set=fastshap.steps=2", "--metrics=auc"
    ran = cli.run("all", "--agent", agent, *sizes, *brief, env=env)
    assert "no better than random. Check its preprocessing" in ran.out
    assert np.isfinite(cli.table("auc")).all(axis=None)


def test_the_manuals_outside_dqn(cli, published):
    published("mspacman-dqn/mspacmanNet-episode-1200.chkpt")
    sizes = {"train": 20, "valid": 2, "test": 8, "train_episodes": 2, "test_episodes": 4}
    small = [f"--set=collect.{name}={size}" for name, size in sizes.items()]
    flags = "--agent", f"{EXAMPLE}:agent", "--metrics", "fidelity", "--states", 2, *small
    ran = cli.run("sarfa", *flags, env=f"{EXAMPLE}:game")
    assert "Warning" not in ran.out
    assert cli.table("fidelity").loc["ones", "accuracy"] == 1


def test_a_game_that_cannot_start_does_not_lose_the_others(cli):
    ran = cli.run("ones", env="mario-8-4,toy,pong", status=1)
    assert "mario-8-4 was left out" in ran.err
    assert "pong was left out" in ran.err
    assert set(pd.read_csv(cli.reports() / "auc.csv")["env"]) == {"toy"}
