"""Real causes: their certificate, and that no map can win them without looking at the agent."""

import json
import re
from itertools import combinations, permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import bench
import explainers
from bench.datasets.trace import SHIPPED as TRACES
from bench.datasets.trace import read_trace
from bench.metrics.answers import Answer
from bench.truth import real
from bench.truth.questions import SHIPPED_QUESTIONS
from tests.benchmarks.tricks import TRICKS, contrast_of


def slow_best_pair(p, count):
    """Follow the definition word for word. `p` maps a set of kept windows to probabilities."""
    everything = frozenset(range(count))

    def margin(action, x, y):
        others = everything - {x, y}
        for size in range(len(others) + 1):
            for subset in map(frozenset, combinations(others, size)):
                if not p[subset | {x}][action] > p[subset | {y}][action]:
                    return -1
        cost_x = p[everything][action] - p[everything - {x}][action]
        cost_y = p[everything][action] - p[everything - {y}][action]
        return min(cost_x, cost_x - cost_y)

    a = int(np.argmax(p[everything]))
    found = []
    for x, y in permutations(range(count), 2):
        for b in set(range(len(p[everything]))) - {a}:
            found.append((min(margin(a, x, y), margin(b, y, x)), (a, b, x, y)))
    best_margin, best = max(found, key=lambda pair: pair[0])  # Of equal ones, the first.
    return best if best_margin >= 0.02 else None


def subsets(count):
    return [frozenset(i for i in range(count) if bits >> i & 1) for bits in range(2**count)]


@given(count=st.integers(2, 5), seed=st.integers(0, 10**6), noise=st.sampled_from([0, 0.3, 1]))
def test_the_certificate_follows_its_definition(count, seed, noise):
    random = np.random.RandomState(seed)
    effects = random.randn(count, 4)
    logits = np.array([effects[list(kept)].sum(0) for kept in subsets(count)])
    table = torch.tensor(logits + noise * random.randn(*logits.shape)).softmax(1).numpy()
    assert real.best_pair(table) == slow_best_pair(
        dict(zip(subsets(count), table, strict=True)), count
    )


def test_certificates_of_real_states_equal_those_from_whole_images(seaquest):
    policy, data = seaquest
    certified = 0
    for state, reference in zip(data.states[:5], data.references, strict=False):
        pixels, hidden = ((255 * image).round().byte().numpy() for image in (state, reference))
        windows = real.object_windows((pixels != hidden).any(0), 12)
        images = state.repeat(2 ** len(windows), 1, 1, 1)
        for image, kept in zip(images, subsets(len(windows)), strict=True):
            for number, (row, column) in enumerate(windows):
                if number not in kept:
                    square = np.s_[:, row : row + 12, column : column + 12]
                    image[square] = reference[square]
        table = policy(images).double().softmax(1).numpy()
        expected = slow_best_pair(
            dict(zip(subsets(len(windows)), table, strict=True)), len(windows)
        )
        if expected:
            a, b, x, y = expected
            expected = a, b, windows[x], windows[y]
            certified += 1
        assert real.certify(policy, pixels, hidden, "object") == expected
    assert 0 < certified < 5


def test_a_hand_made_network_is_certified_by_its_wiring():
    """One blob calls for action 2, a weaker one for action 0, and a third for nothing."""
    state = np.zeros((1, 84, 84), np.uint8)
    weights = torch.zeros(3, 84, 84)
    for (row, column), action, weight in [((10, 20), 2, 2.0), ((50, 60), 0, 1.0), ((70, 8), 1, 0)]:
        state[0, row : row + 4, column : column + 4] = 255
        weights[action, row : row + 4, column : column + 4] = weight / 16
    layer = nn.Linear(84 * 84, 3, bias=False).requires_grad_(False)
    layer.weight.copy_(weights.flatten(1))
    policy = nn.Sequential(nn.Flatten(), layer)

    # A 12×12 window that is centred on a 4×4 blob starts 4 pixels before it.
    assert real.certify(policy, state, 0 * state, "object") == (2, 0, (6, 16), (46, 56))
    layer.weight[0] = layer.weight[2]  # Now no window is better for one action than for another.
    layer.weight[1] = layer.weight[2]
    assert real.certify(policy, state, 0 * state, "object") is None


