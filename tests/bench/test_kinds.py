"""Whole runs on agents with other actions than a discrete choice, Q-values, or a context."""

import json
import runpy
from dataclasses import replace
from functools import cache
from itertools import islice
from pathlib import Path

import imageio.v2 as imageio
import numpy as np
import pytest
import torch

import bench
import explainers
from agents import find_game
from agents.games.toy import lamps_of
from agents.play import from_trace, play
from agents.references import to_float
from bench.datasets.agent import AgentSpec
from bench.datasets.trace import SHIPPED, read_trace
from bench.errors import InputError
from bench.settings import Collect

ROOT = Path(__file__).parents[2]
FILE = ROOT / "tests/plugins/kinds.py"
KINDS = runpy.run_path(str(FILE))
AGENTS = {
    "remembering": "lamps",
    "masked": "masking",
    "driver": "steered",
    "dialled": "with_dial",
    "in_parts": "two_parts",
}
"""Each agent's game."""
SMALL = {"collect.train": 60, "collect.valid": 8, "collect.train_episodes": 1}
"""A whole episode is for training, so a sample is at an episode's start."""


def keywords(agent):
    return {"env": f"{FILE}:{AGENTS[agent]}", "agent": f"{FILE}:{agent}"}


def flags(agent, folder):
    given = keywords(agent) | {"preset": "smoke", "cache": folder, "jobs": 1}
    words = [f"--{name}={value}" for name, value in given.items()]
    return words + [f"--set={name}={value}" for name, value in SMALL.items()]


@pytest.fixture(scope="module")
def run_of(shared_cache, tmp_path_factory):
    @cache
    def run(agent):
        plugins = [f"{FILE}:{name}" for name in ("Outputs", "Careless", "Careful")]
        return bench.evaluate(
            **keywords(agent),
            explainers=[*plugins, "visionmask", "occlusion"],
            preset="smoke",
            states=4,
            metrics=["fidelity", "timing", "audit", "truth"],
            options=SMALL | {"visionmask.steps": 2, "audit.states": 2},
            name="kinds",
            out=tmp_path_factory.mktemp("out"),
            cache=shared_cache,
            jobs=1,
        )

    return run


def trace_of(results):
    (path,) = results.folder.glob("*/testset.json")
    return read_trace(path)


def record_of(results, label):
    (path,) = results.folder.glob(f"*/{label}.seed-*.json")
    return json.loads(path.read_bytes())


@torch.no_grad()
def logits_in_play(agent, trace, number):
    """Replay a test state's episode to the user's own module, as far as that state."""
    place, index = trace.order("test")[number]
    episode = trace.episodes_of("test")[place]
    module = KINDS[agent]()
    steps = play(find_game(keywords(agent)["env"]), from_trace(episode.played), episode.seed)
    memory = None
    for step in islice(steps, episode.steps[index] + 1):
        state = to_float(step.state)[None]
        if agent == "remembering":
            (outputs,), memory = module(state, memory)
        elif agent == "dialled":
            others = {key: torch.tensor(values[None]) for key, values in step.others.items()}
            (outputs,) = module(state, others)
        else:
            (outputs,) = module(state)
    if agent == "in_parts":
        return (outputs[:2].log_softmax(0)[:, None] + outputs[2:].log_softmax(0)).flatten().numpy()
    if agent == "masked":
        return np.where(step.legal, outputs, -1e8)
    if agent == "driver":
        assert np.array_equal(step.action, outputs)
        typical = trace.typical_actions
        offsets = (outputs.numpy() - np.array(typical.centres)) / [1, 5]
        return -(offsets**2).sum(1) / (2 * typical.sigma**2)
    return outputs.numpy()


@pytest.mark.parametrize("agent", AGENTS)
def test_labels_maps_and_scores_are_those_of_the_agent_in_play(run_of, shared_cache, agent):
    results = run_of(agent)
    trace = trace_of(results)
    data = bench.load_states(**keywords(agent), preset="smoke", options=SMALL, cache=shared_cache)
    scores = results.per_state().query("explainer == 'outputs'").set_index("state")
    for number, saliency in enumerate(results.maps("outputs")):
        expected = logits_in_play(agent, trace, number)
        close = {"rtol": 1e-4, "atol": 1e-4}
        np.testing.assert_allclose(saliency[0, : len(expected)], expected, **close)
        assert scores.action[number] == expected.argmax()
        confidence = torch.tensor(expected).softmax(0).max().item()
        assert scores.confidence[number] == pytest.approx(confidence, abs=1e-4)
        state = data.states[[number]]
        np.testing.assert_allclose(data.policy(number)(state)[0], expected, **close)
        restored = results.explainer("occlusion", state=number)
        np.testing.assert_allclose(restored.policy(state)[0], expected, **close)
        alone = restored.explain(state[0], int(expected.argmax()))
        np.testing.assert_allclose(results.maps("occlusion")[number], alone, atol=1e-5)


