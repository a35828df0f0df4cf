import numpy as np
import pandas as pd
import pytest

import bench
from bench.cli.launch import ROOT

LEAST_FIRST = f"{ROOT}/docs/examples/least_first.py:LeastFirst"
LIPSCHITZ = f"{ROOT}/docs/examples/lipschitz.py:Lipschitz"
SOURCE = """import os, numpy as np
from bench.metrics import Metric
class Area(Metric):
    columns = {{"area": "lower"}}
    def measure(self, case):
        return {}
"""


@pytest.fixture
def area(tmp_path):
    def write(result='{"area": case.mask.mean()}'):
        (tmp_path / "area.py").write_text(SOURCE.format(result))
        return f"{tmp_path}/area.py:Area"

    return write


def test_least_first_equals_a_plain_loop_and_scores_cached_maps(cli, plugins, toy):
    rows = f"{plugins}/simple.py:Oracle,sarfa"
    cli.run(rows, "--metrics", "auc")
    out = cli.run(rows, "--metrics", f"auc,{LEAST_FIRST}").out
    assert "explain" not in out.partition("Units computed")[2]

    policy, data = toy
    state, action = data.states[0], data.actions[0]
    saliency = bench.load_results(cli.results(), cache=cli.cache).maps("sarfa")[0]
    live = state.any(0).numpy()
    cuts = np.quantile(saliency[live], np.arange(1, 10) / 10)
    kept = [state * state.new_tensor(saliency >= cut) for cut in cuts]
    expected = np.mean([policy(each[None]).softmax(1)[0, action] for each in kept])
    found = pd.read_csv(cli.results() / "toy/sarfa.seed-any.csv")["least_first"][0]
    assert found == pytest.approx(expected, abs=1e-3)
    assert cli.table("custom", "ci_low").loc["oracle", "least_first"] > 0.9
    assert r"least\_first" in (cli.reports() / "custom.tex").read_text()
    assert "least_first" in set(pd.read_csv(cli.reports() / "comparisons.csv")["metric"])


def test_a_metric_calls_the_explainer_takes_options_and_leaves_a_file_blank(cli, toy, tmp_path):
    data = bench.load_states("toy", preset="smoke", cache=cli.cache)
    np.savez(tmp_path / "file.npz", maps=data.states, digest=data.digest)
    cli.run(f"{tmp_path}/file.npz", "--metrics", LIPSCHITZ, "--set", "lipschitz.samples=1")
    scores = cli.table("custom")["lipschitz"]
    assert scores["ones"] == 0 < scores["contrast"] < scores["foreground"]
    assert np.isnan(scores["file"])


def test_an_edited_metric_recomputes_its_own_columns_and_compare_sees_it(cli, area):
    cli.run("sarfa", "--metrics", f"auc,{area()}", "--name", "before")
    cli.run("sarfa,gradient", "--metrics", f"auc,{area()}")
    edited = area('{"area": case.mask.mean() + 1}')
    cli.run("sarfa", "--metrics", edited)
    scores = cli.table("custom")["area"]
    assert scores["ones"] == 2
    assert np.isnan(scores["gradient"])  # Its score is of the old definition.
    assert cli.table("auc").notna().all(axis=None)
    ran = cli("compare", cli.results("before"), cli.results())
    assert (ran.status, "the metric area" in ran.err) == (2, True)


@pytest.mark.parametrize(
    ("result", "reason"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ('{"area": 1 if case.spec.is_control else os._exit(3)}', "ended its process"),
        ('{"other": 1}', "the keys ['area']"),
        ('{"area": np.inf}', "finite"),
        ('{"area": case.mask}', "one finite number"),
    ],
)
def test_a_metric_that_fails_loses_only_its_own_columns(cli, area, result, reason):
    ran = cli.run("sarfa", "--metrics", f"auc,{area(result)}", "--states", 2, status=1)
    assert reason in ran.out and "The metric area failed" in ran.err
    assert set(cli.table("auc", "status").stack()) == {"ok"}


@pytest.mark.parametrize(
    ("result", "failing"),
    [
        ('{"area": case.mask.mean()}', []),
        ('{"area": np.random.default_rng().random()}', ["repeatable"]),
        ('{"area": 1 / float(np.ptp(case.saliency))}', ["constant_map"]),
        ('{"area": np.nan}', ["valid_scores"]),
        ('{"area": next(case.policy.parameters()).add_(1).max()}', ["policy_untouched"]),
    ],
)
def test_check_knows_metrics(cli, area, result, failing):
    ran = cli("check", area(result))
    found = [line.split()[1].rstrip(":") for line in ran.out.splitlines() if "FAIL" in line]
    assert (ran.status, found) == (len(failing), failing)


def test_an_installed_metric_is_listed_and_runs_by_name(cli, area, tmp_path, monkeypatch):
    area()
    (info := tmp_path / "extra-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1")
    (info / "entry_points.txt").write_text("[rl_saliency_bench.metrics]\nmy-area = area:Area")
    monkeypatch.syspath_prepend(tmp_path)
    assert "my-area" in cli("list").out
    cli.run("ones", "--metrics", "my-area")
    assert cli.table("custom").loc["ones", "area"] == 1


def test_a_column_that_is_taken_is_refused(cli, tmp_path):
    (tmp_path / "clash.py").write_text(SOURCE.format("{}").replace('"area"', '"accuracy"'))
    assert "Rename" in cli.run("ones", "--metrics", f"{tmp_path}/clash.py:Area", status=2).err
