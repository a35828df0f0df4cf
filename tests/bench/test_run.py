import io
import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch

import bench
from bench.report.methods import methods_paragraph
from bench.statistics.scores import read_results
from explainers import registry
from explainers.methods.sarfa import Sarfa

FIVE = ["visionmask", "lime", "rise", "greydanus", "sarfa"]
CONTROLS = ["random", "ones", "foreground", "contrast"]
NOTHING = "Computed nothing"


def test_on_the_toy_game_all_five_methods_beat_random(cli):
    cli.run("paper")
    auc = cli.table("auc")
    assert sorted(auc.index) == sorted(FIVE + CONTROLS)
    for name in FIVE:
        assert auc.loc[name, "insertion@0.25"] > auc.loc["random", "insertion@0.25"] + 0.3
        assert auc.loc[name, "deletion@0.25"] < auc.loc["random", "deletion@0.25"] - 0.3
    queries = cli.table("timing")["queries_per_state"]
    assert queries[[*FIVE, "random"]].tolist() == [0, 200, 300, 257, 257, 0]
    assert set(cli.table("timing", "status")["total_seconds"]) == {"extrapolated"}


def test_metrics_order_truth_above_random_above_inverted_truth(cli, plugins):
    cli.run(f"{plugins}/simple.py:Oracle,{plugins}/simple.py:Inverted", "--states", 30)
    scores = cli.table("auc").join(cli.table("audit")).loc[["oracle", "random", "inverted"]]
    for metric, sign in {
        "insertion@1.0": 1,
        "deletion@1.0": -1,
        "agreement@25": 1,
        "distance@25": -1,
    }.items():
        assert (sign * scores[metric].diff()[1:] < 0).all(), scores[metric]


def test_a_second_run_computes_nothing_and_changes_nothing(cli):
    def files():
        return {path: path.read_bytes() for path in cli.folder.rglob("*") if path.is_file()}

    cli.run("sarfa,visionmask")
    first = files()
    assert NOTHING in cli.run("sarfa,visionmask").out
    assert files() == first
    shutil.rmtree(cli.reports())
    assert cli("report", "--out", cli.folder).status == 0
    assert files() == first


def test_seeds_and_labels(cli):
    cli.run("rise,small=rise,sarfa", "--seeds", "1, 2", "--set", "small.masks=20")
    assert cli.table("timing")["queries_per_state"][["rise", "small"]].tolist() == [300, 20]
    assert cli.table("fidelity", "seeds")["accuracy"][["rise", "sarfa"]].tolist() == [2, 1]
    seeds = [pd.read_csv(cli.results() / f"toy/small.seed-{seed}.csv") for seed in (1, 2)]
    areas = [seed["mask_area"].mean() for seed in seeds]
    assert cli.table("fidelity", "std").loc["small", "mask_area"] == pytest.approx(
        abs(areas[0] - areas[1]) / 2**0.5, rel=1e-4
    )
    per_state = (seeds[0]["insertion@0.5"] + seeds[1]["insertion@0.5"]) / 2
    for column, expected in (("mean", per_state.mean()), ("std", per_state.std())):
        assert cli.table("auc", column).loc["small", "insertion@0.5"] == pytest.approx(
            expected, 1e-4
        )


def test_an_explainer_with_fewer_seeds_than_the_others_is_named(cli):
    def reports():
        paragraph = methods_paragraph(read_results(cli.results()))
        return paragraph, (cli.reports() / "auc.tex").read_text()

    cli.run("sarfa", "--seeds", "1,2")
    assert not any("has only seed" in text for text in reports())
    cli.run("rise", "--seeds", "2")
    for text in reports():
        assert re.findall(r"On \w+, \w+ has only [^.]+", text) == ["On Toy, RISE has only seed 2"]


def test_a_later_run_adds_explainers_and_metrics(cli):
    cli.run("sarfa", "--metrics", "auc,timing")
    assert not (cli.reports() / "fidelity.csv").exists()
    cli.run("sarfa,gradient", "--metrics", "fidelity")
    assert cli.table("auc", "status")["insertion@1.0"][["sarfa", "gradient"]].tolist() == [
        "ok",
        "skipped",
    ]
    assert cli.table("timing").loc["sarfa", "queries_per_state"] == 257


