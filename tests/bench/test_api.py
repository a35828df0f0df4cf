import subprocess
import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

import agents
import bench
import explainers
from agents.play import from_trace, play
from bench.datasets.trace import decode, read_trace
from bench.metrics import Metric
from bench.store.provenance import hardware
from explainers import Explainer

SCRIPT = """
import sys, bench, explainers
SIGN = {sign}
class Mine(explainers.Explainer):
    def explain(self, state, action): return SIGN * state
if True:  # There is no guard for `__main__`, and workers must not run this again.
    found = bench.evaluate("toy", Mine, preset="smoke", metrics="auc", cache=sys.argv[1], jobs=1)
    print(found.maps("mine").sum())
"""


@pytest.fixture
def evaluate(cli):
    def call(explainers, **more):
        usual = {"preset": "smoke", "cache": cli.cache, "out": cli.folder, "jobs": 1}
        return bench.evaluate(more.pop("env", "toy"), explainers, **usual | more)

    return call


def test_the_results_hold_what_the_command_writes(cli, evaluate):
    found = evaluate(["sarfa", "rise"], seeds=[1, 2], options={"rise.masks": np.int64(50)})
    assert not list(cli.folder.iterdir())
    cli.run("sarfa,rise", "--seeds", "1,2", "--set", "rise.masks=50")

    written = pd.read_csv(cli.reports() / "auc.csv")
    table = found.table().query("metric in @written.metric").reset_index(drop=True)
    pd.testing.assert_frame_equal(table, written, rtol=1e-5)
    comparisons = pd.read_csv(cli.reports() / "comparisons.csv")
    pd.testing.assert_frame_equal(found.comparisons(), comparisons, rtol=1e-5)
    lines = found.per_state()
    assert list(lines)[:6] == ["env", "explainer", "seed", "state", "episode", "action"]
    assert lines.query("explainer == 'rise'").groupby("seed").size().to_dict() == {1: 12, 2: 12}
    with pytest.raises(ValueError, match="seed="):
        found.maps("rise")
    stored = bench.load_results(cli.results(), cache=cli.cache)
    np.testing.assert_array_equal(stored.maps("rise", seed=2), found.maps("rise", seed=2))


def test_a_stored_explainer_gives_the_maps_that_were_scored(cli, evaluate, toy, tmp_path):
    _, data = toy
    found = evaluate("visionmask", metrics="auc", name="kept")
    for results in (found, bench.load_results(cli.results("kept"), cache=cli.cache)):
        again = results.explainer("visionmask").explain(data.states[3], int(data.actions[3]))
        np.testing.assert_allclose(again, results.maps("visionmask")[3], atol=1e-6)
    with pytest.raises(ValueError, match="does not have the maps"):
        bench.load_results(cli.results("kept"), cache=tmp_path).maps("visionmask")


def test_classes_labels_and_their_order(evaluate):
    class Dim(Explainer):
        @dataclass(frozen=True)
        class Options:
            sign: int = -1

        def explain(self, state, action):
            return self.options.sign * state

    found = evaluate({"zeta": Dim, "alpha": "sarfa", "mid": Dim}, metrics="auc")
    assert found.problems == []
    assert found.table()["explainer"].unique()[:3].tolist() == ["zeta", "alpha", "mid"]
    assert isinstance(explainers.create(Dim, None, torch.zeros(1)), Dim)


def test_a_class_in_a_script_runs_in_workers_and_an_edit_recomputes_it(cli, tmp_path):
    def total(sign):
        (tmp_path / "script.py").write_text(SCRIPT.format(sign=sign))
        command = [sys.executable, tmp_path / "script.py", cli.cache]
        return float(subprocess.run(command, capture_output=True, check=True).stdout.split()[-1])

    assert total(1) == -total(-1) > 0


