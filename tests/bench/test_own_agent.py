"""`trust`, `moments`, `--target value` and `bench.explain`."""

import json
import shlex

import gymnasium
import imageio.v3 as imageio
import numpy as np
import pandas as pd
import pytest
import sb3_contrib
import stable_baselines3 as sb3
import torch
from torch import nn

import agents
import bench
import explainers
from agents.play import sampling
from agents.references import to_float
from bench.cli.launch import ROOT
from bench.datasets.dataset import shipped_background
from bench.datasets.trace import SHIPPED, read_trace
from bench.statistics.pooled import leaderboard_of
from bench.statistics.scores import read_results
from bench.viewing import live
from bench.viewing.moments import largest_drops

SMALL = [f"--set=collect.{each}" for each in ("train=40", "test=60", "max_steps=30")]
SIDES = np.where(np.arange(48) < 24, 1, -1)
CRITIC = """import agents, torch
class Agent(torch.nn.Module):
    '''It plays the toy game, and expects 7, plus the light on the left, less that on the right.'''
    def __init__(self):
        super().__init__()
        self.actor = agents.load_agent("toy")
    def forward(self, frames): return self.actor(frames)
    def value(self, frames):
        return 7 + frames[..., :24].sum((1, 2, 3)) - frames[..., 24:].sum((1, 2, 3))
"""


@pytest.fixture(scope="module")
def critic(tmp_path_factory):
    (path := tmp_path_factory.mktemp("critic") / "critic.py").write_text(CRITIC)
    return f"{path}:Agent"


class Frames(gymnasium.Env):
    """Noise in any spaces, for models that need only be made."""

    def __init__(self, actions, is_dict=False):
        image = gymnasium.spaces.Box(0, 255, (36, 36, 3), np.uint8)
        entries = {"image": image, "speed": gymnasium.spaces.Box(-1, 1, (2,))}
        self.observation_space = gymnasium.spaces.Dict(entries) if is_dict else image
        self.observation_space.seed(0)
        self.action_space = actions

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


THREE = gymnasium.spaces.Discrete(3)


def model_of(algorithm, policy="CnnPolicy", actions=THREE, **settings):
    more = {"buffer_size": 1} if algorithm is sb3.DQN else {"n_steps": 2, "batch_size": 2}
    if algorithm is not sb3.DQN:
        settings["ortho_init"] = False
    game = Frames(actions, policy == "MultiInputPolicy")
    return algorithm(policy, game, seed=0, policy_kwargs=settings, **more)


def test_explain_gives_the_map_of_a_run_in_every_layout(seaquest):
    policy, data = seaquest
    state, action = data.states[5], int(data.actions[5])
    method = explainers.create("masked-gradients", policy, data.reference, seed=42)
    wanted = method.explain(state, action).numpy()
    pixels = (255 * state).round().byte().numpy()
    last = pixels.transpose(1, 2, 0)
    for observation in (pixels, last, last[None], pixels[..., None], state, last.astype(float)):
        with torch.inference_mode():
            shown = bench.explain(policy, observation, reference=data.references[5])
        np.testing.assert_allclose(shown.saliency, wanted, atol=1e-9)
        assert (shown.action, shown.explainer) == (action, "masked-gradients")


def test_a_named_game_has_its_shipped_reference(seaquest):
    state = seaquest[1].states[0]
    shown = bench.explain("bundled", state, env="seaquest", explainer="contrast")
    with np.load(shipped_background(read_trace(SHIPPED / "seaquest-full.json"))) as images:
        wanted = np.abs(255 * state.numpy() - images["background"]).max(0)
    np.testing.assert_allclose(255 * shown.saliency[23:75, 5:], wanted[23:75, 5:], atol=1e-3)
    assert not shown.saliency[:22].any()  # The score is outside the play area.
    assert imageio.imread(shown._repr_png_()).shape == (336, 336, 3)


def test_the_reference_of_some_observations_is_their_median(toy):
    policy, data = toy
    observations = np.random.RandomState(0).randint(256, size=(6, 48, 48, 2), dtype=np.uint8)
    shown = bench.explain(policy, data.states[0] * 0, explainer="contrast", reference=observations)
    np.testing.assert_allclose(255 * shown.saliency, np.median(observations, 0).round().max(2))