@given(seed=st.integers(0, 10**6), size=st.sampled_from([10, 48, 84, 160]))
def test_windows_fit_the_frame_and_never_overlap(seed, size):
    live = np.random.RandomState(seed).rand(size, size + 3) < 0.05
    side = real.window_side("object", live.shape)
    covered = np.zeros(live.shape, int)
    for row, column in real.object_windows(live, side):
        assert live[row : row + side, column : column + side].any()
        covered[row : row + side, column : column + side] += 1
    assert covered.max() <= 1 and covered.sum() % side**2 == 0


class Dueling(nn.Module):
    def __init__(self):
        super().__init__()
        self.advantage = nn.Linear(12, 4)
        self.offsets = nn.Parameter(torch.zeros(4))

    def forward(self, states):
        advantage = self.advantage(states.flatten(1))
        return advantage - advantage.mean(1, keepdim=True) + self.offsets


@pytest.mark.parametrize(("offsets", "keeps_class"), [([0, 0, 0, 0], True), ([0, 1, 2, 3], False)])
def test_any_policy_can_be_reordered_and_most_keep_their_architecture(offsets, keeps_class):
    torch.manual_seed(0)
    policy = Dueling().requires_grad_(False)
    policy.offsets.copy_(torch.tensor(offsets))
    tried, others = torch.rand(2, 5, 3, 2, 2)
    before = policy(others)
    changed = real.reordered(policy, [2, 0, 3, 1], tried)
    torch.testing.assert_close(changed(others), before[:, [2, 0, 3, 1]])
    assert isinstance(changed, Dueling) == keeps_class
    assert torch.equal(policy(others), before)


@pytest.mark.parametrize("is_last_layer_reused", [False, True])
def test_a_plain_chain_is_reordered_rightly_even_if_it_reuses_its_last_layer(is_last_layer_reused):
    torch.manual_seed(0)
    last = nn.Linear(4, 4)
    middle = last if is_last_layer_reused else nn.Linear(4, 4)
    policy = nn.Sequential(nn.Flatten(), nn.Linear(12, 4), middle, nn.ReLU(), last)
    tried, others = torch.rand(2, 5, 3, 2, 2)
    changed = real.reordered(policy, [2, 0, 3, 1], tried)
    torch.testing.assert_close(changed(others), policy(others)[:, [2, 0, 3, 1]])
    assert isinstance(changed, nn.Sequential) != is_last_layer_reused


@pytest.fixture(scope="module", params=real.REAL_RULES)
def questions(request, shared_cache):
    keywords = {"preset": "smoke", "options": {"truth.states": 40}, "cache": shared_cache}
    return bench.load_questions("seaquest", request.param, **keywords)


def mean_score(questions, explain):
    return np.mean([Answer(each, explain(each), None).score for each in questions])


def ramp(action):
    """A map that rises in one of 18 directions."""
    rows, columns = np.indices((84, 84))
    return np.cos(action * np.pi / 9) * rows + np.sin(action * np.pi / 9) * columns


def joystick(name):
    """A map that rises in the direction that an action's name says."""
    rows, columns = np.indices((84, 84))
    down = ("DOWN" in name) - ("UP" in name)
    right = ("RIGHT" in name) - ("LEFT" in name)
    return down * rows + right * columns


def test_both_questions_look_alike_and_have_opposite_answers(questions, seaquest):
    agent = seaquest[0]
    assert len(questions) == 80
    for first, second in zip(questions[:8:2], questions[1:8:2], strict=True):
        assert torch.equal(first.state, second.state) and first.action == second.action
        assert (first.causes == second.decoys).all() and (first.decoys == second.causes).all()
        assert first.agents_action == agent(first.state[None]).argmax() != second.agents_action
        for question in (first, second):
            own = agent(question.state[None])[0, question.agents_action]
            assert question.policy(question.state[None])[0, question.action] == pytest.approx(own)


def test_a_ramp_in_the_direction_of_the_asked_action_scores_exactly_a_half(questions):
    assert mean_score(questions, lambda question: ramp(question.action)) == 0.5


def test_a_ramp_in_the_direction_of_the_greedy_action_is_near_chance(questions):
    names = read_trace(TRACES / "seaquest-smoke.json").action_names

    def towards_greedy(question):
        return joystick(names[question.new_policy()(question.state[None]).argmax()])

    assert abs(mean_score(questions, towards_greedy) - 0.5) < 0.15


