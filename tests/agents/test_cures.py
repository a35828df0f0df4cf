"""Each test meets a refusal, does what its message says, and gets the agent."""

import re
import runpy

import pytest
import stable_baselines3 as sb3
import torch
from safetensors.torch import load_file
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from torch import nn

from agents import AgentError, load_agent
from agents.games.toy import Lamps
from agents.policies.digests import agent_digest
from agents.policies.sources import BUNDLED

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
PIXELS = torch.randint(0, 256, (3, 2, 48, 48), generator=torch.Generator().manual_seed(0))
STATES = PIXELS / 255
IMPALA = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv0, self.conv1 = nn.Conv2d(2, 2, 3, padding=1), nn.Conv2d(2, 2, 3, padding=1)

    def forward(self, x):
        return x + self.conv1(self.conv0(x.relu()).relu())

def build():
    return nn.Sequential(Block(), Block(), nn.Flatten(), nn.Linear(4608, 5))
"""


@pytest.fixture
def function(tmp_path, monkeypatch):
    """Writes a user's file in the current folder, and names its function `load`."""
    monkeypatch.chdir(tmp_path)

    def write(source):
        (tmp_path / "mine.py").write_text(source)
        return "mine.py:load"

    return write


def refused(agent, cure, game="toy"):
    with pytest.raises(AgentError, match=cure):
        load_agent(game, agent)


def ppo(env, **settings):
    settings["ortho_init"] = False
    small = {"n_steps": 2, "batch_size": 2, "n_epochs": 1}
    return sb3.PPO("CnnPolicy", env, policy_kwargs=settings, seed=0, **small)


def assert_acts_as(policy, model, states, observations):
    expected = model.policy.get_distribution(observations).distribution.probs
    torch.testing.assert_close(policy(states).softmax(1), expected)


def test_an_impala_state_dict_is_built_in_a_function(function):
    loading = "net = build(); net.load_state_dict(torch.load('impala.pt')); return net"
    agent = function(f"{IMPALA}\ndef load(): {loading}")
    network = runpy.run_path("mine.py")["build"]()
    torch.save(network.state_dict(), "impala.pt")
    refused("impala.pt", r"neither.*file\.py:function")
    torch.testing.assert_close(load_agent("toy", agent)(STATES), network(STATES))


def test_one_of_several_networks_is_saved_alone(tmp_path):
    weights = load_file(BUNDLED / "seaquest.safetensors")
    torch.save({"ema": weights, "model": weights}, tmp_path / "agent.pt")
    refused(tmp_path / "agent.pt", "several networks: ema, model.*alone")
    torch.save(weights, tmp_path / "agent.pt")
    alone = load_agent("seaquest", tmp_path / "agent.pt")
    assert agent_digest(alone) == agent_digest(load_agent("seaquest"))


@pytest.mark.parametrize("kind", ["torch.jit.load(path)", "torch.export.load(path).module()"])
def test_a_program_is_loaded_by_the_call_that_the_message_gives(function, kind):
    agent = function(f"import torch\npath = 'agent.pt2'\ndef load(): return {kind}")
    network = nn.Sequential(nn.Flatten(), nn.Linear(4608, 5))
    if "jit" in kind:
        torch.jit.trace(network, STATES).save("agent.pt2")
    else:
        shapes = ({0: torch.export.Dim.AUTO},)
        program = torch.export.export(network, (STATES,), dynamic_shapes=shapes)
        torch.export.save(program, "agent.pt2")
    refused("agent.pt2", kind.replace("(", r"\(").replace(")", r"\)"))
    torch.testing.assert_close(load_agent("toy", agent)(STATES), network(STATES))


def test_the_game_is_stacked_for_an_agent_of_stacked_frames(function):
    game = function(
        "from stable_baselines3.common.env_util import make_vec_env\n"
        "from stable_baselines3.common.vec_env import VecFrameStack\n"
        "from agents.games.toy import Lamps\n"
        "def load(): return VecFrameStack(make_vec_env(Lamps), 3)"
    )
    model = ppo(VecFrameStack(make_vec_env(Lamps), 3))
    model.save("agent")
    refused("agent.zip", r"VecFrameStack\(…, 3\)")
    stacks = PIXELS.repeat(1, 3, 1, 1)
    assert_acts_as(load_agent(game, "agent.zip"), model, stacks / 255, stacks)


def test_a_normalised_agent_is_scaled_by_a_module(function):
    agent = function(
        "import torch\nfrom stable_baselines3 import PPO\n"
        "class Scaled(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.policy = PPO.load('agent').policy\n"
        "        self.mean, self.std = torch.load('scale.pt')\n"
        "    def forward(self, states):\n"
        "        scaled = ((255 * states - self.mean) / self.std).clamp(-10, 10)\n"
        "        return self.policy.action_net(self.policy.features_extractor(scaled))\n"
        "def load(): return Scaled()"
    )
    env = VecNormalize(make_vec_env(Lamps))
    model = ppo(env, normalize_images=False).learn(2)
    model.save("agent")
    refused("agent.zip", "Write a module that scales")
    scale = env.obs_rms.mean, (env.obs_rms.var + env.epsilon) ** 0.5
    torch.save([torch.tensor(values).float() for values in scale], "scale.pt")
    observations = torch.tensor(env.normalize_obs(PIXELS.numpy()))
    assert_acts_as(load_agent("toy", agent), model, STATES, observations)


