"""Agents with `Dict` observations or compound actions are the functions that SB3 runs."""

import runpy
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

from agents import AgentError, find_game, load_agent
from agents.choices import Choice
from agents.contexts import bind, needs_context
from agents.play import from_trace, play, sampling, with_contexts
from agents.references import to_float

contrib = pytest.importorskip("sb3_contrib")
KINDS = Path(__file__).parents[1] / "plugins/kinds.py"
SOURCE = f"""
import runpy
import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete, Tuple
from gymnasium.wrappers import TransformAction, TransformObservation
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
globals().update({{k: v for k, v in runpy.run_path({str(KINDS)!r}).items() if k[0] != "_"}})

def observed(observe, **entries):
    return TransformObservation(Lamps(), observe, Dict(entries))

IMAGE = Box(0, 255, (48, 48, 2), np.uint8)

def only_image():
    return observed(lambda f: dict(view=f.transpose(1, 2, 0)), view=IMAGE)

def two_images():
    def observe(frame):
        frame = frame.transpose(1, 2, 0)
        return dict(left=frame, right=frame[::-1], pad=np.int8([1, 0]), gears=np.array([1, 2]))
    gears = MultiDiscrete([2, 4])
    return observed(observe, left=IMAGE, right=IMAGE, pad=MultiBinary(2), gears=gears)

def minigrid():
    from minigrid.wrappers import ImgObsWrapper
    return ImgObsWrapper(gym.make("MiniGrid-Dynamic-Obstacles-Random-6x6-v0"))

def masked_buttons():
    return ActionMasker(buttons(), lambda game: np.arange(16) != 1 + game.unwrapped._steps % 3)
"""
SMALL = {"n_steps": 2, "batch_size": 2, "n_epochs": 1}
PPO = partial(sb3.PPO, **SMALL)


@pytest.fixture(autouse=True)
def quick_weights(monkeypatch):
    monkeypatch.setattr(torch.nn.init, "orthogonal_", lambda weights, gain: weights)


@pytest.fixture
def game_of(tmp_path):
    def find(expression):
        path = tmp_path / f"game{len(list(tmp_path.glob('*.py')))}.py"
        path.write_text(f"{SOURCE}\ndef make(): return {expression}")
        return find_game(f"{path}:make")

    return find


def as_model_and_zip(model, folder):
    model.save(folder / "agent.zip")
    return model, folder / "agent.zip"


def in_play(game, policy):
    """Yield the game's own observation, its masks and the policy's outputs, for a few steps."""
    raw = game.function()
    observation, _ = raw.reset(seed=1)
    for step, context in with_contexts(policy, play(game, sampling(policy, 0), 1, max_steps=3)):
        yield observation, step.legal, bind(policy, context)(to_float(step.state)[None])
        observation, *_ = raw.step(step.action)


@pytest.mark.parametrize(
    ("expression", "algorithm", "kind", "image"),
    [
        ("with_dial()", PPO, "MultiInputPolicy", ""),
        ("only_image()", PPO, "MultiInputPolicy", ""),
        ("two_images()", PPO, "MultiInputPolicy", "right"),
        ("with_dial()", partial(sb3.DQN, buffer_size=2), "MultiInputPolicy", ""),
        ("minigrid()", PPO, "MlpPolicy", ""),
    ],
)
def test_the_outputs_on_a_dict_or_a_tiny_frame_are_the_models(
    game_of, tmp_path, expression, algorithm, kind, image
):
    game = game_of(expression).showing(image)
    model = algorithm(kind, game.function(), seed=0)
    for agent in as_model_and_zip(model, tmp_path):
        policy = load_agent(game, agent)
        assert needs_context(policy) == (expression in ("with_dial()", "two_images()"))
        for observation, _, outputs in in_play(game, policy):
            theirs, _ = model.policy.obs_to_tensor(observation)
            if isinstance(model, sb3.DQN):
                torch.testing.assert_close(outputs, model.q_net(theirs))
            else:
                expected = model.policy.get_distribution(theirs).distribution.logits
                torch.testing.assert_close(outputs.log_softmax(1), expected)