@pytest.mark.parametrize(
    ("change", "keywords", "words"),
    [
        (lambda state: state - 0.5, {}, "runs from -0.5 to 0.5"),
        (lambda state: state * 100.5, {}, "which no image does"),
        (lambda state: state / 0, {}, "which no image does"),
        (lambda state: (state.numpy(), {}), {}, "of `reset`"),
        (None, {"env": None}, "Name the game"),
        (None, {"env": "breakout"}, "No reference ships for breakout"),
        (None, {"action": 5}, "from 0 to 4"),
        (None, {"explainer": "fastshap"}, "needs a fit"),
        (None, {"target": "value"}, "has no value of a state"),
    ],
)
def test_explain_refuses_what_it_cannot_explain(toy, change, keywords, words):
    policy, data = toy
    state = data.states[0] / data.states[0].max()
    with pytest.raises(ValueError, match=words):
        bench.explain(policy, change(state) if change else state, **{"env": "toy"} | keywords)


def test_explain_uses_the_weights_as_they_are_and_loads_only_after_a_change(toy, monkeypatch):
    module = nn.Sequential(nn.Flatten(), nn.Linear(2 * 48 * 48, 5))
    state, loads = toy[1].states[0], []
    load = live.load_on_examples
    monkeypatch.setattr(live, "load_on_examples", lambda *a, **k: loads.append(1) or load(*a, **k))
    random = torch.get_rng_state()
    first, again = (bench.explain(module, state, env="toy") for _ in range(2))
    module[1].bias.data[first.action] -= 100
    assert bench.explain(module, state, env="toy").action != first.action == again.action
    assert len(loads) == 2 and module.training and module[1].weight.grad is None
    assert torch.equal(torch.get_rng_state(), random)


def test_the_default_is_the_leaderboards_best_that_can_explain_the_agent(toy):
    board = leaderboard_of(read_results(ROOT / "results/agents"))
    order = board.in_order(board.explainers)
    needs_gradients = ("grad", "deeplift")
    blind = next(name for name in order if not any(word in name for word in needs_gradients))
    assert (order[0], blind) == live.BEST
    module = nn.Sequential(toy[0])
    module.has_gradients = False
    assert bench.explain(module, toy[1].states[0], env="toy").explainer == blind


def test_evidence_against_has_another_colour(toy, critic):
    shown = bench.explain(critic, np.zeros((2, 48, 48)), target="value", reference=1.0)
    np.testing.assert_allclose(shown.saliency, np.broadcast_to(-2 * SIDES, (48, 48)))
    left, right = shown.image()[0, [0, -1]].astype(int)
    assert left[2] > left[0] + 100 and right[0] > right[2] + 100


MODELS = {
    "PPO": lambda: model_of(sb3.PPO, net_arch={"pi": [4], "vf": [5]}),
    "two extractors": lambda: model_of(sb3.PPO, share_features_extractor=False),
    "DQN": lambda: model_of(sb3.DQN),
    "Dict": lambda: model_of(sb3.PPO, "MultiInputPolicy"),
    "compound": lambda: model_of(sb3.PPO, actions=gymnasium.spaces.MultiDiscrete([2, 3])),
    "continuous": lambda: model_of(sb3.PPO, actions=gymnasium.spaces.Box(-1, 1, (1,))),
}


@pytest.mark.parametrize("kind", MODELS)
def test_the_map_of_the_value_sums_to_its_change_from_the_reference(kind, tmp_path):
    model = MODELS[kind]()
    model.save(tmp_path / "model.zip")
    batch = model.get_env().reset()

    @torch.no_grad()
    def value(observation):
        tensor, _ = model.policy.obs_to_tensor(observation)
        return model.q_net(tensor).max() if kind == "DQN" else model.policy.predict_values(tensor)

    black = batch | {"image": 0 * batch["image"]} if kind == "Dict" else 0 * batch
    keywords = {"explainer": "integrated-gradients", "options": {"steps": 300}, "reference": 0}
    for given in (model, tmp_path / "model.zip"):
        shown = bench.explain(given, batch, target="value", **keywords)
        assert shown.value == pytest.approx(value(batch).item(), abs=1e-5)
        assert shown.saliency.sum() == pytest.approx((value(batch) - value(black)).item(), rel=0.03)
        action = bench.explain(given, batch, explainer="gradient", reference=0).action
        taken = model.predict(batch, deterministic=True)[0][0]
        assert np.array_equal(action, 0 if kind == "continuous" else taken)