def test_an_algorithm_whose_model_is_refused_too_is_sent_straight_to_a_module(function):
    contrib = pytest.importorskip("sb3_contrib")
    agent = function(
        "from sb3_contrib import ARS\nfrom torch import nn\n"
        "def load(): return nn.Sequential(nn.Flatten(), ARS.load('agent').policy.action_net)"
    )
    model = contrib.ARS("MlpPolicy", Lamps(), zero_policy=False, seed=0)
    model.save("agent")
    for saved_or_not in ("agent.zip", model):
        refused(saved_or_not, "returns an nn.Module")
    actions = load_agent("toy", agent)(STATES).argmax(1)
    assert actions.tolist() == model.predict(PIXELS.numpy(), deterministic=True)[0].tolist()


def test_a_normalised_agent_is_loaded_with_its_statistics(function):
    agent = function(
        "from stable_baselines3 import PPO\n"
        "from stable_baselines3.common.env_util import make_vec_env\n"
        "from stable_baselines3.common.vec_env import VecNormalize\n"
        "from agents.games.toy import Lamps\n"
        "def load(): return PPO.load('agent', env=VecNormalize.load('scale', make_vec_env(Lamps)))"
    )
    env = VecNormalize(make_vec_env(Lamps))
    model = ppo(env, normalize_images=False).learn(2)
    model.save("agent")
    env.save("scale")
    refused("agent.zip", r"PPO\.load\(zip, env=VecNormalize\.load\(statistics, games\)\)")
    observations = torch.tensor(env.normalize_obs(PIXELS.numpy()))
    assert_acts_as(load_agent("toy", agent), model, STATES, observations)


class Odd(nn.Module):
    """This is a linear agent whose `forward` is any function of its layers and its input."""

    def __init__(self, forward=None, outputs=5):
        super().__init__()
        self.actor = nn.Sequential(nn.Flatten(), nn.Linear(4608, outputs))
        self.support = torch.tensor([0.25, 0.75])
        if forward:
            self.forward = lambda given: forward(self.actor, given)


def message_for(agent, game="toy"):
    with pytest.raises(AgentError) as refusal:
        load_agent(game, agent)
    return str(refusal.value)


def wrapped(message, network, call=None):
    """Copy the message's wrapper, perhaps with another of the calls that the message offers."""
    source = re.search(r"(?s)class Wrapped.*?return [^\n]*", message)[0]
    if call:
        assert call in message
        source = f"{source.rpartition('return')[0]}return {call}"
    names = {"torch": torch}
    exec(source, names)
    return names["Wrapped"](network)


@pytest.mark.parametrize(
    ("forward", "call"),
    [
        (None, "self.network.actor(frames)"),
        (lambda actor, batch: actor(batch["obs"]), 'self.network({"obs": frames})'),
        (lambda actor, x: actor((x @ torch.eye(2)).permute(0, 3, 1, 2)), None),
        (lambda actor, x: (actor(x), x.mean()), None),
        (lambda actor, x: {"inputs": actor(x)}, None),
        (lambda actor, x: torch.distributions.Categorical(logits=actor(x)), None),
        (lambda actor, x: torch.stack([actor(x)] * 2, dim=2), None),
    ],
    ids=["no forward", "dict", "channels last", "pair", "keyed", "distribution", "atoms"],
)
def test_a_module_of_another_form_is_given_a_wrapper_to_copy(forward, call):
    network = Odd(forward)
    policy = load_agent("toy", wrapped(message_for(network), network, call))
    torch.testing.assert_close(policy(STATES).softmax(1), network.actor(STATES).softmax(1))


def test_one_sigmoid_becomes_two_logits(function):
    game = function(
        "import gymnasium as gym\nfrom agents.games.toy import Lamps\n"
        "def load(): return gym.wrappers.TransformAction(Lamps(), int, gym.spaces.Discrete(2))"
    )
    network = Odd(lambda actor, x: actor(x).sigmoid(), outputs=1)
    policy = load_agent(game, wrapped(message_for(network, game), network))
    torch.testing.assert_close(policy(STATES).softmax(1)[:, 1:], network(STATES))


def test_an_onnx_file_runs_in_the_module_that_the_message_gives(function):
    pytest.importorskip("onnxruntime")
    pytest.importorskip("onnx")
    agent = function("")
    network = Odd().actor
    torch.onnx.export(network, (STATES[:1],), "agent.onnx", dynamo=False)
    module = message_for("agent.onnx").split("\n", 1)[1]
    function(f"import onnxruntime, torch\npath = 'agent.onnx'{module}\ndef load(): return Onnx()")
    torch.testing.assert_close(load_agent("toy", agent)(STATES), network(STATES))


def test_a_game_over_the_limit_is_shrunk_and_enlarged_again(function):
    source = (
        "import gymnasium as gym, numpy as np\nfrom agents.games.toy import Lamps\n"
        "def load():\n"
        "    space = gym.spaces.Box(0, 255, (528, 528), np.uint8)\n"
        "    enlarged = lambda frame: frame[0].repeat(11, 0).repeat(11, 1)\n"
        "    game = gym.wrappers.TransformObservation(Lamps(), enlarged, space)\n"
    )
    network = nn.Sequential(nn.AvgPool2d(48), nn.Flatten(), nn.Linear(121, 5))
    refused(network, "ResizeObservation.*F.interpolate", function(f"{source}    return game"))
    game = function(f"{source}    return gym.wrappers.ResizeObservation(game, (48, 48))")
    policy = load_agent(game, nn.Sequential(nn.Upsample(scale_factor=11), network))
    assert policy(STATES[:, :1]).shape == (3, 5)
