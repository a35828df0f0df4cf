"""What commit c660b4b wrote opens whole. `tests/format1` is its output, and must not be edited."""

import shutil

import numpy as np
import pandas as pd
import pytest

import bench
from bench.launch import ROOT

OLD = ROOT / "tests/format1"


@pytest.fixture
def old(cli):
    shutil.copytree(OLD / "results", cli.folder / "results")
    return cli


@pytest.mark.parametrize("name", ["fidelity", "auc", "timing", "audit"])
def test_every_score_reads_as_that_release_reported_it(name):
    keys = ["env", "explainer", "metric"]
    then = pd.read_csv(OLD / f"{name}.csv").set_index(keys)[["mean", "std", "n", "seeds"]]
    now = bench.load_results(OLD / "results/old").table().set_index(keys).loc[then.index]
    pd.testing.assert_frame_equal(now[list(then)], then, rtol=1e-5)


def test_it_takes_new_rows_seeds_and_metrics_and_loses_nothing(old):
    before = bench.load_results(old.results("old")).per_state()
    metrics = f"auc,{ROOT}/docs/examples/least_first.py:LeastFirst"
    rows = f"rise,gradient,{OLD}/mine.py:Mine"
    ran = old.run(rows, "--name", "old", "--seeds", "2,3", "--metrics", metrics)
    assert "replaced" not in ran.out
    keys = ["explainer", "seed", "state"]
    after = bench.load_results(old.results("old")).per_state().set_index(keys)
    before = before.set_index(keys)
    pd.testing.assert_frame_equal(after.loc[before.index, list(before)], before, atol=1e-5)
    seeds = old.table("auc", "seeds", "old")["insertion@1.0"]
    assert seeds[["rise", "mine", "gradient"]].tolist() == [3, 3, 1]


def test_compare_finds_todays_scores_the_same(old):
    flags = "--seeds", "1,2", "--metrics", "fidelity,auc,timing,audit"
    old.run(f"sarfa,rise,{OLD}/mine.py:Mine", *flags)
    ran = old("compare", old.results("old"), old.results(), "--strict")
    assert ran.status == 0, ran.out


def test_a_users_own_game_and_agent_keep_their_test_set(old):
    flags = "--agent", f"{OLD}/mine.py:agent", "--name", "own", "--metrics", "auc"
    ran = old.run("gradient", *flags, env=f"{OLD}/mine.py:game")
    assert "replaced" not in ran.out
    assert old.table("auc", name="own").loc[["sarfa", "gradient"]].notna().all(axis=None)


def test_maps_of_its_export_are_accepted(cli, tmp_path):
    export = np.load(OLD / "export.npz")
    np.savez(tmp_path / "m.npz", maps=export["states"].max(1), digest=export["digest"])
    cli.run(tmp_path / "m.npz", "--metrics", "auc")
    assert cli.table("auc").loc["m"].tolist() == cli.table("auc").loc["contrast"].tolist()
