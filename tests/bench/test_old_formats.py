"""What earlier releases wrote opens whole and takes new rows.

`tests/format1` is the output of commit c660b4b, `tests/format2` that of 999da0a, and
`tests/format3` that of 0f73fc5. None may be edited.
"""

import shutil

import numpy as np
import pandas as pd
import pytest

import bench
from bench.cli.launch import ROOT

STATES = {"format1": 12, "format2": 6, "format3": 6}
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
    ran = add(
        f"rise,gradient,new={old}/mine.py:Mine",
        "--name",
        "old",
        "--seeds",
        "2,3",
        "--metrics",
        metrics,
    )
    assert "replaced" not in ran.out
    pd.testing.assert_frame_equal(scores(cli).loc[before.index, list(before)], before, atol=1e-5)
    seeds = cli.table("auc", "seeds", "old")["insertion@1.0"]
    assert seeds[["rise", "mine", "new", "gradient"]].tolist() == [3, 2, 2, 1]


def test_a_plugins_row_is_joined_only_if_it_has_a_fingerprint(cli, old, add):
    before = scores(cli)
    ran = add(f"rise,{old}/mine.py:Mine", "--name", "old", "--metrics", "timing", "--seeds", 1)
    if old.name != "format3":
        assert "mine (its code" in ran.out and list(
            cli.results("old").glob(".replaced/*/toy/mine.*")
        )
        assert "insertion@1.0" not in scores(cli).loc["mine"].dropna(axis=1)
        before = before.drop("mine")
    pd.testing.assert_frame_equal(scores(cli).loc[before.index, list(before)], before, atol=1e-5)


def test_compare_finds_todays_scores_the_same(cli, old, add):
    rows = f"rise,{old}/mine.py:Mine"
    for path in cli.results("old").glob("toy/sarfa.*"):  # Its probes now scale with the frame.
        path.unlink()
    metrics = "fidelity,auc,timing,audit"
    if old.name != "format1":
        rows += f",{old}/theirs.npz"
        metrics = f"fidelity,auc,timing,sparsity,{old}/mine.py:Area"
    add(rows, "--seeds", "1,2", "--metrics", metrics)
    ran = cli("compare", cli.results("old"), cli.results(), "--strict")
    assert ran.status == 0, ran.out + ran.err


def test_a_row_whose_lengths_did_not_scale_with_the_frame_is_not_joined(cli, old, add):
    assert "sarfa (its code" in add("sarfa", "--name", "old", "--metrics", "sparsity").out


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
