"""Recurrent and continuous agents load as the functions that they are."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box
from torch import nn

from agents import AgentError, find_game, load_agent
from agents.choices import Choice
from agents.contexts import Context, bind
from agents.continuous import TypicalActions, TypicalChoice
from agents.games.toy import Lamps
from agents.games.user import UserEnv
from agents.play import play, sampling, with_contexts
from agents.references import to_float
from bench.maps.trial import Samples
from explainers import UnsupportedAgentError
from explainers.methods.fastshap import FastShap
from explainers.methods.visionmask import VisionMask

FILE = Path(__file__).parents[1] / "plugins/kinds.py"
KINDS = runpy.run_path(str(FILE))
PIXELS = torch.randint(0, 256, (6, 2, 48, 48), generator=torch.Generator().manual_seed(0))
STATES = PIXELS / 255


def test_the_head_gives_the_logits_of_a_hand_calculation():
    # Scaled, the centres are (0,0), (1,0) and (1,2). Their nearest lie 1, 1 and 2 away: σ is ½.
    centres = [[0, 0], [2, 0], [2, 10]]
    typical = TypicalActions(centres=centres, half_ranges=[2, 5], variance_share=1)
    logits = TypicalChoice(nn.Identity(), typical)(torch.tensor([[2.0, 5.0]]))
    assert logits.tolist() == [[-4, -2, -2]]
    assert typical.names == ["(0.00, 0.00)", "(2.00, 0.00)", "(2.00, 10.00)"]


def test_typical_actions_are_found_in_scaled_units():
    # Unscaled, the second dimension would decide. Scaled, the points are (±1, ±0.1).
    actions = np.float32([[-1, -10], [-1, 10], [1, -10], [1, 10]])
    space = Box(np.float32([-1, -100]), np.float32([1, 100]))
    typical = TypicalActions.of(actions, space, 2)
    np.testing.assert_allclose(typical.centres, [[-1, 0], [1, 0]], atol=1e-9)
    assert typical.variance_share == pytest.approx(1 / 1.01)
    assert Choice(typical_actions=typical).labels(actions) == [0, 0, 1, 1]
    assert len(TypicalActions.of(actions, space, 8).centres) == 4
    with pytest.raises(AgentError, match="in every state"):
        TypicalActions.of(actions[[0, 0]], space, 8)


def test_close_typical_actions_get_different_names():
    typical = TypicalActions(centres=[[0.5001], [0.5002]], half_ranges=[1], variance_share=1)
    assert typical.names == ["(0.5001)", "(0.5002)"]


@pytest.mark.parametrize(
    ("space", "cause"),
    [
        (Box(-1, 1, (9,)), "1 to 8 values"),
        (Box(-1, 1, (2, 2)), "1 to 8 values"),
        (Box(-np.inf, 1, (2,)), "finite range"),
        (Box(0, 3, (2,), int), "range of floats"),
    ],
)
def test_continuous_actions_beyond_the_limits_are_refused(space, cause):
    env = Lamps()
    env.action_space = space
    with pytest.raises(AgentError, match=cause):
        UserEnv(env, "mine", ())


@pytest.mark.parametrize(
    ("algorithm", "keywords"),
    [
        (sb3.PPO, {"n_steps": 2, "batch_size": 2, "n_epochs": 1}),
        (sb3.A2C, {"use_sde": True, "policy_kwargs": {"squash_output": True, "net_arch": [8]}}),
        (sb3.SAC, {"buffer_size": 9, "policy_kwargs": {"net_arch": [8]}}),
        (sb3.SAC, {"buffer_size": 9, "use_sde": True, "policy_kwargs": {"clip_mean": 0.01}}),
        (sb3.TD3, {"buffer_size": 9, "policy_kwargs": {"net_arch": [8, 8]}}),
    ],
)
def test_sb3s_continuous_agents_give_the_actions_that_they_predict(tmp_path, algorithm, keywords):
    model = algorithm("CnnPolicy", KINDS["steered"](), seed=0, **keywords).learn(2)
    model.save(tmp_path / "agent")
    expected, _ = model.predict(PIXELS.numpy(), deterministic=True)
    for agent in (tmp_path / "agent", model):
        policy = load_agent(f"{FILE}:steered", agent)
        np.testing.assert_allclose(policy(STATES), expected, atol=1e-5)
        with pytest.raises(AgentError, match="has continuous actions, but toy does not"):
            load_agent("toy", agent)


def test_an_sb3_agent_with_other_bounds_than_its_game_is_refused():
    env = KINDS["steered"]()
    env.action_space = Box(-1, 1, (2,))
    with pytest.raises(AgentError, match="has actions from"):
        load_agent(f"{FILE}:steered", sb3.TD3("CnnPolicy", env, buffer_size=9))


@pytest.mark.parametrize("game", ["lamps", "steered"])
def test_recurrent_ppo_carries_the_memory_that_it_does_in_predict(tmp_path, game):
    contrib = pytest.importorskip("sb3_contrib")
    settings = {"lstm_hidden_size": 8, "n_lstm_layers": 2, "ortho_init": False}
    small = {"n_steps": 2, "batch_size": 2, "n_epochs": 1, "policy_kwargs": settings}
    model = contrib.RecurrentPPO("CnnLstmPolicy", KINDS[game](), seed=0, **small).learn(2)
    model.save(tmp_path / "agent")
    for agent in (tmp_path / "agent", model):
        policy = load_agent(f"{FILE}:{game}", agent)
        ours = theirs = None
        for pixels in PIXELS:
            outputs, ours = policy(pixels[None] / 255, ours)
            actions, theirs = model.predict(pixels[None].numpy(), theirs, deterministic=True)
            np.testing.assert_allclose(ours[1].transpose(0, 1), theirs[1], atol=1e-5)
            taken = outputs.argmax(1) if game == "lamps" else outputs
            np.testing.assert_allclose(taken, actions, atol=1e-5)


def test_the_bound_policy_gives_the_very_outputs_of_play():
    policy = load_agent("toy", f"{FILE}:remembering")
    in_play = []
    hook = policy.register_forward_hook(lambda module, inputs, pair: in_play.append(pair[0]))
    steps = list(play(find_game("toy"), sampling(policy, 0), seed=0, max_steps=12))
    hook.remove()
    contexts = [context for _, context in with_contexts(policy, steps)]
    states = to_float(np.stack([step.state for step in steps]))
    for state, context, outputs in zip(states, contexts, in_play, strict=True):
        assert torch.equal(bind(policy, context)(state[None]), outputs)
    assert not torch.allclose(bind(policy, Context())(states[5:]), torch.cat(in_play[5:]))
    for first in (0, 1):  # With and without an episode's start among them.
        together = bind(policy, *contexts[first:])(states[first:].repeat_interleave(2, dim=0))
        torch.testing.assert_close(together[1::2], torch.cat(in_play[first:]))


@pytest.mark.parametrize(
    ("cls", "options"), [(VisionMask, {}), (FastShap, {}), (FastShap, {"values": "shapley"})]
)
def test_a_fit_asks_about_each_sample_with_its_own_memory(cls, options):
    # Sample n has the grey level n in a corner that no mask changes, and a memory of n steps.
    states = PIXELS.numpy().astype(np.uint8)
    states[:, :, 0, 0] = np.arange(6)[:, None]
    contexts = [Context((torch.zeros(1, 5), torch.tensor([[float(n)]]))) for n in range(6)]
    policy = bind(load_agent("toy", KINDS["remembering"]()))
    asked = []

    def note(module, inputs):
        frames, (_, steps) = inputs
        greys = (frames[:, 0, 0, 0] * 255).round()
        asked.extend(zip(greys.tolist(), steps[:, 0].tolist(), strict=True))

    def reference(states):
        corner = torch.zeros_like(states)
        corner[..., 0, 0] = states[..., 0, 0]
        return corner

    policy.policy.register_forward_pre_hook(note)
    samples = Samples(states, np.zeros(6, int), "cpu", policy, contexts)
    cls(policy, reference, options={"steps": 2, "batch": 3, **options}).fit(samples, samples)
    assert set(asked) == {(n, n) for n in range(6)}


def test_visionmask_does_not_apply_to_an_agent_without_gradients():
    module = KINDS["chain"](5)
    module.has_gradients = False
    explainer = VisionMask(load_agent("toy", module), torch.zeros_like, options={"steps": 1})
    samples = [(state, 0) for state in STATES]
    with pytest.raises(UnsupportedAgentError, match="no gradients"):
        explainer.fit(samples, samples)


class Gru(nn.Module):
    def __init__(self, transposes):
        super().__init__()
        self.gru = nn.GRU(4608, 5, num_layers=3)
        self.transposes = transposes

    def forward(self, frames, memory=None):
        if self.transposes and memory is not None:
            memory = memory.transpose(0, 1).contiguous()
        outputs, memory = self.gru(frames.flatten(1)[None], memory)
        return outputs[0], memory.transpose(0, 1) if self.transposes else memory


def test_following_each_refusals_cure_loads_a_gru():
    module = Gru(transposes=False)
    with pytest.raises(AgentError, match="is_recurrent = True"):
        load_agent("toy", module)
    module.is_recurrent = True
    with pytest.raises(AgentError, match="transpose theirs"):
        load_agent("toy", module)
    module.transposes = True
    assert load_agent("toy", module)(STATES, None)[1].shape == (6, 3, 5)


class Growing(KINDS["Remembering"]):
    def forward(self, frames, memory):
        outputs = self.body(frames)
        return outputs, outputs if memory is None else torch.cat([memory, outputs], 1)


def test_a_memory_that_grows_is_refused():
    with pytest.raises(AgentError, match="shape changes"):
        load_agent("toy", Growing())


@pytest.mark.parametrize(
    ("name", "package"),
    [
        ("pong-gru", "ale_py"),
        ("seaquest-convlstm", "ale_py"),
        ("carracing-attention", "Box2D"),
        ("rainbow-minatar", "minatar"),
    ],
)
def test_others_agents_answer_in_each_context_as_their_own_modules_do(published, name, package):
    pytest.importorskip(package)
    file = published(f"{name}/load.py")
    game = find_game(f"{file}:game")
    policy = load_agent(game, f"{file}:agent")
    own = runpy.run_path(str(file))["agent"]().requires_grad_(False)
    memory = None
    for step, context in with_contexts(policy, play(game, sampling(policy, 0), 0, max_steps=5)):
        state = to_float(step.state)[None]
        if policy.is_recurrent:
            expected, memory = own(state, memory)
        else:
            expected = own(state)
        assert torch.equal(bind(policy, context)(state), expected)