def test_an_agent_as_a_module_is_known_by_its_weights(evaluate):
    module = agents.load_agent("toy")
    usual = evaluate("sarfa", metrics="auc").table()
    pd.testing.assert_frame_equal(evaluate("sarfa", metrics="auc", agent=module).table(), usual)
    for weights in module.parameters():
        weights.mul_(0.5)
    assert not evaluate("sarfa", metrics="auc", agent=module).table()["mean"].equals(usual["mean"])


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"states": 0}, "states"),
        ({"metrics": "ack"}, "auc"),
        ({"options": {"x": 1}}, "NAME.OPTION"),
    ],
)
def test_bad_input_raises(evaluate, bad, words):
    with pytest.raises(ValueError, match=words):
        evaluate("sarfa", **bad)


def test_states_of_each_split_with_their_frames_and_reference(shared_cache):
    def load(split, **more):
        return bench.load_states(
            "seaquest", split=split, preset="smoke", cache=shared_cache, **more
        )

    test, valid, train = load("test", reference="blur"), load("valid"), load("train")
    assert (len(train.states), len(valid.states)) == (200, 12)
    assert (valid.frames.shape, valid.frames.dtype) == ((12, 210, 160, 3), np.uint8)
    assert len({each.digest for each in (test, valid, train)}) == 3
    assert torch.equal(test.reference(test.states[5]), test.references[5])
    assert not torch.equal(test.references[0], test.references[5])


def test_a_sweep_has_a_row_for_each_combination_on_validation_states(cli, tmp_path):
    sweeps = "--sweep", "rise.cells=3,6", "--sweep", "rise.keep=0.25,0.5"
    cli.run("rise", *sweeps, "--set", "rise.masks=40")
    rows = [f"rise[cells={cells}][keep={keep}]" for cells in (3, 6) for keep in (0.25, 0.5)]
    reports = cli.reports("smoke-valid")
    assert pd.read_csv(reports / "auc.csv")["explainer"].unique()[:4].tolist() == rows
    assert set(cli.table("timing", name="smoke-valid")["queries_per_state"][rows]) == {40}
    assert all("validation" in path.read_text() for path in reports.glob("*.tex"))

    flags = "--env", "toy", "--preset", "smoke", "--cache", cli.cache, "--split", "valid"
    cli("export", *flags, "--jobs", 1, "--to", tmp_path / "valid.npz")
    scored = pd.read_csv(cli.results("smoke-valid") / "toy/ones.seed-any.csv")
    valid = bench.load_states("toy", split="valid", preset="smoke", cache=cli.cache)
    assert np.load(tmp_path / "valid.npz")["digest"] == valid.digest
    assert scored["action"].tolist() == valid.actions.tolist()
    assert "another split" in cli.run("ones", "--name", "smoke-valid", status=2).err
    cli.run("rise", "--sweep", "rise.masks=10,20", "--split", "test", "--metrics", "auc")
    assert "test states" in (cli.reports() / "auc.tex").read_text()


def test_several_agents_are_envs_of_their_own_and_are_pooled(cli, plugins):
    ran = cli.run("sarfa,gradient", "--agent", f"bundled,soft={plugins}/simple.py:soft_agent")
    lines = pd.read_csv(cli.reports() / "auc.csv").query("metric == 'insertion@0.25'")
    means = lines.pivot(index="explainer", columns="env", values="mean")
    assert list(means) == ["toy@bundled", "toy@soft"]
    assert means.loc["sarfa", "toy@soft"] < means.loc["sarfa", "toy@bundled"]
    summary = pd.read_csv(cli.reports() / "summary.csv")
    assert ",".join(summary) == (
        "explainer,metric,mean,ci_low,ci_high,mean_rank,best_rank,worst_rank,envs,mean_kendall_tau"
    )
    pooled = summary.query("metric == 'insertion@0.25'").set_index("explainer")
    np.testing.assert_allclose(pooled["mean"][means.index], means.mean(axis=1), atol=1e-5)
    ranks = means.loc[["sarfa", "gradient"]].rank(ascending=False, method="min")
    assert pooled["mean_rank"][ranks.index].tolist() == ranks.mean(axis=1).tolist()
    assert "Mean over 2 agents" in ran.out