@pytest.mark.parametrize("agent", AGENTS)
def test_real_questions_are_put_to_the_agent_in_play(run_of, shared_cache, agent):
    trace = trace_of(run_of(agent))
    given = {"preset": "smoke", "options": SMALL, "cache": shared_cache}
    questions = bench.load_questions(rule="object", **keywords(agent), **given)
    assert len(questions) == 4
    for question in questions:
        expected = logits_in_play(agent, trace, question.number)[question.agents_action]
        asked = question.policy(question.state[None])[0, question.action]
        assert asked.item() == pytest.approx(expected, rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(
    ("agent", "needed"),
    [("remembering", "memory"), ("masked", "legal actions"), ("dialled", "other observations")],
)
def test_a_fit_that_ignores_the_context_is_skipped_and_its_cure_works(run_of, agent, needed):
    results = run_of(agent)
    careless = record_of(results, "careless")
    assert careless["status"] == "skipped"
    assert needed in careless["reason"] and "self.in_context" in careless["reason"]
    assert len(results.problems) == 1
    assert (results.maps("careful") == 1).all()
    for label in ("careful", "visionmask"):
        record = record_of(results, label)
        assert (record["status"], record["failures"]) == ("ok", {})
    with pytest.raises(InputError, match="state=0"):
        results.explainer("occlusion")


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        ("remembering", "memory"),
        ("masked", "masks"),
        ("driver", "continuous"),
        ("dialled", "more than its image"),
        ("in_parts", "compound"),
    ],
)
def test_twins_are_skipped_with_the_reason(run_of, agent, reason):
    rules = record_of(run_of(agent), "occlusion")["measurements"]["truth"]["details"]["rules"]
    assert rules and all(reason in rule["skipped"] for rule in rules.values())


def test_a_test_set_is_of_the_lowest_format_that_holds_it(run_of):
    assert run_of("driver").problems == []
    continuous = trace_of(run_of("driver"))
    assert continuous.format == trace_of(run_of("in_parts")).format == 3
    recurrent = trace_of(run_of("remembering"))
    assert recurrent.format == 1
    assert "typical" not in recurrent.to_json() and "dimensions" not in recurrent.to_json()
    shipped = SHIPPED / "seaquest-smoke.json"
    assert read_trace(shipped).to_json() == shipped.read_text()


def test_the_number_of_typical_actions_matters_only_to_continuous_ones(shared_cache):
    given = {"preset": "smoke", "cache": shared_cache}
    three = {"collect.typical_actions": 3}
    data = bench.load_states(**keywords("driver"), options=SMALL | three, **given)
    assert data.policy(0)(data.states).shape == (12, 3)
    usual = bench.load_states("toy", **given)
    ignored = three | {"collect.temperature": 5, "collect.image": "any"}
    assert bench.load_states("toy", options=ignored, **given).digest == usual.digest


def test_the_vector_of_a_state_is_the_one_that_the_game_gave_there(run_of, cli):
    trace = trace_of(run_of("dialled"))
    cli("export", *flags("dialled", cli.cache), "--to", cli.folder / "states.npz")
    export = np.load(cli.folder / "states.npz")
    for number, (place, index) in enumerate(trace.order("test")[:12]):
        episode = trace.episodes_of("test")[place]
        game = KINDS["with_dial"]()
        observation, _ = game.reset(seed=episode.seed)
        for action in episode.played[: episode.steps[index]]:
            observation, *_ = game.step(action)
        assert np.array_equal(export["states"][number], observation["lamps"])
        assert np.array_equal(export["other_dial"][number], observation["dial"])
        assert export["other_turn"][number] == observation["turn"]


def test_an_episode_too_large_to_hold_gives_the_same_states_and_contexts(
    shared_cache, tmp_path, monkeypatch
):
    given = keywords("dialled") | {"preset": "smoke", "options": SMALL}
    usual = bench.load_states(**given, cache=shared_cache)
    monkeypatch.setattr("bench.datasets.collect.MAX_HELD_BYTES", 0)
    again = bench.load_states(**given, cache=tmp_path)
    assert again.digest == usual.digest and np.array_equal(again.frames, usual.frames)
    assert torch.equal(again.policy(5)(usual.states), usual.policy(5)(usual.states))


def test_no_score_depends_on_the_scale_or_the_offset_of_q_values(cli):
    agents = f"sharp={FILE}:q_network,faint={FILE}:faint_q_network"
    small = [f"--set={name}={value}" for name, value in SMALL.items()]
    given = "--agent", agents, "--metrics", "auc,real", "--states", 5, *small
    ran = cli.run("greydanus,sarfa,integrated-gradients", *given)
    assert "divided by a temperature of" in " ".join(ran.out.split())
    scores = bench.load_results(cli.results()).per_state().set_index(["env", "explainer"])
    columns = ["insertion@0.25", "deletion@0.25", "real"]
    faint, sharp = (scores.loc[env][columns] for env in ("toy@faint", "toy@sharp"))
    np.testing.assert_allclose(faint, sharp, atol=2e-3)

    data = bench.load_states(
        "toy",
        f"{FILE}:faint_q_network",
        split="train",
        preset="smoke",
        options=SMALL,
        cache=cli.cache,
    )
    assert data.policy(0)(data.states).softmax(1).amax(1).mean() == pytest.approx(0.75, abs=1e-4)


