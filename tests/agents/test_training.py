import json
import math
from functools import partial

import numpy as np
import pytest
import torch
from ale_py import AtariVectorEnv
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file
from stable_baselines3.common.atari_wrappers import MaxAndSkipEnv, WarpFrame

from agents import find_game
from agents.games.atari import console
from agents.play import play
from agents.policies.networks import from_state_dict
from agents.policies.sources import BUNDLED
from agents.training import loop, mdqn
from agents.training.mdqn import Batch, Graphed, ReplayBuffer
from agents.training.network import export_weights, import_weights
from agents.training.recipe import Recipe

pytestmark = pytest.mark.filterwarnings("ignore:You have specified a mini-batch size")
NEEDS_GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CUDA = pytest.param("cuda", marks=NEEDS_GPU)


@pytest.fixture(autouse=True)
def small_recipes(monkeypatch):
    monkeypatch.setattr(torch.nn.init, "orthogonal_", torch.nn.init.xavier_normal_)  # Quicker.
    monkeypatch.setattr("agents.cards.play", partial(play, max_steps=20))
    monkeypatch.setattr(loop, "STEPS_PER_CHECKPOINT", 32)
    monkeypatch.setattr(loop, "PPO_ROLLOUT", 16)
    monkeypatch.setattr(loop, "PPO_COPIES", 2)
    for name, value in (("COPIES", 2), ("BATCH", 4), ("WARM_UP", 12), ("TARGET_PERIOD", 5)):
        monkeypatch.setattr(mdqn, name, value)


def test_shipped_weights_act_on_plain_frames_as_the_trained_policy_does(seaquest):
    states, policy = seaquest[1].states, loop.PPOLearner(Recipe("seaquest", 1), 0).policy
    policy.action_net.weight.data.mul_(100)
    expected = policy.get_distribution(255 * states).distribution.logits
    found = from_state_dict(export_weights(policy, 1), "test")(states).log_softmax(1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)


def test_a_value_based_agent_ships_as_the_logits_of_the_policy_that_it_played(seaquest):
    (agent, data), policy = seaquest, mdqn.MDQNLearner(Recipe("seaquest", 1), 0).policy
    shipped = {name: t.float() for name, t in load_file(BUNDLED / "seaquest.safetensors").items()}
    import_weights(policy, mdqn.TAU, shipped)
    played = (mdqn.q_values(policy, 255 * data.states) / mdqn.TAU).softmax(1)
    torch.testing.assert_close(played, agent(data.states).softmax(1), atol=1e-4, rtol=0)
    torch.testing.assert_close(export_weights(policy, mdqn.TAU), shipped)


def test_bfloat16_changes_the_features_by_rounding_alone(seaquest):
    features = []
    for flag in (False, True):
        policy = loop.PPOLearner(Recipe("seaquest", 1, bfloat16=flag), 0).policy
        features.append(policy.features_extractor(255 * seaquest[1].states[:2]).detach())
    full, reduced = features
    assert 0 < (reduced - full).abs().max() < 0.02 * full.max()


def test_the_munchausen_target_matches_a_hand_calculation():
    # The first action has probability 1/4, the second is all but impossible, and is clipped.
    q = torch.tensor([[0, 0.03 * math.log(3)], [5, 0]])
    later_q = torch.tensor([[2.0, 2.0], [7.0, 7.0]])
    batch = Batch(
        states=None,
        actions=torch.tensor([0, 1]),
        returns=torch.tensor([1.0, 3.0]),
        later_states=None,
        discounts=torch.tensor([0.5, 0.0]),
    )
    expected = [1 + 0.9 * 0.03 * math.log(1 / 4) + 0.5 * (2 + 0.03 * math.log(2)), 3 - 0.9]
    assert mdqn.munchausen_target(batch, q, later_q).tolist() == pytest.approx(expected)


