"""A user's game is seen as Stable-Baselines3 sees it, or is refused with the true cause."""

import runpy
import sys
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecTransposeImage

from agents import AgentError, find_game, load_agent
from agents.play import at_random, play
from agents.references import to_float

EXAMPLE = Path(__file__).parents[2] / "docs/examples/minigrid_ppo.py"
SOURCE = """
import gymnasium as gym
import numpy as np
from gymnasium.wrappers import FrameStackObservation, TransformObservation, TransformReward
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize, VecTransposeImage

class Noise(gym.Env):
    action_space = gym.spaces.Discrete(5)

    def __init__(self, *shape):
        self.observation_space = gym.spaces.Box(0, 255, shape or (24, 20, 3), np.uint8)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.frame(), {}

    def step(self, action):
        self.steps += 1
        return self.frame(), action, self.steps == 40, False, {}

    def frame(self):
        return self.np_random.integers(0, 256, self.observation_space.shape, np.uint8)

class Unseeded(Noise):
    def reset(self, seed=None, options=None):
        return super().reset()

class UnseededLater(Noise):
    def frame(self):
        return super().frame() if self.steps < 30 else self.observation_space.sample()

class FourValues(Noise):
    def step(self, action):
        return super().step(action)[:4]

class NoSeed(Noise):
    def reset(self):
        return super().reset()
"""


@pytest.fixture
def game_of(tmp_path):
    def find(expression):
        path = tmp_path / f"game{len(list(tmp_path.glob('*.py')))}.py"
        path.write_text(f"{SOURCE}\ndef make(): return {expression}")
        return find_game(f"{path}:make")

    return find


def steps_of(game):
    return list(play(game, at_random(5, 0), seed=3, screens=True))


@pytest.mark.parametrize(
    ("expression", "frames"),
    [
        ("Noise()", 1),
        ("make_vec_env(Noise)", 1),
        ("FrameStackObservation(Noise(), 4, padding_type='zero')", 4),
        ("VecFrameStack(make_vec_env(Noise), 4)", 4),
        ("VecFrameStack(VecTransposeImage(make_vec_env(Noise)), 4)", 4),
    ],
)
def test_channels_last_and_stacks_give_the_states_that_sb3_gives(game_of, expression, frames):
    raw = game_of("Noise()").function
    theirs = VecTransposeImage(VecFrameStack(DummyVecEnv([raw]), frames))
    theirs.seed(3)
    state, steps = theirs.reset(), steps_of(game_of(expression))
    assert len(steps) == 40
    for step in steps:
        np.testing.assert_array_equal(step.state, state[0])
        np.testing.assert_array_equal(step.screen, state[0, -3:].transpose(1, 2, 0))
        state, reward, *_ = theirs.step([step.action])
        assert step.reward == reward[0]