@pytest.mark.parametrize(
    ("game", "agent", "step", "format"),
    [("lamps", "q_network", "temperature=1", 1), ("steered", "driver", "typical_actions=8", 2)],
)
def test_results_from_before_a_default_changed_are_added_to_as_the_message_says(
    cli, game, agent, step, format
):
    small = [f"--set={name}={value}" for name, value in SMALL.items()]
    given = "--agent", f"{FILE}:{agent}", "--metrics", "auc", "--states", 2, *small
    env = f"{FILE}:{game}"
    cli.run("gradient", *given, "--set", f"collect.{step}", env=env)
    (stored,) = cli.results().glob("*/testset.json")
    as_released = json.loads(stored.read_bytes())
    assert as_released["format"] == format and "temperature" not in as_released
    assert not {"temperature", "typical_actions", "image"} & set(as_released["collect"])

    refused = cli(*cli.arguments("gradient", *given, env=env))
    assert refused.status and f"--set collect.{step}" in " ".join(refused.err.split())
    cli.run("gradient", *given, "--set", f"collect.{step}", env=env)


def test_the_default_training_split_shrinks_for_large_states():
    def applied(size, **collect):
        game = replace(find_game("toy"), observation_bytes=size)
        return AgentSpec(game, None, "", None, Path()).applied(Collect(**collect))

    assert applied(102_400).train == 8000
    assert applied(240 * 320 * 3).train == 4340
    assert applied(10**6).train == 1000
    assert applied(10**6, train=4000).train == 4000
    with pytest.raises(InputError, match=r"collect\.train=4000"):
        applied(10**6, train=4001)


def test_a_cloned_continuous_agent_plays_well_and_its_maps_find_the_wired_lamps(shared_cache):
    data = bench.load_states(
        f"{FILE}:steered",
        agent=f"{FILE}:cloned",
        preset="smoke",
        options=SMALL | {"collect.typical_actions": 4},
        cache=shared_cache,
        jobs=1,
    )
    assert data.rewards.mean() > 0.9
    found = 0
    for number, state in enumerate(data.states):
        (wired,) = [lamps for lamps in map(lamps_of, range(1, 5)) if state[0][lamps].all()]
        explainer = explainers.create("occlusion", data.policy(number), data.reference)
        saliency = explainer.explain(state, int(data.actions[number]))
        found += bool(saliency[wired].max() == saliency.max())
    assert found >= 9  # Of 12 states. A quarter of the lit lamps are wired.


def test_a_memory_is_recomputed_from_a_stored_test_set_alone(run_of, tmp_path):
    first = run_of("remembering")
    again = bench.evaluate(
        **keywords("remembering"),
        explainers={"again": f"{FILE}:Outputs"},
        preset="smoke",
        states=4,
        metrics=["fidelity"],
        options=SMALL,
        name="kinds",
        out=first.folder.parents[1],
        cache=tmp_path,
        jobs=1,
    )
    assert np.array_equal(again.maps("again"), first.maps("outputs"))


@pytest.mark.parametrize("agent", ["remembering", "driver"])
def test_a_state_and_a_video_are_drawn(cli, run_of, agent):
    trace = trace_of(run_of(agent))
    given = *flags(agent, cli.cache), "--explainers", "occlusion", "--out", cli.folder
    taken = trace.action_names[logits_in_play(agent, trace, 3).argmax()]
    assert f"(the agent takes {taken})" in cli("explain", *given, "--state", 3).out
    video = cli.folder / "video.gif"
    ran = cli("explain", *given, "--episode", "--start", 55, "--to", video)
    assert ran.status == 0, ran.err
    assert len(imageio.mimread(video)) == 3


def test_an_export_holds_each_states_memory(cli):
    cli("export", *flags("remembering", cli.cache), "--to", cli.folder / "states.npz")
    export = np.load(cli.folder / "states.npz")
    data = bench.load_states(
        **keywords("remembering"), preset="smoke", options=SMALL, cache=cli.cache
    )
    assert export["memory_1"][:, 0].tolist() == data.steps.tolist()  # The agent counts its steps.
    assert export["has_memory"].tolist() == (data.steps > 0).tolist()


def test_check_takes_the_agent_that_a_method_is_made_for(cli):
    example = f"{ROOT}/docs/examples/own_attention.py:OwnAttention"
    on_toy = cli("check", example)
    assert on_toy.status == 1 and "Check it with another agent" in on_toy.out
    assert cli("check", example, "--agent", f"{FILE}:remembering").status == 0
    continuous = "--env", f"{FILE}:steered", "--agent", f"{FILE}:driver"
    assert cli("check", "gradient", *continuous).status == 0


def test_check_names_the_line_of_a_metric_that_raises(cli):
    (cli.folder / "mine.py").write_text(
        "from bench.metrics import Metric\n"
        "class Mine(Metric):\n"
        "    columns = {'mine': 'higher'}\n"
        "    def measure(self, case):\n"
        "        return {'mine': 1 / 0}\n"
    )
    assert "at mine.py:5" in cli("check", f"{cli.folder}/mine.py:Mine").out
