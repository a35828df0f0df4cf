"""What earlier releases wrote opens whole and takes new rows.

`tests/format1` is the output of commit c660b4b, and `tests/format2` that of 999da0a. Neither may
be edited.
"""

import shutil

import numpy as np
import pandas as pd
import pytest

import bench
from bench.cli.launch import ROOT

STATES = {"format1": 12, "format2": 6}
KEYS = ["explainer", "seed", "state"]


@pytest.fixture(params=list(STATES))
def old(request):
    return ROOT / "tests" / request.param


@pytest.fixture
def add(cli, old):
    """Run a command on a copy of the old results."""
    shutil.copytree(old / "results", cli.folder / "results")
    return lambda *words, **more: cli.run(*words, "--states", STATES[old.name], **more)


def scores(cli):
    return bench.load_results(cli.results("old")).per_state().set_index(KEYS)


def test_every_score_reads_as_that_release_reported_it(old):
    keys = ["env", "explainer", "metric"]
    now = bench.load_results(old / "results/old").table().set_index(keys)
    then = pd.concat(map(pd.read_csv, old.glob("*.csv"))).set_index(keys)
    then = then[["mean", "std", "n", "seeds"]]
    assert len(then) > 150
    pd.testing.assert_frame_equal(now.loc[then.index, list(then)], then, rtol=1e-5)


def test_it_takes_new_rows_seeds_and_metrics_and_loses_nothing(cli, old, add):
    before = scores(cli)
    metrics = f"auc,{ROOT}/docs/examples/least_first.py:LeastFirst"
    rows = f"rise,gradient,{old}/mine.py:Mine"
    ran = add(rows, "--name", "old", "--seeds", "2,3", "--metrics", metrics)
    assert "replaced" not in ran.out
    pd.testing.assert_frame_equal(scores(cli).loc[before.index, list(before)], before, atol=1e-5)
    seeds = cli.table("auc", "seeds", "old")["insertion@1.0"]
    assert seeds[["rise", "mine", "gradient"]].tolist() == [3, 3, 1]


@pytest.mark.parametrize(
    "flags", [["--metrics", "timing", "--seeds", 1], ["--metrics", "auc", "--seeds", 7]]
)
def test_work_that_shares_no_score_with_an_unchanged_row_joins_it(cli, old, add, flags):
    before = scores(cli)
    add(f"rise,{old}/mine.py:Mine", "--name", "old", *flags)
    pd.testing.assert_frame_equal(scores(cli).loc[before.index, list(before)], before, atol=1e-5)


def test_an_edited_plugin_does_not_join_its_old_row(cli, old, add, tmp_path):
    edited = (old / "mine.py").read_text().replace("return ", "return -", 1)
    (tmp_path / "mine.py").write_text(edited)
    ran = add(f"{tmp_path}/mine.py:Mine", "--name", "old", "--metrics", "timing")
    assert "mine (its code, options or inputs changed)" in ran.out


def test_compare_finds_todays_scores_the_same(cli, old, add):
    rows = f"sarfa,rise,{old}/mine.py:Mine"
    metrics = "fidelity,auc,timing,audit"
    if old.name == "format2":
        rows += f",{old}/theirs.npz"
        metrics = f"fidelity,auc,timing,sparsity,{old}/mine.py:Area"
    add(rows, "--seeds", "1,2", "--metrics", metrics)
    ran = cli("compare", cli.results("old"), cli.results(), "--strict")
    assert ran.status == 0, ran.out + ran.err


def test_a_users_own_game_and_agent_keep_their_test_set(cli, old, add):
    flags = "--agent", f"{old}/mine.py:agent", "--name", "own", "--metrics", "auc"
    ran = add("gradient", *flags, env=f"{old}/mine.py:game")
    assert "replaced" not in ran.out
    assert cli.table("auc", name="own").loc[["sarfa", "gradient"]].notna().all(axis=None)


def test_maps_of_its_export_are_accepted(cli, old, add, tmp_path):
    export = np.load(old / "export.npz")
    np.savez(tmp_path / "m.npz", maps=export["states"].max(1), digest=export["digest"])
    add(tmp_path / "m.npz", "--metrics", "auc")
    assert cli.table("auc").loc["m"].tolist() == cli.table("auc").loc["contrast"].tolist()