@pytest.mark.parametrize(
    ("declared", "seen"),
    [
        ((24, 20), (1, 24, 20)),
        ((24, 20, 1), (1, 24, 20)),
        ((10, 10, 4), (4, 10, 10)),
        ((16, 8, 8), (16, 8, 8)),
        ((7, 7, 3), (3, 7, 7)),
        ((7, 7, 12), (12, 7, 7)),
        ((12, 7, 7), (12, 7, 7)),
        ((10, 10, 6), (6, 10, 10)),
        ((240, 320, 3), (3, 240, 320)),
        ((4, 24, 20, 1), (4, 24, 20)),
        ((4, 3, 24, 20), (12, 24, 20)),
    ],
)
def test_each_layout_of_an_image_becomes_channels_first(game_of, declared, seen):
    with game_of(f"Noise{declared}").make() as env:
        assert env.reset(seed=0)[0].shape == env.observation_space.shape == seen


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("gym.make('CartPole-v1')", "vector observations"),
        ("gym.make('Pendulum-v1')", "vector observations"),
        ("Noise(4, 7, 3)", "sides of at least 5"),
        ("Noise(6, 24, 20, 3)", "at most 16 channels"),
        ("Noise(513, 320, 1)", "over the limit"),
        ("Noise(512, 512, 4)", "over the limit"),
        ("gym.make_vec('CartPole-v1')", "not a vector"),
        ("make_vec_env(Noise, 2)", "n_envs=1"),
        ("gym.Env()", "no `action_space`"),
        ("Unseeded()", "other frames for the same seed.*np_random"),
        ("TransformObservation(Noise(), lambda x: x / 255, None)", "float64 frame.*declares uint8"),
        ("TransformObservation(Noise(), lambda x: x.astype(int), None)", "int64 frame"),
        ("TransformObservation(Noise(), lambda x: x[::2], None)", r"\(12, 20, 3\), but declares"),
        ("TransformReward(Noise(), lambda reward: np.nan)", "finite rewards"),
        ("FourValues()", "five values"),
        ("NoSeed()", r"reset\(seed=…\)"),
    ],
)
def test_a_bad_game_is_refused_before_its_agent_is_read(game_of, expression, cause):
    with pytest.raises(AgentError, match=cause):
        load_agent(game_of(expression), "unused.zip")


