"""A finished result is never lost, and files as users save them give the same tables."""

import contextlib
import errno
import gzip
import io
import itertools
import json
import multiprocessing
import os
import shutil
import subprocess
import time
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bench

AUC = "--metrics", "auc"
FRAGILE = """from explainers import Explainer
class Fragile(Explainer):
    def explain(self, state, action):
        assert self.seed != 4
        return state + self.seed
"""


def files(folder):
    return {path: path.read_bytes() for path in folder.glob("[!.]*/*.seed-*")}


def tables(cli):
    ran = cli("report", "smoke", "--out", cli.folder)
    assert ran.status == 0, ran.err
    stamp = b"\n<!-- "  # The page ends with a digest of the files that it was made from.
    shown = cli.reports().glob("[!.]*.*")  # The hidden list has a digest of that page.
    return {path.name: path.read_bytes().rsplit(stamp, 1)[0] for path in shown}


def test_a_failure_never_replaces_finished_seeds(cli, tmp_path):
    (tmp_path / "fragile.py").write_text(FRAGILE)
    spec = f"{tmp_path}/fragile.py:Fragile"
    cli.run(spec, *AUC, "--seeds", "1,2,3")
    before = {path: text for path, text in files(cli.results()).items() if "fragile" in path.name}
    for more in ([], ["--overwrite"]):
        assert "keeps its earlier results" in cli.run(spec, *AUC, "--seeds", 4, *more, status=1).err
        assert before.items() <= files(cli.results()).items()
    assert cli.table("auc", "seeds").loc["fragile", "insertion@1.0"] == 3


def test_overwrite_touches_only_the_games_named(cli):
    cli.run("gradient", *AUC, "--agent", "a=bundled,b=bundled")
    before = files(cli.results())
    refused = cli.run("ones", *AUC, "--agent", "a=bundled", "--states", 5, "--overwrite", status=2)
    assert "toy@b" in refused.err and files(cli.results()) == before
    cli.run("ones", *AUC, "--agent", "a=bundled", "--overwrite")
    assert [path.parent.name for path in cli.results().glob("*/gradient.*.csv")] == ["toy@b"]


def test_what_is_replaced_is_kept_aside_and_said_in_one_line(cli):
    subprocess.run(["git", "init", "--quiet", cli.folder], check=True)
    cli.run("rise", "--seeds", "1,2")
    before = {path.name: text for path, text in files(cli.results()).items() if "rise" in path.name}
    out = cli.run("rise", *AUC, "--seeds", 1, "--set", "rise.masks=30").out
    (line,) = (line for line in out.splitlines() if "replaced" in line)
    (aside,) = cli.results().glob(".replaced/*/")
    assert "rise" in line and str(aside) in line
    assert {path.name: text for path, text in files(aside).items()} == before
    assert cli.table("auc", "seeds").loc["rise", "insertion@1.0"] == 1
    untracked = subprocess.check_output(["git", "status", "-uall", "-s"], cwd=cli.folder, text=True)
    assert "rise" in untracked and ".replaced" not in untracked and ".lock" not in untracked


