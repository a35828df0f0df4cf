import io
import pickle
import zipfile

import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.torch_layers import NatureCNN
from stable_baselines3.common.vec_env import VecFrameStack
from torch import nn

from agents import AgentError, load_agent


@pytest.fixture(scope="module")
def make_model():
    env = VecFrameStack(make_atari_env("ale_py:SeaquestNoFrameskip-v4"), 4)

    def make(algorithm=sb3.PPO, **settings):
        size = {"buffer_size": 1} if algorithm is sb3.DQN else {"n_steps": 64}
        fast = {} if algorithm is sb3.DQN else {"ortho_init": False}
        return algorithm("CnnPolicy", env, policy_kwargs=fast | settings, seed=0, **size)

    return make


def pixels(data):
    return (255 * data.states).round().byte().permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (sb3.PPO, {}),
        (sb3.PPO, {"net_arch": [16, 8], "share_features_extractor": False}),
        (sb3.A2C, {"net_arch": [16], "activation_fn": nn.ELU, "normalize_images": False}),
        (sb3.DQN, {}),
        (sb3.DQN, {"net_arch": [16], "features_extractor_kwargs": {"features_dim": 32}}),
    ],
)
def test_outputs_and_greedy_actions_equal_sb3s(seaquest, make_model, tmp_path, algorithm, settings):
    data, model = seaquest[1], make_model(algorithm, **settings)
    model.save(tmp_path / "agent")
    policy = load_agent("seaquest", tmp_path / "agent")

    outputs, (tensor, _) = policy(data.states), model.policy.obs_to_tensor(pixels(data))
    assert (outputs.argmax(1).numpy() == model.predict(pixels(data), deterministic=True)[0]).all()
    assert policy.outputs_q_values == (algorithm is sb3.DQN)
    if algorithm is sb3.DQN:
        torch.testing.assert_close(outputs, model.q_net(tensor))
    else:
        expected = model.policy.get_distribution(tensor).distribution.logits
        torch.testing.assert_close(outputs.log_softmax(1), expected, atol=1e-4, rtol=0)


def test_an_old_zip_loads_without_unpickling_and_acts_as_in_sb3(
    seaquest, make_model, published, monkeypatch
):
    path, data, model = published("sb3/ppo-seaquest-sb3-1.5.zip"), seaquest[1], make_model()
    with zipfile.ZipFile(path) as archive:
        weights = torch.load(io.BytesIO(archive.read("policy.pth")), weights_only=True)
    model.policy.load_state_dict(weights, strict=False)
    monkeypatch.setattr(pickle, "loads", None)
    monkeypatch.setattr("cloudpickle.loads", None)

    actions = load_agent("seaquest", path)(data.states).argmax(1).numpy()

    assert len(np.unique(actions)) > 1
    assert (actions == model.predict(pixels(data), deterministic=True)[0]).all()


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ppo_CartPole-v1", "vector observations"),
        ("a2c_CartPole-v1", "vector observations"),
        ("sac_Pendulum-v1", "vector observations"),
    ],
)
def test_agents_without_pixels_are_refused(published, name, cause):
    with pytest.raises(AgentError, match=f"not a pixel agent.*{cause}.*CnnPolicy"):
        load_agent("seaquest", published(f"sb3/{name}.zip"))


class Custom(NatureCNN):
    def forward(self, observations):
        return super().forward(1 - observations)


def test_a_custom_extractor_is_refused_even_with_the_standard_weights(make_model, tmp_path):
    make_model(features_extractor_class=Custom).save(tmp_path / "agent.zip")
    with pytest.raises(AgentError, match=r"custom feature extractor.*file\.py:function"):
        load_agent("seaquest", tmp_path / "agent.zip")


def test_zips_that_do_not_fit_or_are_damaged(make_model, tmp_path):
    make_model().save(path := tmp_path / "agent.zip")
    with pytest.raises(AgentError, match="has 18 actions, but enduro has 9"):
        load_agent("enduro", path)
    with pytest.raises(AgentError, match=r"input shape \(4, 84, 84\), but toy gives \(2, 48, 48\)"):
        load_agent("toy", path)
    path.write_bytes(path.read_bytes()[:100_000])
    with pytest.raises(AgentError, match="truncated"):
        load_agent("seaquest", path)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        ("3", "Return an nn.Module"),
        ("1 / 0", "raised ZeroDivisionError"),
        ("nn.LSTM(2, 2)", "recurrent"),
        ("nn.Linear(7, 5)", "fails on the input shape"),
        ("nn.Linear(48, 5)", r"one \(B,K\) tensor"),
        ("nn.Sequential(nn.Flatten(), nn.Linear(4608, 5), nn.Softmax(1))", "probabilities"),
    ],
)
def test_bad_modules_name_the_cause(tmp_path, module, message):
    (tmp_path / "mine.py").write_text(f"from torch import nn\ndef load(): return {module}")
    with pytest.raises(AgentError, match=message):
        load_agent("toy", f"{tmp_path}/mine.py:load")


def test_a_users_file_may_import_its_own_agents_package(tmp_path):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/__init__.py").write_text("ACTIONS = 5")
    (tmp_path / "agents/errors.py").write_text("INPUTS = 4608")
    (tmp_path / "mine.py").write_text(
        "from torch import nn\nfrom agents import ACTIONS\n"
        "def load():\n    from agents.errors import INPUTS\n"
        "    return nn.Sequential(nn.Flatten(), nn.Linear(INPUTS, ACTIONS))"
    )
    assert load_agent("toy", f"{tmp_path}/mine.py:load")(torch.rand(1, 2, 48, 48)).shape == (1, 5)
    from agents.errors import AgentError as still_ours

    assert still_ours is AgentError
