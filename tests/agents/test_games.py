import numpy as np
import pytest
import torch

import agents
from agents.games.mario import Mario
from agents.play import action_probabilities, at_random, from_trace, play
from agents.policies.weights import read_tensors
from agents.references import Reference, background_images, to_float


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        ("mspacman", ["MsPacman", "ms_pacman", "ALE/MsPacman-v5", "MsPacmanNoFrameskip-v4"]),
        ("mspacman", [" Ms. Pac-Man "]),
        ("spaceinvaders", ["space_invaders", "SpaceInvadersDeterministic-v4"]),
        ("mario", ["Mario", "mario-1-1", "SuperMarioBros-v0", "SuperMarioBros-1-1-v0"]),
        ("mario-2-1", ["mario_2_1", "SuperMarioBros-2-1-v0"]),
    ],
)
def test_usual_spellings_name_one_game(name, spellings):
    assert {agents.find_game(spelling) for spelling in spellings} == {agents.find_game(name)}
    assert agents.find_game(name).name == name


@pytest.mark.parametrize("game", ["Seaquest", "MsPacman"])
def test_atari_states_are_byte_identical_to_sb3s(game):
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    wrappers = {"terminal_on_life_loss": False}
    theirs = make_atari_env(f"ale_py:{game}NoFrameskip-v4", seed=5, wrapper_kwargs=wrappers)
    theirs = VecFrameStack(theirs, 4)
    state = theirs.reset()
    for step in play(agents.find_game(game), at_random(9, 0), seed=5, max_steps=60):
        np.testing.assert_array_equal(step.state, state[0].transpose(2, 0, 1))
        state, *_ = theirs.step([step.action])


def test_greedy_mario_reaches_the_flag(published):
    pytest.importorskip("gym_super_mario_bros")
    folder = published("mario/ppo_super_mario_bros_1_1").parent
    policy = agents.load_agent("mario", weights=folder)
    env, actions, over = Mario(1, 1, noop_max=0), [], False
    state, _ = env.reset(seed=0)
    while not over:
        actions.append(int(action_probabilities(policy, state).argmax()))
        state, _, over, _, info = env.step(actions[-1])
    assert info["flag_get"]
    assert np.bincount(actions).tolist() == [43, 18, 44, 77, 111, 26, 3]


def test_another_stage_of_mario_has_its_own_level_and_agent(published):
    pytest.importorskip("gym_super_mario_bros")
    path = published("mario/ppo_super_mario_bros_2_1")
    game = agents.find_game("mario-2-1")
    with game.make() as env:
        env.reset(seed=0)
        info = env.step(0)[-1]
    assert (info["world"], info["stage"]) == (2, 1)
    head = agents.load_agent(game, weights=path.parent)[-1]
    assert torch.equal(head.weight, read_tensors(path, path.name)["actor_linear.weight"])


def test_mario_counts_as_stalled_when_he_stands_still():
    pytest.importorskip("gym_super_mario_bros")
    assert len(list(play(agents.find_game("mario"), lambda state: 0, 0, max_steps=999))) == 50


def reference_of(name, game, state):
    return Reference(name, agents.find_game(game), state * 0 + 7, state * 0 + 9).of_pixels(state)


@pytest.mark.parametrize(
    ("game", "rows", "columns", "grey"),
    [
        ("seaquest", (23, 75), (5, 84), 9),
        ("enduro", (21, 62), (5, 84), 200),
        ("mspacman", (0, 68), (0, 84), 32),
        ("mario", (11, 84), (0, 84), 200),
        ("pong", (0, 84), (0, 84), 9),
    ],
)
def test_the_background_replaces_the_play_area_alone(game, rows, columns, grey):
    state = np.random.RandomState(0).randint(100, 256, (4, 84, 84), np.uint8)
    state[:, 30:40] = 200
    expected = state.copy()
    expected[:, slice(*rows), slice(*columns)] = grey
    np.testing.assert_array_equal(reference_of("background", game, state), expected)


def test_blur_stays_within_a_frame_and_noise_follows_the_state():
    state = np.zeros((2, 84, 84), np.uint8)
    state[0, 40, 40] = 255
    blurred = reference_of("blur", "pong", state)
    assert blurred[0, 40, 40] == round(255 / (2 * np.pi * 9))
    assert not blurred[1].any()
    noise = reference_of("noise", "pong", state)
    assert (noise == reference_of("noise", "pong", state)).all()
    assert (noise != reference_of("noise", "pong", state + 1)).mean() > 0.9


def test_seaquests_background_has_an_empty_oxygen_bar_and_few_live_pixels():
    game = agents.find_game("seaquest")
    states = np.stack([step.state for step in play(game, lambda state: 5, 0, max_steps=120)])
    images = background_images(game, states)
    assert (images["median"][:, 68, 26:40] == 214).all()
    assert (images["background"][:, 68, 26:58] == 85).all()
    resting = background_images(game, states[-10:])  # The submarine has reached the sea floor.
    assert np.ptp(resting["median"][:, 23:64, 5:], axis=2).max() > 50
    assert np.ptp(resting["background"][:, 23:64, 5:], axis=2).max() == 0
    state = to_float(states[-1])
    assert (
        0 < (Reference("background", game, **images)(state) != state).any(0).float().mean() < 0.06
    )


@pytest.mark.parametrize("name", ["breakout", "donkey_kong", "yars_revenge"])
def test_fire_is_pressed_after_a_lost_life_where_the_game_waits_for_it(name):
    game = agents.find_game(name)
    steps = list(play(game, lambda state: 0, seed=0, max_steps=400))
    actions = [step.action for step in steps]
    with game.make() as env:
        env.reset(seed=0)
        lives = [env.step(action)[-1]["lives"] for action in actions]
    after_a_loss = np.flatnonzero(np.diff(lives[:-1]) < 0) + 2
    assert np.flatnonzero(actions).tolist() == after_a_loss.tolist()
    assert len(after_a_loss)
    assert (steps[-1].state != steps[-10].state).any()  # Without FIRE, it would stand still.


def test_a_stored_episode_without_fire_replays_as_it_was_played():
    steps = list(play(agents.find_game("breakout"), from_trace([0] * 99), seed=0, max_steps=99))
    assert {step.action for step in steps} == {0}
    np.testing.assert_array_equal(steps[-1].state, steps[-20].state)


def test_fire_is_left_to_the_agent_where_the_game_goes_on():
    steps = play(agents.find_game("seaquest"), lambda state: 5, seed=0, max_steps=700)
    assert {step.action for step in steps} == {5}


@pytest.mark.parametrize("name", ["backgammon", "videocheckers"])
def test_a_game_without_a_noop_action_runs(name):
    steps = list(play(agents.find_game(name), at_random(3, 0), seed=0, max_steps=30))
    assert len(steps) == 30
    assert len({step.state.tobytes() for step in steps[4:]}) > 1