@pytest.mark.parametrize(
    "settings",
    [{}, {"enable_critic_lstm": False}, {"shared_lstm": True, "enable_critic_lstm": False}],
)
def test_a_memory_is_carried_from_call_to_call(settings):
    model = model_of(sb3_contrib.RecurrentPPO, "CnnLstmPolicy", lstm_hidden_size=4, **settings)
    games, states, memory = model.get_env(), model._last_lstm_states, None
    keywords = {"explainer": "input-x-gradient", "reference": 0}
    for _ in range(3):
        batch = games.reset()
        theirs = tuple(part.numpy() for part in states.pi)
        with torch.no_grad():
            given = torch.tensor(batch), states, torch.zeros(1)
            action, value, _, states = model.policy(*given, deterministic=True)
        shown = bench.explain(model, batch, memory=theirs, **keywords)
        assert shown.action == action.item()
        torch.testing.assert_close(shown.memory[0][0], states.pi[0][:, 0])
        shown = bench.explain(model, batch, target="value", memory=memory, **keywords)
        assert shown.value == pytest.approx(value.item(), abs=1e-5)
        memory = shown.memory


def test_the_bundled_and_mario_critics_are_their_files_own(seaquest, published):
    from safetensors.torch import load_file

    weights = load_file(ROOT / "agents/bundled/seaquest.safetensors")
    mario = published("mario/ppo_super_mario_bros_1_1")
    states = seaquest[1].states[:2]
    for agent, own, head in [
        (None, weights, "critic"),
        (mario, torch.load(mario, "cpu"), "critic_linear"),
    ]:
        game = "mario" if agent else "seaquest"
        *layers, _ = agents.load_agent(game, agent)
        wanted = (
            nn.Sequential(*layers)(states) @ own[f"{head}.weight"].float().T + own[f"{head}.bias"]
        )
        torch.testing.assert_close(agents.load_agent(game, agent, critic=True)(states), wanted)


def test_a_run_scores_the_maps_of_a_hand_made_critic_apart_from_the_actions(cli, critic, toy):
    flags = "--agent", critic, "--metrics", "prediction,truth", "--set=truth.states=2"
    cli.run("input-x-gradient,occlusion", *flags, "--target", "value")
    scores = cli.table("prediction", name="smoke-value")["prediction"]
    assert scores["input-x-gradient"] > 0.99 > scores["contrast"]
    assert cli.table("truth", name="smoke-value").loc["input-x-gradient", "real"] == 1

    train = bench.load_states("toy", critic, split="train", preset="smoke", cache=cli.cache)
    values = 7 + (train.states.numpy() * SIDES).sum((1, 2, 3))
    trace = json.loads((cli.results("smoke-value") / "toy/testset.json").read_text())
    scale = trace["value"]["median"], trace["value"]["deviation"]
    assert scale == pytest.approx((np.median(values), values.std()), rel=1e-4)
    results = bench.load_results(cli.results("smoke-value"), cache=cli.cache)
    states = bench.load_states("toy", critic, preset="smoke", cache=cli.cache).states
    signs = np.sign(7 + (states.numpy() * SIDES).sum((1, 2, 3)) - scale[0])
    wanted = signs[:, None, None] * states.mean(1).numpy() * SIDES / scale[1]
    np.testing.assert_allclose(results.maps("input-x-gradient"), wanted, atol=1e-6)

    assert "Computed nothing" in cli.run("occlusion", *flags, "--target", "value").out
    error = cli.run("ones", *flags, "--name", "smoke-value", status=2).err
    assert "another target (value, not action)" in error
    assert "has no value of a state" in cli.run("ones", "--target", "value", status=2).err