def test_a_dict_goes_with_a_memory_and_with_continuous_actions(game_of, tmp_path):
    game = game_of("TransformAction(with_dial(), lambda action: 0, Box(-1, 1, (2,)))")
    settings = {"policy_kwargs": {"lstm_hidden_size": 8}, **SMALL}
    model = contrib.RecurrentPPO("MultiInputLstmPolicy", game.function(), seed=0, **settings)
    for agent in as_model_and_zip(model, tmp_path):
        memory = None
        for observation, _, outputs in in_play(game, load_agent(game, agent)):
            action, memory = model.predict(observation, memory, deterministic=True)
            np.testing.assert_allclose(outputs[0], action, atol=1e-6)


@pytest.mark.parametrize(
    ("expression", "algorithm"),
    [
        ("two_parts()", PPO),
        ("buttons()", PPO),
        ("masked_buttons()", partial(contrib.MaskablePPO, **SMALL)),
    ],
)
def test_a_combinations_logit_is_the_models_log_probability(
    game_of, tmp_path, expression, algorithm
):
    game = game_of(expression)
    model = algorithm("CnnPolicy", game.function(), seed=0)
    for agent in as_model_and_zip(model, tmp_path):
        policy = load_agent(game, agent)
        played = np.array([step.action for step in play(game, sampling(policy, 0), 0)])
        for observation, legal, outputs in in_play(game, policy):
            outputs = outputs.numpy()
            choice = Choice.of(policy.action_parts, outputs, played, outputs)
            (logits,) = choice.head(torch.nn.Identity())(torch.tensor(outputs))
            masks = {} if legal is None else {"action_masks": legal}
            theirs = model.policy.get_distribution(torch.tensor(observation[None]), **masks)
            actions = torch.tensor(choice.combinations.actions)
            expected = [theirs.log_prob(action[None].float()) for action in actions]
            torch.testing.assert_close(logits, torch.cat(expected).clamp(min=-1e8))
            greedy, _ = model.predict(observation, deterministic=True, **masks)
            assert actions[logits.argmax()].tolist() == greedy.tolist()


def test_compound_actions_are_played_with_the_agents_probabilities(game_of):
    head = torch.nn.Linear(4608, 5)
    head.weight.data[:] = 0
    head.bias.data = torch.tensor([0.2, 0.8, 0.5, 0, 0.5]).log().clamp(min=-50)
    game = game_of("two_parts()")
    player = sampling(load_agent(game, torch.nn.Sequential(torch.nn.Flatten(), head)), 0)
    actions = np.array([player(np.zeros((2, 48, 48), np.uint8)) for _ in range(400)])
    np.testing.assert_allclose(actions.mean(0), [0.8, 1], atol=0.1)
    assert set(actions[:, 1]) == {0, 2}


def test_a_normalised_vector_is_refused_until_its_statistics_come_along(game_of, tmp_path):
    game = game_of("with_dial()")
    env = VecNormalize(make_vec_env(game.function), norm_obs_keys=["dial"])
    _, zipped = as_model_and_zip(PPO("MultiInputPolicy", env, seed=0).learn(4), tmp_path)
    env.save(tmp_path / "statistics.pkl")
    for agent in (zipped, sb3.PPO.load(zipped)):
        with pytest.raises(AgentError, match=r"PPO.load\(zip, env=VecNormalize.load"):
            load_agent(game, agent)
    with pytest.raises(AgentError, match="Return the game without VecNormalize"):
        game_of("VecNormalize(make_vec_env(with_dial), norm_obs_keys=['dial'])").make()

    games = make_vec_env(game.function)
    model = sb3.PPO.load(zipped, env=VecNormalize.load(tmp_path / "statistics.pkl", games))
    for observation, _, outputs in in_play(game, load_agent(game, model)):
        theirs, _ = model.policy.obs_to_tensor(env.normalize_obs(observation))
        expected = model.policy.get_distribution(theirs).distribution.logits
        torch.testing.assert_close(outputs.log_softmax(1), expected)