@given(st.lists(st.tuples(st.integers(-1, 1), st.booleans()), min_size=7, max_size=30))
def test_replay_gives_back_the_states_and_returns_of_a_plain_list(steps):
    states, state = [], [0, 0, 0, 1]
    replay = ReplayBuffer(12, torch.zeros(1, 4, 1, 1), n=3, gamma=0.5)
    for time, (reward, ended) in enumerate(steps):
        states.append(state)
        pixels = torch.tensor(state, dtype=torch.uint8).view(1, 4, 1, 1)
        replay.add(pixels, torch.tensor([time]), torch.tensor([reward]), torch.tensor([ended]))
        state = [0, 0, 0, time + 2] if ended else [*state[1:], time + 2]
    torch.manual_seed(0)
    batch = replay.sample(100)

    times = batch.actions.tolist()
    assert set(times) == set(range(max(0, len(steps) - 12) + 3, len(steps) - 3))
    assert batch.states.flatten(1).tolist() == [states[time] for time in times]
    assert batch.later_states.flatten(1).tolist() == [states[time + 3] for time in times]
    for time, found, found_discount in zip(times, batch.returns, batch.discounts, strict=True):
        total, discount = 0, 1
        for reward, ended in steps[time : time + 3]:
            total += discount * reward
            discount *= 0 if ended else 0.5
        assert (found, found_discount) == (total, discount)


@pytest.mark.parametrize("rom", ["seaquest", "enduro", "ms_pacman"])
def test_the_frames_of_training_are_those_of_the_benchmark_but_for_a_few_pixels(rom):
    training = AtariVectorEnv(rom, 1, num_threads=1, noop_max=0, use_fire_reset=False)
    benchmark = WarpFrame(MaxAndSkipEnv(console(rom)))
    training.reset(seed=0)
    benchmark.reset(seed=0)
    differing = []
    for action in np.random.RandomState(0).randint(9, size=60):
        seen, wanted = training.step(np.array([action]))[0][0, -1], benchmark.step(action)[0]
        differing.append(np.mean(seen != wanted[..., 0]))
    assert np.mean(differing) < 0.01


@NEEDS_GPU
def test_a_graph_does_its_work_once_a_call_on_the_latest_inputs():
    term, total = torch.zeros((), device="cuda"), torch.zeros((), device="cuda")
    add = Graphed(lambda: total.add_(term), "cuda")
    for number in range(1, 11):
        term.fill_(number)
        add()
    assert total == 55


def test_the_weights_do_not_depend_on_the_number_of_threads(tmp_path):
    one, two = (
        loop.train(Recipe("seaquest", 32, learner="mdqn", threads=n), tmp_path / str(n))
        for n in (1, 2)
    )
    torch.testing.assert_close(one, two, rtol=0, atol=0)


def test_a_new_enduro_agent_favours_the_actions_that_accelerate(tmp_path):
    game = find_game("enduro")
    bias = loop.train(Recipe(game.rom, steps=0), tmp_path / "unused")["actor.bias"]
    with game.make() as env:
        assert (bias > 0).tolist() == ["FIRE" in name for name in game.action_names(env)]


@pytest.mark.parametrize("device", ["cpu", CUDA])
@pytest.mark.parametrize("learner", ["ppo", "mdqn"])
def test_training_continues_from_weights_and_resumes_after_an_interruption(
    cli, tmp_path, monkeypatch, learner, device
):
    start, to = BUNDLED / "seaquest.safetensors", tmp_path / "more.safetensors"
    command = "train-agent", "--steps", 96, "--from", start, "--to", to, "--games", 1
    command += "--jobs", 1, "--learner", learner, "--device", device
    save = loop._save

    def interrupted(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_save", interrupted)
        assert cli(*command).status == 130
    resumed = cli(*command)

    assert (resumed.status, "32 steps" in resumed.out, "96 steps" in resumed.out) == (
        0,
        False,
        True,
    )
    change = (load_file(to)["actor.weight"] - load_file(start)["actor.weight"]).abs().max()
    assert 0 < change < {"ppo": 0.01, "mdqn": 1}[learner]  # The latter's logits are Q / 0.03.
    card, earlier = (json.loads(path.with_suffix(".json").read_text()) for path in (to, start))
    assert card["steps"] == earlier["steps"] + 96
    assert card["commands"][:-1] == earlier["commands"]
    assert not list(tmp_path.glob("*.checkpoint"))


@pytest.mark.parametrize("weights", sorted(BUNDLED.glob("*.safetensors")), ids=lambda p: p.stem)
def test_a_bundled_agent_has_shipped_traces_in_which_it_beats_random_play(weights):
    from agents.policies.digests import agent_digest
    from bench.datasets.trace import SHIPPED, read_trace
    from bench.settings import resolve_settings

    digest = agent_digest(from_state_dict(load_file(weights), weights.name))
    for name, preset in (("smoke", "smoke"), ("full", "standard")):
        trace = read_trace(SHIPPED / f"{weights.stem}-{name}.json")
        assert trace.agent == digest
        assert trace.collect == resolve_settings(preset).collect.with_only()
        assert trace.beats_random()