def test_a_game_that_leaves_its_seed_late_is_refused_in_that_episode(game_of):
    with pytest.raises(AgentError, match="other frames for the same seed"):
        steps_of(game_of("UnseededLater()"))


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Registers two ids, one of which is also the name of an ALE game."""
    (tmp_path / "my_games.py").write_text(
        f"{SOURCE}\ngym.register('Mine/Noise-v0', 'my_games:Noise', max_episode_steps=9)\n"
        "gym.register('Tetris-v7', 'my_games:Noise')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    yield
    del sys.modules["my_games"]
    for name in ("Mine/Noise-v0", "Tetris-v7"):
        gym.registry.pop(name, None)


def test_a_gymnasium_id_is_a_game_even_where_it_is_not_registered(package, game_of):
    game = find_game("my_games:Mine/Noise-v0")
    assert (game.name, game.title) == ("mine-noise-v0", "Mine/Noise-v0")
    assert game == find_game("Mine/Noise-v0")
    assert game.identity != find_game("Tetris-v7").identity
    del gym.registry["Mine/Noise-v0"]
    steps = steps_of(cloudpickle.loads(cloudpickle.dumps(game)))
    expected = steps_of(game_of("Noise()"))[:9]
    np.testing.assert_array_equal([s.state for s in steps], [s.state for s in expected])


def test_a_registered_id_is_not_taken_for_the_ale_game_of_its_name(package):
    assert find_game("my_games:Tetris-v7").kind == find_game("Tetris-v7").kind == "user"
    assert find_game("Tetris").kind == find_game("ale_py:ALE/Tetris-v5").kind == "atari"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("CartPole-v1", "CartPole-v1 has vector observations"),
        ("Unheard-Of-v0", "write PACKAGE:Unheard-Of-v0"),
        ("no_such_package:Game-v0", "No module named 'no_such_package'.*install"),
        ("minigrid:MiniGrid-Emty-5x5-v0", "Did you mean"),
    ],
)
def test_a_bad_id_names_the_cause(name, cause):
    with pytest.raises(AgentError, match=cause):
        load_agent(name, "unused.zip")


def test_the_minigrid_example_runs_its_zip_as_sb3_does(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.nn.init, "orthogonal_", torch.nn.init.xavier_normal_)  # Quicker.
    example = runpy.run_path(str(EXAMPLE))
    model = example["learner"]()
    model.save(zipped := tmp_path / "minigrid.zip")
    game = find_game(f"{EXAMPLE}:game")
    policy = load_agent(game, zipped)
    frames = np.stack([example["game"]().reset(seed=seed)[0] for seed in range(4)])
    states = np.stack([game.make().reset(seed=seed)[0] for seed in range(4)])
    theirs = model.policy.get_distribution(model.policy.obs_to_tensor(frames)[0]).distribution
    torch.testing.assert_close(policy(to_float(states)).softmax(1), theirs.probs, atol=1e-6, rtol=0)

    sizes = {"train": 4, "valid": 2, "test": 2, "max_steps": 10}
    sizes |= {f"{split}_episodes": 1 for split in ("train", "valid", "test")}
    small = [f"--set=collect.{key}={size}" for key, size in sizes.items()]
    given = "--agent", zipped, "--metrics", "auc", "--states", 2
    cli.run("gradient", *given, *small, env=f"{EXAMPLE}:game")
    assert cli.per_state()


@pytest.mark.parametrize("name", ["Breakout", "Seaquest"])
def test_sb3s_atari_wrappers_give_whole_games_and_true_scores(game_of, name):
    game = game_of(f"VecFrameStack(make_atari_env('ale_py:{name}NoFrameskip-v4'), 4)")
    # Breakout's lives are lost, and FIRE must follow each. Seaquest's rewards are 20.
    player = (lambda state: 0) if name == "Breakout" else (lambda state: 13)
    theirs = list(play(game, player, seed=0, max_steps=200))
    ours = list(play(find_game(name), player, seed=0, max_steps=200))
    assert [(s.action, s.reward) for s in theirs] == [(s.action, s.reward) for s in ours]
    np.testing.assert_array_equal(theirs[-1].state, ours[-1].state)
    assert any(step.action == 1 or step.reward == 20 for step in theirs)


def test_gymnasiums_atari_preprocessing_gives_whole_games(game_of):
    console = "gym.make('ale_py:BreakoutNoFrameskip-v4')"
    game = game_of(f"gym.wrappers.AtariPreprocessing({console}, terminal_on_life_loss=True)")
    with game.make() as env:
        env.reset(seed=0)
        is_over = False
        while not is_over:
            _, _, is_over, _, info = env.step(1)
    assert info["lives"] == 0


@pytest.mark.parametrize(
    "expression",
    [
        "gym.wrappers.ClipReward(Noise(), -1, 1)",
        "FrameStackObservation(gym.wrappers.NormalizeReward(Noise()), 2)",
        "VecNormalize(make_vec_env(Noise), norm_obs=False)",
    ],
)
def test_rewards_that_were_scaled_for_training_are_the_true_ones(game_of, expression):
    steps = steps_of(game_of(expression))
    assert [step.reward for step in steps] == [step.action for step in steps]


def test_training_wrappers_in_another_process_are_refused():
    from stable_baselines3.common.atari_wrappers import ClipRewardEnv
    from stable_baselines3.common.vec_env import SubprocVecEnv

    from agents.games.toy import Lamps
    from agents.games.user import UserEnv

    makers = [lambda: ClipRewardEnv(Lamps())]
    with pytest.raises(AgentError, match=r"ClipRewardEnv.*DummyVecEnv"):
        UserEnv(SubprocVecEnv(makers, start_method="fork"), "mine", ())
    assert not any(
        UserEnv(DummyVecEnv(makers), "mine", ()).env.vector.env_is_wrapped(ClipRewardEnv)
    )


@pytest.mark.parametrize(
    ("expression", "channels"),
    [
        ("Noise()", 0),
        ("FrameStackObservation(Noise(24, 20), 3)", 1),
        ("FrameStackObservation(Noise(), 2)", 3),
        ("FrameStackObservation(Noise(10, 10, 4), 4)", 4),
        ("VecFrameStack(make_vec_env(lambda: Noise(24, 20, 1)), 3)", 1),
        ("type('Grey', (Noise,), {'channels_per_frame': 1})()", 1),
    ],
)
def test_the_game_says_how_many_channels_make_a_frame(game_of, expression, channels):
    with game_of(expression).make() as env:
        assert env.channels_per_frame == channels