def test_an_agent_of_one_image_under_a_key_also_plays_the_bare_game(game_of):
    model = PPO("MultiInputPolicy", game_of("only_image()").function(), seed=0)
    assert not needs_context(load_agent("toy", model))
    with pytest.raises(
        AgentError, match=r"takes 'dial' of the shape \(5,\), but its game gives none"
    ):
        load_agent("toy", PPO("MultiInputPolicy", game_of("with_dial()").function(), seed=0))


def test_a_module_may_ignore_the_other_entries(game_of):
    kinds = runpy.run_path(str(KINDS))
    assert not needs_context(load_agent(game_of("with_dial()"), kinds["chain"](5)))
    assert needs_context(load_agent(game_of("with_dial()"), kinds["dialled"]()))


def test_a_vector_of_one_game_gives_its_entries_and_text_is_left_out(game_of):
    with game_of("make_vec_env(with_dial)").make() as env:
        env.reset(seed=0)
        env.step(0)
        assert (env.others["turn"], env.others["dial"].shape) == (1, (5,))
    with find_game("minigrid:MiniGrid-Empty-5x5-v0").make() as env:
        assert (env.reset(seed=0)[0].shape, list(env.others)) == ((3, 7, 7), ["direction"])


@pytest.mark.parametrize(
    ("expression", "image", "cause"),
    [
        ("two_images()", "", "several images.*collect.image=left"),
        ("two_images()", "pad", "no image called 'pad'.*left, right"),
        ("Lamps()", "left", "no Dict observations"),
        ("observed(dict, speed=Box(0, 1))", "", "no uint8 image"),
        ("observed(dict, view=IMAGE, inner=Dict(speed=Box(0, 1)))", "", "a Dict inside"),
        ("observed(dict, view=IMAGE, big=Box(0, 1, (1000001,)))", "", "FilterObservation"),
        ("observed(lambda f: dict(a=f, b=[np.nan]), a=IMAGE, b=Box(0, 1))", "", "not finite"),
        ("TransformAction(Lamps(), int, MultiBinary(33))", "", "up to 32 parts"),
        ("TransformAction(Lamps(), int, MultiDiscrete([3], start=[1]))", "", "numbered from 0"),
        ("TransformAction(Lamps(), int, Tuple([MultiBinary(2)]))", "", "Tuple actions"),
    ],
)
def test_a_bad_space_is_refused_before_the_agent_is_read(game_of, expression, image, cause):
    with pytest.raises(AgentError, match=cause):
        load_agent(game_of(expression), "unused.zip", image=image)


def test_parts_of_other_sizes_are_refused(game_of):
    model = PPO("CnnPolicy", game_of("two_parts()").function(), seed=0)
    with pytest.raises(AgentError, match=r"parts have \[2, 3\] values"):
        load_agent(game_of("TransformAction(Lamps(), sum, MultiDiscrete([3, 2]))"), model)


class Counting(torch.nn.Module):
    """It stands still, and its memory counts the steps."""

    is_recurrent = True

    def forward(self, frames, memory):
        steps = torch.zeros(len(frames), 1) if memory is None else memory
        return frames.mean((1, 2, 3))[:, None] + torch.tensor([50, 0, 0, 0]), steps + 1


def test_a_memory_is_cleared_where_an_episode_of_training_ended(game_of):
    game = game_of("VecFrameStack(make_atari_env('ale_py:BreakoutNoFrameskip-v4'), 4)")
    policy = load_agent(game, Counting())
    steps = list(play(game, sampling(policy, 0), 0, max_steps=70))
    actions = [step.action for step in steps]
    forgot = [number for number, step in enumerate(steps) if step.forgot]
    assert forgot == np.flatnonzero(actions).tolist() and len(forgot) > 1  # FIRE follows each life.
    replayed = with_contexts(policy, play(game, from_trace(actions), 0, max_steps=70), forgot)
    assert [n for n, (_, context) in enumerate(replayed) if context.memory is None] == [0, *forgot]

    # In our own Atari games, it is the agent that says how it was trained.
    ours = find_game("Breakout")
    assert not any(step.forgot for step in play(ours, sampling(policy, 0), 0, max_steps=70))
    policy.forgets_at_lost_life = True
    again = play(ours, sampling(policy, 0), 0, max_steps=70)
    assert [number for number, step in enumerate(again) if step.forgot] == forgot
