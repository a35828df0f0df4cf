"""A Stable-Baselines3 agent is the function that SB3 runs, or is refused."""

import io
import zipfile
from functools import partial

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from gymnasium.spaces import Box
from gymnasium.wrappers import TransformObservation
from stable_baselines3.common.policies import ActorCriticCnnPolicy
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from torch import nn

from agents import AgentError, load_agent
from agents.games.toy import SHAPE, Lamps
from agents.policies.digests import agent_digest
from explainers import Overlays
from explainers.fast.chains import plain_chain

PIXELS = torch.randint(0, 256, (6, *SHAPE), generator=torch.Generator().manual_seed(0))
RAW = {"normalize_images": False}


def scaled(low, high, change):
    space = Box(low, high, SHAPE, np.float32)
    return TransformObservation(Lamps(), lambda frame: change(frame).astype(np.float32), space)


def make(env=None, algorithm=sb3.PPO, policy="CnnPolicy", **settings):
    """After a few steps of training, so that it stores its last observations."""
    small = {"buffer_size": 9} if algorithm is sb3.DQN else {"n_steps": 2, "batch_size": 2}
    if algorithm is sb3.PPO:
        small["n_epochs"], settings["ortho_init"] = 1, False
    return algorithm(policy, env or Lamps(), policy_kwargs=settings, seed=0, **small).learn(2)