def test_timing_again_keeps_the_scores_of_another_machine(cli):
    cli.run("gradient", "--metrics", "fidelity,auc")
    path = cli.results() / "toy/gradient.seed-any.json"
    record = json.loads(path.read_text())
    for measured in record["measurements"].values():
        measured["provenance"][0]["hardware"] = "another CPU"
    path.write_text(json.dumps(record))
    table = path.with_suffix(".csv")
    pd.read_csv(table).assign(mask_area=0.125).to_csv(table, index=False)

    cli.run("gradient", "--metrics", "timing")

    assert cli.table("fidelity").loc["gradient", "mask_area"] == 0.125
    assert cli.table("timing").loc["gradient", "queries_per_state"] == 1
    record = json.loads(path.read_text())
    assert record["provenance"]["hardware"] == "another CPU" != record["timing"]["hardware"]


def test_a_record_names_the_commands_that_it_takes_to_reproduce_it(cli):
    def metrics_named_after(metrics):
        cli.run("gradient", "--metrics", metrics)
        record = json.loads((cli.results() / "toy/gradient.seed-any.json").read_text())
        return re.findall(r"--metrics (\S+)", record["provenance"]["command"])

    assert metrics_named_after("auc") == ["auc"]
    assert metrics_named_after("fidelity") == ["auc", "fidelity"]
    assert metrics_named_after("fidelity") == ["auc", "fidelity"]
    assert metrics_named_after("auc,fidelity") == ["auc,fidelity"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--states", 10], "state count"),
        (["--reference", "blur"], "reference"),
        (["--set", "collect.max_steps=30"], "test set"),
    ],
)
def test_unlike_results_are_refused_until_overwritten(cli, flags, cause):
    cli.run("gradient")
    before = cli.per_state()
    error = cli.run("sarfa", *flags, status=2).err
    assert all(word in error for word in (cause, "--name", "--overwrite"))
    assert cli.per_state() == before
    cli.run("sarfa", *flags, "--overwrite")
    assert sorted(cli.table("auc").index) == sorted(["sarfa", *CONTROLS])


def test_records_hold_no_absolute_path(cli, plugins):
    cli.run(f"{plugins}/simple.py:Bright")
    record = json.loads((cli.results() / "toy/bright.seed-42.json").read_text())
    assert "--explainers simple.py:Bright" in record["provenance"]["command"]
    assert not any(str(path) in json.dumps(record) for path in (plugins, cli.folder, cli.cache))


def test_nor_do_they_hold_folders_with_odd_names(cli, tmp_path):
    folder = tmp_path / "a'b, c" / "private notes=1"
    folder.mkdir(parents=True)
    (folder / "w.txt").touch()
    (folder / "mine.py").write_text(
        "import dataclasses, explainers\n"
        "class Mine(explainers.Explainer):\n"
        "    Options = dataclasses.make_dataclass('Options', [('file', str, '')], frozen=True)\n"
        "    def explain(self, state, action): return open(self.options.file + '.gone')\n"
    )
    rows, options = [f"{folder}/mine.py:Mine"], {"mine.file": folder / "w.txt"}
    keywords = {"name": "smoke", "out": cli.folder, "cache": cli.cache, "jobs": 1, "states": 1}
    bench.evaluate("toy", rows, preset="smoke", metrics="fidelity", options=options, **keywords)
    record = (cli.results() / "toy/mine.seed-any.json").read_text()
    assert json.loads(record)["identity"]["explainer"]["options"] == {"file": "w.txt"}
    assert "w.txt.gone" in record and "private" not in record and "b, c" not in record


def test_evaluate_prints_plain_text_and_restores_what_it_set(cli, tmp_path, monkeypatch):
    stream = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr("sys.stdout", stream)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    torch.manual_seed(7)
    before = torch.get_rng_state()
    keywords = {"preset": "smoke", "metrics": "auc", "states": 1, "jobs": 1, "cache": tmp_path}
    bench.evaluate("toy", {"a−b": "gradient"}, **keywords)
    stream.flush()
    text = stream.buffer.getvalue().decode("cp1252")
    assert "a-b" in text and "?" not in text and stream.errors == "strict"
    assert torch.backends.cudnn.allow_tf32 and not torch.backends.cudnn.deterministic
    assert torch.equal(torch.get_rng_state(), before)


