"""Agents that mask actions, by themselves or by their game's masks, and QR-DQN."""

import runpy

import numpy as np
import pytest
import torch
from torch import nn

import explainers
from agents import AgentError, find_game, load_agent
from agents.contexts import Context, bind
from agents.games.toy import Lamps
from agents.play import action_probabilities, at_random, play, replay_steps, sampling
from agents.policies.digests import agent_digest
from agents.references import to_float
from explainers.targets import is_masked
from explainers.wrappers import LowPrecision

PIXELS = torch.randint(0, 256, (6, 2, 48, 48), generator=torch.Generator().manual_seed(0))
STATES = PIXELS / 255
FILLS = [-1e4, -1e8, torch.finfo(torch.float32).min, -torch.inf]
GAME = """
import numpy as np
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common.env_util import make_vec_env
from agents.games.toy import Lamps

def game():
    return ActionMasker(Lamps(), lambda lamps: (np.arange(5) + lamps._steps) % 3 == 0)

def vector():
    return make_vec_env(game)
"""


def restrict(policy, legal):
    return bind(policy, Context(legal=torch.tensor(legal)))


class Masked(nn.Module):
    """Is the toy agent, with its last action masked."""

    def __init__(self, fill, change=lambda outputs: outputs):
        super().__init__()
        self.body, self.fill, self.change = load_agent("toy"), fill, change

    def forward(self, states):
        return self.change(self.body(states)).masked_fill(torch.arange(5) == 4, self.fill)


@pytest.fixture
def contrib():
    return pytest.importorskip("sb3_contrib")


@pytest.mark.parametrize("fill", FILLS)
def test_masked_actions_are_found_and_their_outputs_are_finite(fill):
    outputs = load_agent("toy", Masked(fill))(STATES)
    assert is_masked(outputs).tolist() == [[False, False, False, False, True]] * 6
    assert outputs[:, 4].tolist() == [max(fill, -1e8)] * 6
    assert torch.equal(outputs[:, :4], load_agent("toy")(STATES)[:, :4])


def test_low_or_widely_spread_q_values_are_not_masked():
    assert not is_masked(torch.tensor([[-20_000.0, -21_000], [30_000, 0]])).any()


def test_a_bias_of_minus_infinity_is_finite_for_those_who_run_the_layers():
    chain = nn.Sequential(nn.Flatten(), nn.Linear(4608, 5))
    chain[1].bias.data[4] = -torch.inf
    assert load_agent("toy", chain).module[1].bias[4] == -1e8
    assert chain[1].bias[4] == -torch.inf


@pytest.mark.parametrize("fill", FILLS)
def test_a_mask_does_not_hide_that_outputs_depend_on_the_batch(fill):
    with pytest.raises(AgentError, match="in a batch than alone"):
        load_agent("toy", Masked(fill, lambda outputs: outputs - outputs.mean() / 100))


@pytest.mark.parametrize("name", ["gradient", "greydanus", "occlusion", "sarfa"])
def test_minus_infinity_gives_the_maps_of_a_finite_mask(name):
    steps = play(find_game("toy"), lambda state: 1, seed=0)
    state = to_float(next(step.state for step in steps if step.reward))  # It calls for action 1.
    maps = []
    for fill in (-1e8, -torch.inf):
        policy = load_agent("toy", Masked(fill))
        explainer = explainers.create(name, policy, torch.zeros_like, seed=0)
        maps.append(torch.as_tensor(explainer.explain(state, 1)))
    assert maps[1].isfinite().all() and maps[1].any()
    assert torch.equal(*maps)


def test_a_q_network_explores_only_the_actions_that_it_has_not_masked(monkeypatch):
    monkeypatch.setattr("agents.play.EPSILON", 1)
    module = Masked(-torch.inf)
    module.outputs_q_values = True
    steps = play(find_game("toy"), sampling(load_agent("toy", module), 0), seed=0)
    assert {step.action for step in steps} == {0, 1, 2, 3}


@pytest.mark.parametrize("hidden", [[], [8]])
def test_qr_dqn_gives_the_mean_of_its_quantiles(contrib, tmp_path, hidden):
    settings = {"n_quantiles": 7, "net_arch": hidden}
    model = contrib.QRDQN("CnnPolicy", Lamps(), buffer_size=9, policy_kwargs=settings, seed=0)
    model.save(tmp_path / "agent")
    for agent in (tmp_path / "agent", model, model.policy, model.quantile_net):
        policy = load_agent("toy", agent)
        assert policy.outputs_q_values
        torch.testing.assert_close(policy(STATES), model.quantile_net(PIXELS).mean(1))


@pytest.mark.parametrize("function", ["game", "vector"])
def test_maskable_ppo_needs_its_games_masks_and_plays_by_them(contrib, tmp_path, function):
    (path := tmp_path / "mine.py").write_text(GAME)
    small = {"n_steps": 2, "batch_size": 2, "n_epochs": 1, "policy_kwargs": {"ortho_init": False}}
    model = contrib.MaskablePPO("CnnPolicy", runpy.run_path(str(path))["game"](), seed=0, **small)
    model.learn(2).save(tmp_path / "agent")
    game = find_game(f"{path}:{function}")

    for agent in (tmp_path / "agent", model):
        with pytest.raises(AgentError, match=r"no `action_masks\(\)`.*ActionMasker"):
            load_agent("toy", agent)
        policy = load_agent(game, agent)
        steps = list(play(game, sampling(policy, 0), seed=0, max_steps=12))
        for index, step in enumerate(steps):
            assert (step.action + index) % 3 == 0
            pixels = torch.tensor(step.state[None])
            theirs = model.policy.get_distribution(pixels, step.legal).distribution.probs[0]
            ours = action_probabilities(restrict(policy, step.legal), step.state)
            np.testing.assert_allclose(ours, theirs.detach(), atol=1e-6)

    (replayed,) = replay_steps(game, 0, [step.action for step in steps], [4])
    outputs = restrict(policy, replayed.legal)(STATES)
    assert is_masked(outputs).tolist() == [[True, True, False, True, True]] * 6
    assert all(step.legal[step.action] for step in play(game, at_random(5, 0), seed=0))


def test_a_module_is_tied_to_the_games_masks_only_if_it_asks(contrib, tmp_path):
    (tmp_path / "mine.py").write_text(GAME)
    module = nn.Sequential(nn.Flatten(), nn.Linear(4608, 5))
    free = load_agent(f"{tmp_path}/mine.py:game", module)
    module.uses_action_masks = True
    tied = load_agent(f"{tmp_path}/mine.py:game", module)
    legal = np.arange(5) < 2
    assert is_masked(restrict(free, legal)(STATES)).sum() == 0
    assert is_masked(restrict(tied, legal)(STATES)).sum() == 6 * 3
    assert agent_digest(free) != agent_digest(tied)


def test_a_masked_agent_answers_in_half_precision():
    policy = nn.Sequential(nn.Flatten(), nn.Linear(4, 3))
    policy.uses_action_masks = True
    bound = bind(policy, Context(legal=torch.tensor([True, False, True])))
    states = torch.rand(2, 1, 2, 2)
    torch.testing.assert_close(
        LowPrecision(bound, "float16")(states), bound(states), atol=2e-3, rtol=0
    )