def assert_same_function(policy, model, observations=PIXELS):
    outputs = policy(PIXELS / 255)
    assert policy.outputs_q_values == isinstance(model, sb3.DQN)
    if isinstance(model, sb3.DQN):
        torch.testing.assert_close(outputs, model.q_net(observations))
    else:
        expected = model.policy.get_distribution(observations).distribution.logits
        torch.testing.assert_close(outputs.log_softmax(1), expected, atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize(
    ("low", "high", "change"),
    [
        (0, 1, lambda pixels: pixels / 255),
        (0, 255, lambda pixels: pixels * 1.0),
        (-1, 1, lambda pixels: pixels / 127.5 - 1),
        (-0.5, 0.5, lambda pixels: pixels / 255 - 0.5),
    ],
)
def test_pixels_are_scaled_by_the_stored_bounds(tmp_path, low, high, change):
    model = make(scaled(low, high, change), **RAW)
    model.save(tmp_path / "agent")
    for agent in (tmp_path / "agent", model):
        assert_same_function(load_agent("toy", agent), model, change(PIXELS))


def normalised(env, **options):
    return VecNormalize(DummyVecEnv([lambda: env]), **options)


@pytest.mark.parametrize(
    "env",
    [
        lambda: normalised(Lamps()),
        lambda: normalised(Lamps(), clip_obs=1),
        lambda: normalised(scaled(0, 1, lambda pixels: pixels / 255)),
        lambda: scaled(0, 255, lambda pixels: pixels / 255),
        lambda: scaled(0, 1, lambda pixels: pixels),
        lambda: scaled(-np.inf, np.inf, lambda pixels: pixels),
    ],
    ids=range(6),
)
def test_a_scaling_that_cannot_be_known_is_refused(tmp_path, env):
    model = make(env(), **RAW)
    model.save(tmp_path / "agent")
    for agent in (tmp_path / "agent", sb3.PPO.load(tmp_path / "agent")):
        with pytest.raises(AgentError, match=r"cannot be known.*VecNormalize.*file\.py:function"):
            load_agent("toy", agent)


def test_normalised_rewards_do_no_harm(tmp_path):
    model = make(normalised(Lamps(), norm_obs=False))
    model.save(tmp_path / "agent")
    assert_same_function(load_agent("toy", tmp_path / "agent"), model)


class Inverting(NatureCNN):
    def forward(self, observations):
        return super().forward(1 - observations)


class OwnHidden(ActorCriticCnnPolicy):
    def _build_mlp_extractor(self):
        super()._build_mlp_extractor()
        self.mlp_extractor.policy_net = nn.Sequential(nn.Softsign())


@pytest.mark.parametrize(
    ("cause", "settings"),
    [
        ("policy class from", {"policy": OwnHidden}),
        ("activation", {"net_arch": [8], "activation_fn": partial(nn.LeakyReLU, 0.5)}),
        ("custom feature extractor", {"features_extractor_class": Inverting}),
        ("custom feature extractor", {"features_extractor_class": Inverting, "algorithm": sb3.DQN}),
    ],
)
def test_code_that_a_zip_lacks_is_refused_and_works_as_a_model(tmp_path, cause, settings):
    model = make(**settings)
    model.save(tmp_path / "agent")
    with pytest.raises(AgentError, match=rf"{cause}.*returns the model.*file\.py:function"):
        load_agent("toy", tmp_path / "agent")
    assert_same_function(load_agent("toy", model), model)
    assert all(weights.requires_grad for weights in model.policy.parameters())
    assert model.policy.optimizer is not None


@pytest.mark.parametrize("part", ["", ".policy", ".q_net"])
def test_a_function_may_return_a_model_or_its_parts_which_divide_by_255(tmp_path, part):
    model = make(algorithm=sb3.DQN)
    model.save(tmp_path / "agent")
    (tmp_path / "mine.py").write_text(
        f"from stable_baselines3 import DQN\ndef load(): return DQN.load('{tmp_path}/agent'){part}"
    )
    assert_same_function(load_agent("toy", f"{tmp_path}/mine.py:load"), model)


class OwnFeatures(ActorCriticCnnPolicy):
    def extract_features(self, observations, *extractor):
        return super().extract_features(255 - observations, *extractor)


def test_a_model_that_goes_round_its_own_layers_is_refused():
    with pytest.raises(AgentError, match="in a way of its own"):
        load_agent("toy", make(policy=OwnFeatures))


def test_a_compiled_policy_under_any_suffix_is_the_same_agent(tmp_path):
    model = make()
    model.save(tmp_path / "plain.zip")
    weights = {f"_orig_mod.{key}": value for key, value in model.policy.state_dict().items()}
    torch.save(weights, content := io.BytesIO())
    with zipfile.ZipFile(tmp_path / "plain.zip") as plain:
        data = plain.read("data")
    with zipfile.ZipFile(tmp_path / "gamma_0.99", "w") as compiled:
        compiled.writestr("data", data)
        compiled.writestr("policy.pth", content.getvalue())
    plain, compiled = (load_agent("toy", tmp_path / name) for name in ("plain", "gamma_0.99"))
    assert agent_digest(compiled) == agent_digest(plain)


def test_a_zip_saved_without_its_spaces_is_refused(tmp_path):
    make().save(tmp_path / "agent", exclude=["observation_space"])
    with pytest.raises(AgentError, match=r"lacks its spaces.*`exclude`"):
        load_agent("toy", tmp_path / "agent")


def test_an_agent_of_stacked_frames_is_told_how_to_stack_them(tmp_path):
    space = Box(0, 255, (8, 48, 48), np.uint8)
    model = make(TransformObservation(Lamps(), lambda frame: np.tile(frame, (4, 1, 1)), space))
    model.save(tmp_path / "agent")
    for agent in (tmp_path / "agent", model):
        with pytest.raises(AgentError, match=r"stack of 4 frames.*VecFrameStack"):
            load_agent("toy", agent)


def test_a_models_nature_cnn_takes_the_fast_path_and_answers_alike():
    env = Lamps()
    layers = {"net_arch": [7], "activation_fn": nn.ReLU}
    model = sb3.PPO("CnnPolicy", env, n_steps=8, batch_size=8, policy_kwargs=layers, seed=0)
    policy = load_agent("toy", model)
    assert len(plain_chain(policy).stages) == 6
    state = torch.tensor(env.reset(seed=0)[0]) / 255
    masks = torch.rand(40, *state.shape[1:])
    found = Overlays(policy, state, torch.zeros_like(state)).logits(masks).log_softmax(1)
    expected = model.policy.get_distribution(255 * state * masks[:, None]).distribution.logits
    torch.testing.assert_close(found, expected.detach())