def test_export_gives_the_states_that_run_scores(cli, tmp_path):
    flags = "--env", "toy", "--preset", "smoke", "--cache", cli.cache, "--jobs", 1
    assert cli("export", *flags, "--to", tmp_path / "toy.npz").status == 0
    export, loaded = (
        np.load(tmp_path / "toy.npz"),
        bench.load_states("toy", preset="smoke", cache=cli.cache),
    )
    assert export["states"].dtype == export["references"].dtype == np.uint8
    assert torch.equal(loaded.states, torch.tensor(export["states"]) / 255)
    assert loaded.digest == export["digest"]

    maps = export["states"].max(1)
    np.savez(tmp_path / "Mine.npz", maps=maps, digest=export["digest"])
    cli.run(f"{tmp_path}/Mine.npz", "--metrics", "fidelity,auc,timing,audit")

    pd.testing.assert_series_equal(
        *(row for _, row in cli.table("auc").loc[["Mine", "contrast"]].iterrows()),
        check_names=False,
    )
    statuses = cli.table("audit", "status").join(cli.table("timing", "status")).loc["Mine"]
    assert statuses[["sparsity", "steering", "seconds_per_state"]].tolist() == [
        "ok",
        "skipped",
        "skipped",
    ]
    assert (
        "other states"
        in cli.run(f"{tmp_path}/Mine.npz", "--states", 9, "--name", "n", status=2).err
    )
    np.savez(tmp_path / "Mine.npz", maps=maps[:, :9], digest=export["digest"])
    assert "(12, 48, 48)" in cli.run(f"{tmp_path}/Mine.npz", status=2).err


def test_a_dry_run_keeps_the_jobs_that_it_times_and_stores_no_result(cli, tmp_path):
    def left(*names):
        lines = cli.run("sarfa,visionmask", "--dry-run", "--states", 40).out.splitlines()
        assert any("Estimated time left" in line for line in lines)
        rows = {
            line.split()[1]: line.split()[2:5] for line in lines if line.strip().startswith("toy")
        }
        return [list(map(float, rows[name])) for name in names]

    cli.cache = tmp_path / "cache"
    sarfa, visionmask = left("sarfa", "visionmask")
    # Four shards are explained and scored by 6 metrics, and there are the pictures and the timing.
    assert sarfa[0] + sarfa[1] == 4 * (1 + 6) + 2 and sarfa[1] >= 3 * (1 + 6) + 2
    assert visionmask[0] == 0 and visionmask[2] > 0  # Its fit is only forecast.
    assert not list(cli.folder.iterdir())
    cli.run("sarfa", "--states", 40)
    assert left("sarfa") == [[30, 0, 0]]


def test_a_dry_run_asks_a_slow_explainer_about_one_state(cli, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr("bench.run.estimate.QUICK_SECONDS", 0)
    monkeypatch.setattr(Sarfa, "explain", lambda self, state, action: calls.append(1) or state)
    cli.cache = tmp_path
    out = cli.run("sarfa", "--dry-run", "--states", 100, "--set", "timing.states=100").out
    assert len(calls) == 1 and "could not be tried" not in out


def test_reduced_precision_is_recorded_and_touches_only_the_explainers(cli):
    cli.run("rise", "--name", "full")
    cli.run("rise", "--precision", "bfloat16")
    full, reduced = cli.per_state("full"), cli.per_state()
    assert [name for name in full if full[name] != reduced[name]] == ["rise.seed-42.csv"]
    assert "RISE queried the policy in bfloat16" in (cli.reports() / "timing.tex").read_text()


def test_cache_shows_and_clears_only_its_own_files(cli, tmp_path):
    cli.cache = tmp_path
    cli.run("ones")
    (tmp_path / "notes.txt").write_text("mine")
    assert f"{len(list(tmp_path.glob('units/*/*')))} files" in cli("cache", "--cache", tmp_path).out
    cli("cache", "--cache", tmp_path, "--clear")
    assert [*tmp_path.iterdir()] == [tmp_path / "notes.txt"]


def test_each_prediction_is_printed_as_it_arrives_with_the_cheap_rows_first(cli, plugins, tmp_path):
    cli.cache = tmp_path
    flags = "--metrics", "prediction,sparsity", "--states", 10
    out = cli.run(f"rise,gradient,{plugins}/simple.py:Oracle", *flags).out
    said = dict(re.findall(r"toy: (\S+) has a prediction of (\S+)\.\n", out))
    assert list(said) == ["oracle", "gradient", "random", "ones", "foreground", "contrast", "rise"]
    for label, mean in cli.table("prediction")["prediction"].items():
        assert float(said[label]) == pytest.approx(mean, abs=6e-4)


def test_every_built_in_has_a_place_in_that_order():
    assert sorted(registry.BY_COST) == sorted(entry.name for entry in registry.built_in())