def test_trust_ends_with_a_line_of_python_that_runs(cli, toy):
    places = "--out", cli.folder, "--cache", cli.cache, "--jobs", 1
    small = "--set=prediction.states=10", "--set=truth.states=3", "--set=lime.samples=50"
    ran = cli("trust", "--env", "toy", *places, *SMALL, *small)
    assert ran.status == 0, ran.err
    assert "Left out, to be quick: visionmask, fastshap, rise, kernel-shap, planted" in ran.out
    names = {"bench": bench, "observation": toy[1].states[0]}
    exec(ran.out.splitlines()[-1].strip(), names)
    scores = cli.table("prediction", name="trust")["prediction"]
    assert scores[names["shown"].explainer] == pytest.approx(scores.max(), abs=1e-3)


def test_the_largest_drops_are_apart_and_are_not_flickers():
    values = np.zeros(200)
    for step, fall in {10: 5, 20: 4, 100: 3, 140: 2, 180: 1}.items():
        values[step + 1 :] -= fall
    values[60] += 9
    assert largest_drops(values) == [10, 100, 140]
    assert largest_drops(np.arange(9.0)) == largest_drops(np.zeros(1)) == []


def test_moments_lists_the_lives_that_the_emulator_loses_and_its_command_films_one(
    cli, monkeypatch
):
    monkeypatch.chdir(cli.folder)
    flags = "--preset", "smoke", "--cache", cli.cache, "--jobs", 1
    cli("moments", "--env", "toy", *flags)
    longer = [
        "max_steps=700",
        "train=2",
        "valid=1",
        "test=12",
        "train_episodes=1",
        "test_episodes=1",
    ]
    ran = cli("moments", "--env", "seaquest", *flags, *(f"--set=collect.{each}" for each in longer))
    assert ran.status == 0, ran.err
    moments = pd.read_csv(cli.reports() / "moments.csv")
    assert list(moments) == ["env", "episode", "step", "kind", "value"]
    assert set(moments.query("env == 'toy'")["kind"]) == {"end"}

    lost = moments.query("env == 'seaquest' and kind == 'life_lost'").iloc[0]
    game, player = (
        agents.find_game("seaquest").make(),
        sampling(agents.load_agent("seaquest"), 300_000),
    )
    state, _ = game.reset(seed=300_000)  # That is the first test episode's seed.
    for _ in range(lost["step"]):
        state, *_, info = game.step(player(state))
    assert (info["lives"], game.step(player(state))[-1]["lives"]) == (4, 3)
    value = agents.load_agent("seaquest", critic=True)(to_float(state)[None])
    assert lost["value"] == pytest.approx(value.item(), abs=1e-3)
    assert (cli.reports() / "moments-seaquest.png").exists()

    command = next(line for line in ran.out.splitlines() if "bench explain" in line)
    filmed = cli(*shlex.split(command)[3:], "--frames", 2, "--jobs", 1)
    assert filmed.status == 0, filmed.err
    (film,) = cli.folder.glob("seaquest-*.gif")
    assert imageio.imread(film).shape[:3:2] == (2, 3 * 244)


def test_several_agents_are_drawn_on_the_first_ones_state(cli, critic, plugins, tmp_path):
    agents_given = f"a={critic},b={plugins}/simple.py:soft_agent"
    flags = "--preset", "smoke", "--cache", cli.cache, "--jobs", 1, "--to", tmp_path / "both.png"
    ran = cli("explain", "--env", "toy", "--agent", agents_given, "--state", 3, *flags)
    assert ran.status == 0, ran.err
    top, bottom = np.split(imageio.imread(tmp_path / "both.png"), 2)
    assert np.array_equal(top[20:, :240], bottom[20:, :240])
    assert not np.array_equal(top[20:, 488:], bottom[20:, 488:])
    refused = cli("explain", "--env", "toy", "--agent", agents_given, "--target", "value", *flags)
    assert refused.status == 2 and "soft_agent has no value" in refused.err