def test_a_stable_baselines_model_is_an_agent(evaluate):
    from stable_baselines3 import PPO

    small = {"features_extractor_kwargs": {"features_dim": 8}}
    model = PPO("CnnPolicy", agents.find_game("toy").make(), seed=0, policy_kwargs=small)
    table = evaluate("ones", agent=model, metrics="fidelity", states=2).table()
    assert table.query("explainer == 'ones' and metric == 'accuracy'")["mean"].item() == 1


def test_every_repeat_of_a_flag_counts(cli, tmp_path):
    flags = "--explainers", "gradient", "--metrics", "auc", "--metrics", "fidelity", "--states", 2
    cli.run("rise", *flags, "--sweep", "rise.masks=10", "--sweep", "RISE.masks=20", "--name", "n")
    rows = {"gradient", "rise[masks=10]", "rise[masks=20]"}
    assert rows < set(cli.table("auc", name="n").index) & set(cli.table("fidelity", name="n").index)
    chosen = "--rows", "gradient", "--rows", "ones", "--to", tmp_path / "t.md"
    cli("table", "n", "--out", cli.folder, *chosen)
    assert all(title in (tmp_path / "t.md").read_text() for title in ("Gradient", "Ones"))


@pytest.mark.parametrize(
    "values",
    [["/a/w.pt", "/b/w.pt"], [np.linspace(0.1, 1, 7), np.logspace(-1, 0, 7)], ["A", "a"]],
    ids=["paths", "arrays", "case"],
)
def test_swept_values_that_read_alike_or_long_get_short_distinct_labels(evaluate, values):
    class Mine(Explainer):
        @dataclass(frozen=True)
        class Options:
            value: str | list[float] = ""

        def explain(self, state, action):
            return state

    found = evaluate(Mine, sweep={"mine.value": values}, metrics="fidelity", states=1)
    labels = {label.lower() for label in found.table()["explainer"] if label.startswith("mine")}
    assert len(labels) == 2 and max(map(len, labels)) < 30


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
def test_a_torchscript_function_among_a_classs_globals_is_named_as_the_cause(evaluate):
    scripted = torch.jit.CompilationUnit("def double(x): return 2 * x\n").double

    class Mine(Explainer):
        def explain(self, state, action):
            return scripted(state)

    with pytest.raises(ValueError, match=r"cannot be sent to a worker.*file.py:name"):
        evaluate(Mine)


def test_a_row_without_scored_maps_says_so(evaluate):
    with pytest.raises(ValueError, match="measured only on timing"):
        evaluate("ones", metrics="timing").maps("ones")


def test_states_and_cases_say_where_in_the_game_they_are(cli, evaluate):
    class Place(Metric):
        columns = {"at_episode": "none", "at_step": "none"}  # noqa: RUF012

        def measure(self, case):
            return {"at_episode": case.episode, "at_step": case.step}

    data = bench.load_states("toy", preset="smoke", cache=cli.cache, jobs=1)
    found = evaluate("ones", metrics=Place, name="smoke")
    lines = found.per_state().query("explainer == 'ones'")
    assert lines["at_episode"].tolist() == data.episodes.tolist()
    assert lines["at_step"].tolist() == data.steps.tolist()

    episodes = read_trace(cli.results() / "toy/testset.json").episodes_of("test")
    for state, number, step, reward in zip(
        data.states, data.episodes, data.steps, data.rewards, strict=True
    ):
        episode = episodes[number]
        played = list(
            play(agents.find_game("toy"), from_trace(decode(episode.actions)), episode.seed)
        )
        assert torch.equal(state, torch.tensor(played[step].state) / 255)
        assert reward == played[step].reward


def test_apple_chips_are_told_apart(monkeypatch):
    def described(chip):
        monkeypatch.setattr("subprocess.run", lambda *_, **__: SimpleNamespace(stdout=f"{chip}\n"))
        return hardware("cpu")

    monkeypatch.setattr("platform.system", lambda: "Darwin")
    assert described("Apple M1").startswith("Apple M1, ")
    assert described("Apple M4 Max").startswith("Apple M4 Max, ")