def test_deeplift_finds_real_causes_and_no_trick_adds_much(questions):
    maps = {}
    for each in questions:
        explainer = explainers.create("deeplift", each.new_policy(), each.reference)
        maps[each] = explainer.explain(each.state, each.action).numpy()
    contrast = {each: contrast_of(each.pixels, each.reference) for each in questions}
    plain = mean_score(questions, maps.get)
    assert plain > 0.7
    for name, trick in TRICKS.items():
        tricked = mean_score(questions, lambda each, trick=trick: trick(maps[each], contrast[each]))
        assert tricked <= plain + 0.05, name


def test_a_run_scores_the_questions_that_python_gives(cli, questions, plugins):
    rule = questions[0].rule
    rows = f"gradient,{plugins}/simple.py:Unseeded,{plugins}/simple.py:Average"
    cli.run(rows, "--metrics", "real", "--set", "truth.states=6", env="seaquest")

    def gradient(each):
        explainer = explainers.create("gradient", each.policy, each.reference)
        return explainer.explain(each.state, each.action).numpy()

    stored = pd.read_csv(cli.results() / "seaquest/gradient.seed-any.csv", index_col="state")
    pairs = zip(questions[:12:2], questions[1:12:2], strict=True)
    expected = {pair[0].number: mean_score(pair, gradient) for pair in pairs}
    assert stored[f"real@{rule}"].dropna().to_dict() == expected
    blind = cli.table("truth").drop("gradient")
    assert len(blind) == 6 and (blind == 0.5).all(axis=None)


def test_the_shipped_questions_are_those_that_the_agent_gives(questions, seaquest):
    agreeing = 0
    for first, second in zip(questions[:20:2], questions[1:20:2], strict=True):
        hidden = first.reference.of_pixels(first.pixels)
        corners = [tuple(np.argwhere(each.causes[0])[0]) for each in (first, second)]
        expected = first.agents_action, second.agents_action, *corners
        agreeing += real.certify(seaquest[0], first.pixels, hidden, first.rule) == expected
    assert agreeing >= 9  # Another CPU may judge a near tie otherwise.


def test_all_nine_published_agents_ship_their_questions():
    shipped = json.loads(SHIPPED_QUESTIONS.read_bytes())
    paths = list(TRACES.glob("*-full.json"))
    assert len(paths) == 9
    assert {read_trace(path).digest for path in paths} < set(shipped)


def test_truth_with_every_rule_skipped_is_an_error_that_gives_the_reasons(cli, plugins):
    flags = "--agent", f"{plugins}/simple.py:indifferent_agent", "--metrics", "truth"
    ran = cli.run("ones", *flags, status=1)
    assert "every rule was skipped" in ran.err
    assert "only 0 of 120 states have such a cause" in " ".join(ran.out.split())
    with pytest.raises(ValueError, match="only 0 of 120"):
        bench.load_questions("toy", "object", flags[1], preset="smoke", cache=cli.cache)
    with pytest.raises(ValueError, match="Did you mean 'either'"):
        bench.load_questions("toy", "ether")


def test_a_method_that_calls_the_network_scores_alike_on_two_forms_of_one_function(cli, plugins):
    kinds = plugins / "kinds.py"
    agents = f"chain={kinds}:in_parts,quantiles={kinds}:quantiles"
    flags = "--agent", agents, "--metrics", "real", "--set", "truth.states=8"
    cli.run(f"{kinds}:ThroughNetwork", *flags)
    scores = bench.load_results(cli.results()).per_state().groupby("env")["real"].mean()
    assert scores["toy@quantiles"] == scores["toy@chain"] > 0.5


def test_too_few_real_causes_are_cured_by_the_split_that_the_message_asks_for(shared_cache):
    given = {"preset": "smoke", "cache": shared_cache}
    small = {"collect.test": 3, "collect.test_episodes": 3, "collect.train": 9}
    agent = f"{Path(__file__).parents[1]}/plugins/kinds.py:in_parts"
    with pytest.raises(ValueError, match="an interval needs 5") as refusal:
        bench.load_questions("toy", "object", agent, options=small, **given)
    cure = dict(re.findall(r"--set (\S+)=(\d+)", str(refusal.value)))
    assert bench.load_questions("toy", "object", agent, options=small | cure, **given)


def test_a_row_of_constant_maps_is_called_that(cli):
    whole_frame = "--set", "occlusion.window=84", "--set", "truth.states=8"
    ran = cli.run("occlusion", "--metrics", "real", *whole_frame, env="seaquest")
    assert "constant maps" in ran.out and "misses real causes" not in ran.out