def at_once(cli, *flag_lists):
    """Start each run as a fork of a server that has made the slow imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["bench.run.running", "bench.report.page"])
    runs = []
    for flags in flag_lists:
        call = f"run_command({cli.arguments('sarfa', *flags)})"
        code = f"import sys; from bench.cli.commands import run_command; sys.exit({call})"
        runs.append(context.Process(target=exec, args=(code,)))
        runs[-1].start()
    for run in runs:
        run.join(timeout=300)
    return sorted(run.exitcode for run in runs)


def test_runs_at_once_give_what_they_would_in_turn(cli, new_bench):
    metrics = [("--metrics", name) for name in ("auc", "fidelity", "budgets")]
    assert at_once(cli, *metrics) == [0, 0, 0]
    in_turn = new_bench()
    for flags in metrics:
        in_turn.run("sarfa", *flags)
    assert cli.per_state() == in_turn.per_state()
    for name in ("auc", "fidelity", "audit"):
        pd.testing.assert_frame_equal(cli.table(name), in_turn.table(name))


def test_of_two_unlike_runs_at_once_one_is_refused(cli):
    assert at_once(cli, [*AUC, "--reference", "black"], [*AUC, "--reference", "blur"]) == [0, 2]


@pytest.fixture
def stored(cli):
    cli.run("rise,sarfa", "--seeds", "1,2", "--metrics", "fidelity,auc")
    return cli.results() / "toy"


def pack(folder):
    for path in folder.glob("*.csv"):
        path.with_suffix(".csv.gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()


def test_gzipped_tables_are_read_added_to_and_kept_aside_as_plain_ones_are(cli, stored):
    before = tables(cli)
    pack(stored)
    assert tables(cli) == before
    cli.run("rise,sarfa", "--seeds", 1, "--metrics", "budgets", "--set", "rise.masks=30")
    assert [path.name for path in stored.glob("sarfa.*.csv*")] == ["sarfa.seed-any.csv"]
    assert {"insertion@1.0", "agreement@25"} <= set(pd.read_csv(stored / "sarfa.seed-any.csv"))
    aside = {path.name for path in cli.results().glob(".replaced/*/toy/*.csv*")}
    assert aside == {"rise.seed-1.csv.gz", "rise.seed-2.csv.gz"}


@pytest.mark.parametrize("kept", [slice(0, 60), slice(60, None)])
def test_a_damaged_gzipped_table_is_named(cli, stored, kept):
    pack(stored)
    path = stored / "rise.seed-1.csv.gz"
    path.write_bytes(path.read_bytes()[kept])
    assert f"{path} is damaged" in cli("report", "smoke", "--out", cli.folder).err


def test_sorted_resaved_and_copied_files_change_no_number(cli, stored):
    before = tables(cli)
    path = stored / "rise.seed-1.csv"
    text = pd.read_csv(path).sort_values("mask_area").iloc[:, ::-1].to_csv(index=False)
    path.write_text(text.rstrip(), encoding="utf-8-sig", newline="\r\n")
    record = stored / "sarfa.seed-any.json"
    record.write_text(record.read_text(), encoding="utf-8-sig", newline="\r\n")
    shutil.copytree(stored, stored.with_name("toy copy"))
    shutil.copytree(stored.with_name("toy copy"), stored / ".ipynb_checkpoints")
    shutil.copy(stored / "rise.seed-1.json", stored / "rise.seed-1 (copy).json")
    (stored / "._rise.seed-1.json").write_bytes(b"\0\5\26\7")
    failed = json.loads((stored / "rise.seed-1.json").read_text())
    failed |= {"seed": None, "status": "failed", "measurements": {}}
    (stored / "rise.seed-any.json").write_text(json.dumps(failed))
    assert tables(cli) == before


def test_tabs_spaces_and_capitals_change_no_number(cli, stored):
    before = bench.load_results(cli.results()).per_state()
    text = (stored / "rise.seed-1.csv").read_text()
    header, _, numbers = text.partition("\n")
    for saved in (
        text.replace(",", "\t"),
        text.replace(",", "\t").replace(".", ",").replace("@0,", "@0.").replace("@1,", "@1."),
        text.replace(",", ", "),
        f"{header.upper()}\n{numbers}",
    ):
        (stored / "rise.seed-1.csv").write_text(saved)
        pd.testing.assert_frame_equal(bench.load_results(cli.results()).per_state(), before)


@pytest.mark.parametrize(
    "damage",
    [
        lambda table: table.assign(mask_area=table["mask_area"] + 1),
        lambda table: table.assign(action=table["action"].sort_values().to_numpy()),
        lambda table: table.drop(index=3),
        lambda table: pd.concat([table, table[:1]]),
    ],
    ids=["out of range", "one column sorted", "a line lost", "a line twice"],
)
def test_a_changed_table_is_refused_by_name_without_advice_that_loses_data(cli, stored, damage):
    path = stored / "rise.seed-1.csv"
    damage(pd.read_csv(path)).to_csv(path, index=False)
    ran = cli("report", "--out", cli.folder)
    assert (ran.status, path.name in ran.err, "--overwrite" in ran.err) == (2, True, False)


def test_a_test_set_without_episodes_is_refused(cli, stored):
    trace = json.loads((stored / "testset.json").read_text())
    (stored / "testset.json").write_text(json.dumps(trace | {"episodes": []}))
    assert "testset.json" in cli.run("ones", status=2).err


def test_clearing_a_cache_spares_the_users_own_downloads(cli, tmp_path):
    hub = "downloads/sb3/ppo/main"
    ours = [f"units/ab/{'ab' * 32}", "downloads/ppo_super_mario_bros_1_1", f"{hub}/ppo.zip"]
    ours.append(f"{hub}/.cache/huggingface/download/ppo.zip.metadata")
    theirs = ["downloads/thesis.pdf", "downloads/a/b/c/data.zip", "units/ab/notes.txt"]
    for name in ours + theirs:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    cli("cache", "--clear", "--cache", tmp_path)
    assert set(filter(lambda path: path.is_file(), tmp_path.rglob("*"))) == {
        tmp_path / name for name in theirs
    }


@pytest.mark.parametrize("flag", ["False", "no", 2, [True, False]])
def test_a_file_of_maps_with_an_unclear_flag_is_refused(cli, tmp_path, flag):
    np.savez(tmp_path / "m.npz", maps=np.zeros((12, 48, 48)), digest="x", outputs_mask=flag)
    assert "True or False" in cli.run(f"{tmp_path}/m.npz", status=2).err


def test_an_archive_that_declares_gigabytes_is_refused_from_its_header(cli, tmp_path):
    digest = bench.load_states("toy", preset="smoke", cache=cli.cache).digest
    np.savez(path := tmp_path / "m.npz", digest=digest)
    header = {"descr": "<f8", "fortran_order": False, "shape": (10**6, 480, 480)}
    np.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("maps.npy", content.getvalue())
    assert "(1000000, 480, 480)" in cli.run(path, status=2).err


def test_a_folder_that_is_named_is_read_and_not_the_local_one_of_its_name(cli, new_bench, tmp_path):
    cluster = new_bench()
    cluster.run("gradient", *AUC)
    cli.run("sarfa", *AUC)
    local = (cli.reports() / "auc.csv").read_bytes()
    with contextlib.chdir(cli.folder):
        assert cli("table", cluster.results(), "--to", tmp_path / "t.csv").status == 0
        assert "Gradient" in cli("report", cluster.results()).out
        assert "no results in ../nowhere/smoke" in cli("report", "../nowhere/smoke").err
    assert "gradient" in (tmp_path / "t.csv").read_text().lower()
    assert (cli.reports() / "auc.csv").read_bytes() == local


def test_a_full_disk_at_any_write_of_a_row_loses_nothing(cli, monkeypatch):
    cli.run("rise", "--seeds", "1,2", "--metrics", "fidelity,sparsity", "--states", 2)
    write = Path.write_bytes
    for room in (0, 3, 6):
        writes = itertools.count()

        def fills_up(path, content, room=room, writes=writes):
            if cli.results() in path.parents and next(writes) >= room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return write(path, content)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "write_bytes", fills_up)
            flags = "--states", 2, "--seeds", 1, "--set", "rise.masks=30"
            assert str(cli.results()) in cli.run("rise", *AUC, *flags, status=1).err
        table = bench.load_results(cli.results()).table().set_index(["explainer", "metric"])
        assert table.loc[("rise", "sparsity"), "seeds"] == 2


def test_an_agents_label_in_another_case_is_the_same_env(cli):
    cli.run("gradient", *AUC, "--agent", "Mine=bundled")
    cli.run("sarfa", *AUC, "--agent", "mine=bundled")
    assert [path.name for path in cli.results().glob("[!.]*")] == ["toy@Mine"]
    assert {"gradient", "sarfa"} < set(cli.table("auc").index)


def test_overwriting_beside_stray_copies_leaves_a_folder_that_opens(cli, stored):
    shutil.copy(stored / "rise.seed-1.json", stored / "rise.seed-1 2.json")
    shutil.copytree(stored, stored.with_name("toy copy"))
    cli.run("gradient", *AUC, "--overwrite")
    assert "rise" not in cli.table("auc").index
    assert list(cli.results().glob(".replaced/*/toy/rise.seed-1 2.json"))


def test_timing_a_row_again_says_that_only_its_timing_was_replaced(cli, tmp_path):
    cli.run("gradient", "--metrics", "auc,timing", "--states", 2)
    cli.cache = tmp_path
    assert "gradient's timing" in cli.run("gradient", "--metrics", "timing", "--states", 2).out


def test_a_file_system_without_locks_is_refused_before_any_work(cli, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", no_locks)
    cli.cache = tmp_path / "cache"
    assert "another file system" in cli.run("ones", status=2).err
    assert not cli.cache.exists()


def test_a_cache_that_is_slow_to_show_new_files_is_waited_for(cli, tmp_path, monkeypatch):
    """NFS remembers that a file was missing. Here it does so for the next two looks."""
    cli.cache = tmp_path
    looks_left, read = {}, Path.read_bytes

    def forgetful(path):
        if tmp_path / "units" in path.parents:
            if not path.exists():
                looks_left[path] = 2
            elif looks_left.get(path):
                looks_left[path] -= 1
                raise FileNotFoundError(path)
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", forgetful)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    cli.run("ones", *AUC, "--states", 2)
    assert cli.table("auc").notna().all(axis=None) and 0 in looks_left.values()


def test_pruning_spares_all_that_a_recent_run_rests_on(cli, tmp_path):
    cli.cache = tmp_path
    cli.run("sarfa,gradient", *AUC)
    for path in tmp_path.glob("units/*/*"):
        os.utime(path, (time.time() - 10 * 86400,) * 2)
    cli.run("sarfa", *AUC)
    assert " in 0 files" in cli("cache", "--cache", tmp_path, "--prune", 11).out
    assert "Pruned" in cli("cache", "--cache", tmp_path, "--prune", 9).out
    results = bench.load_results(cli.results(), cache=tmp_path)
    assert results.maps("sarfa").shape == (12, 48, 48)
    with pytest.raises(ValueError, match="does not have the maps"):
        results.maps("gradient")
    assert cli("cache", "--cache", tmp_path, "--prune", -1).status == 2
