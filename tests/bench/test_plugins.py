import contextlib
import gc
import sys

import pytest
from torch.nn.modules.module import register_module_forward_hook

import explainers
from bench.cli.launch import ROOT
from explainers import contract, registry

SOURCE = """from explainers import Explainer
from helpers.signs import SIGN
class Mine(Explainer):
    def explain(self, state, action): return SIGN * state
"""


@pytest.mark.parametrize(
    ("plugin", "reason"),
    [
        ("Raises", "no such thing"),
        ("Exits", "SystemExit"),
        ("GivesNan", "NaN or infinite values. Look for a division by a range of zero. (state 0)"),
        ("WrongShape", "shape"),
    ],
)
def test_a_failing_plugin_does_not_lose_the_run(cli, plugins, plugin, reason):
    spec = f"{plugins}/broken.py:{plugin}"
    ran = cli.run(f"bad={spec},twin={spec},sarfa", status=1)
    statuses = cli.table("auc", "status")["insertion@1.0"]
    assert statuses[["bad", "twin", "sarfa"]].tolist() == ["failed", "failed", "ok"]
    assert reason in ran.out
    assert reason in (cli.reports() / "fidelity.tex").read_text()
    assert "Traceback" in (cli.results() / "toy/bad.log").read_text()


@pytest.mark.parametrize("source", ["import not_installed", "def broken(:", "class Mine: pass"])
def test_nor_does_one_that_fails_to_import(cli, tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    cli.run(f"{tmp_path}/mine.py:Mine,sarfa", status=1)
    assert cli.table("auc", "status")["insertion@1.0"][["mine", "sarfa"]].tolist() == [
        "failed",
        "ok",
    ]


def test_a_plugin_cannot_corrupt_the_others(cli, new_bench, plugins, tmp_path):
    clean, cli.cache = new_bench(), tmp_path
    clean.run("gradient,rise")
    cli.run(f"{plugins}/broken.py:Vandal,gradient,rise", "--reference", "background")
    assert clean.per_state().items() <= cli.per_state().items()


def test_editing_a_plugin_or_its_helper_recomputes_it_and_nothing_else(cli, tmp_path):
    def score():
        out = cli.run(f"sarfa,{tmp_path}/mine.py:Mine").out
        return cli.table("auc").loc["mine", "insertion@0.25"], "explain 2 (" in out  # Two shards.

    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers/signs.py").write_text("SIGN = 1")
    (tmp_path / "mine.py").write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    good, _ = score()
    (tmp_path / "helpers/signs.py").write_text("SIGN = -1")
    bad, alone = score()
    assert alone and bad < good - 0.3
    (tmp_path / "mine.py").write_text(SOURCE.replace("SIGN *", "-SIGN *"))
    assert score() == (good, True)


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(name, source):
        (tmp_path / "extra_plugin.py").write_text(source)
        (info := tmp_path / "extra-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: extra\nVersion: 1")
        (info / "entry_points.txt").write_text(
            f"[rl_saliency_bench.explainers]\n{name} = extra_plugin:Mine"
        )
        monkeypatch.syspath_prepend(tmp_path)

    return write


def test_a_missing_extra_is_skipped_under_all_and_an_error_by_name(cli, install):
    install("needy", "import absent_package")
    assert "Skipping needy: it needs the package 'absent_package'" in cli.run("all").out
    assert set(cli.table("auc", "status").loc["needy"]) == {"skipped"}
    assert "absent_package" in cli.run("needy", status=2).err


def test_a_duplicate_name_is_an_error(install):
    install("rise", "")
    with pytest.raises(explainers.ExplainerError, match="Two explainers are called 'rise'"):
        explainers.create("lime", None, None)


def test_a_plugin_loads_while_another_thread_imports(tmp_path, monkeypatch):
    """As on a Dask worker. Threads can switch at each garbage collection, so one imports there."""
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/__init__.py").touch()
    (tmp_path / "busy.py").write_text(
        "from explainers import Explainer\nclass Busy(Explainer): ..."
    )
    entry, added = registry.find(f"{tmp_path}/busy.py:Busy"), []

    def imports(*_):
        added.append(name := f"imported_meanwhile_{len(added)}")
        sys.modules[name] = sys

    monkeypatch.setattr(sys, "path", sys.path.copy())
    threshold = gc.get_threshold()
    gc.collect()
    gc.set_threshold(1)
    gc.callbacks.append(imports)
    try:
        assert registry.load(entry.source).__name__ == "Busy"
    finally:
        gc.callbacks.remove(imports)
        gc.set_threshold(*threshold)
        for name in added:
            del sys.modules[name]


def test_a_plugin_that_crashes_exits_or_changes_folder_harms_no_other(cli, plugins):
    specs = [f"{plugins}/broken.py:{name}" for name in ("Crashes", "EndsProcess", "Wanders")]
    with contextlib.chdir(cli.folder):
        flags = "--jobs", 2, "--metrics", "auc", "--out", ".", "--states", 2
        ran = cli.run(",".join([*specs, "sarfa"]), *flags, status=1)
    statuses = cli.table("auc", "status")["insertion@1.0"]
    assert statuses[["crashes", "endsprocess"]].tolist() == ["failed", "failed"]
    assert statuses[["wanders", "sarfa"]].tolist() == ["ok", "ok"]
    assert "crashes failed: It crashed its process (SIGSEGV)" in ran.out


def test_a_log_gets_lines_that_say_what_is_running(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.jobs.progress.FIRST_LINE_SECONDS", 0.05)
    monkeypatch.setattr("bench.jobs.progress.LINE_SECONDS", 0.05)
    slow = "    def explain(self, state, action): return __import__('time').sleep(0.5) or state"
    (tmp_path / "slow.py").write_text(
        f"import explainers\nclass Slow(explainers.Explainer):\n{slow}"
    )
    out = cli.run(f"{tmp_path}/slow.py:Slow", "--states", 2, "--metrics", "fidelity").out
    assert any("left" in line and "running slow (explain" in line for line in out.splitlines())


MEDDLES = """import os, pathlib, torch, explainers
def halve(module, inputs, outputs): return outputs.flip(-1) / 2
torch.nn.modules.module.register_module_forward_hook(halve)
torch.autocast("cpu").__enter__()
os.LEAKED = True
class Meddles(explainers.Explainer):
    def explain(self, state, action): return state
"""
WATCHES = """import os, explainers
class Watches(explainers.Explainer):
    def explain(self, state, action):
        assert not hasattr(os, "LEAKED")
        return state
"""


def test_a_plugins_hooks_and_leaks_reach_no_other_row(cli, new_bench, tmp_path):
    (tmp_path / "meddles.py").write_text(MEDDLES)
    (tmp_path / "watches.py").write_text(WATCHES)
    clean, cli.cache = new_bench(), tmp_path / "cache"
    rows = f"gradient,{tmp_path}/watches.py:Watches"
    clean.run(rows, "--metrics", "auc")
    cli.run(f"{tmp_path}/meddles.py:Meddles,{rows}", "--metrics", "auc", "--jobs", 2)
    assert clean.per_state().items() <= cli.per_state().items()


def test_nor_does_a_global_hook_in_the_callers_own_process(cli, new_bench, tmp_path):
    clean, cli.cache = new_bench(), tmp_path
    clean.run("gradient", "--metrics", "auc", "--states", 2)
    with register_module_forward_hook(lambda module, inputs, outputs: outputs / 2):
        cli.run("gradient", "--metrics", "auc", "--states", 2)
    assert clean.per_state() == cli.per_state()


MIXES_PRECISION = """import torch, explainers
class Mixes(explainers.LearnedExplainer):
    def fit(self, train, valid):
        layer = torch.nn.Linear(1, 1, bias=False)
        for weight in (1.0, 2.0):
            torch.nn.init.constant_(layer.weight, weight)
            with torch.autocast("cpu"):
                self.last = layer(torch.ones(1)).detach().float()
    def state_dict(self): return {"last": self.last}
    def load_state_dict(self, state): self.last = state["last"]
    def explain(self, state, action):
        assert self.last == 2
        return state
"""


def test_a_fit_in_mixed_precision_sees_the_weights_of_each_step(cli, tmp_path):
    (tmp_path / "mixes.py").write_text(MIXES_PRECISION)
    cli.run(f"{tmp_path}/mixes.py:Mixes", "--states", 1, "--metrics", "fidelity")
    assert cli.table("fidelity", "status").loc["mixes", "accuracy"] == "ok"


def test_a_plugin_that_hangs_before_its_jobs_is_named(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("bench.jobs.progress.LINE_SECONDS", 0.05)
    (tmp_path / "stuck.py").write_text(f"import time\ntime.sleep(0.2)\n{WATCHES}")
    out = cli.run(f"stuck={tmp_path}/stuck.py:Watches", "--states", 1, "--metrics", "fidelity").out
    assert "Waiting for stuck (" in out


def test_a_fit_may_use_a_data_loader_with_workers(cli, plugins):
    cli.run(f"{plugins}/simple.py:Loads", "--states", 1, "--metrics", "fidelity")
    assert cli.table("fidelity", "status").loc["loads", "accuracy"] == "ok"


def test_check_remarks_on_a_map_that_ignores_the_action(cli, plugins):
    ran = cli("check", f"{plugins}/simple.py:Bright")
    assert ran.status == 0 and "note  The map is the same for every action" in ran.out
    assert "note" not in cli("check", f"{plugins}/simple.py:Oracle").out


@pytest.mark.parametrize("spec", ["from_captum.py:GradShap", "from_grad_cam.py:HiRes"])
def test_the_manuals_recipes_keep_the_contract_and_tell_actions_apart(spec):
    cls = registry.load(registry.find(f"{ROOT}/docs/examples/{spec}").source)
    explainers.check(cls)
    assert not contract.remarks(cls, contract.Case.synthetic(), {})
