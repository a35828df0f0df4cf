"""An edit never leaves an old number, and unlike work never shares a row."""

import json
import shutil
from dataclasses import replace

import pandas as pd
import pytest

from agents import find_game
from bench.cli.launch import ROOT
from bench.datasets.dataset import Replay
from bench.datasets.trace import Episode
from explainers.loading import digests

EXPLAINER = """from dataclasses import dataclass
from pathlib import Path
from explainers import Explainer
import utils
class Mine(Explainer):
    @dataclass(frozen=True)
    class Options:
        file: str = ""
    def explain(self, state, action):
        from utils import SIGN
        file = self.options.file
        return (SIGN + utils.SIGN) * (float(Path(file).read_text()) if file else 1) * state
"""
OWN = """import agents, knobs
from agents.games.toy import Lamps
class Dimmed(Lamps):
    def _light(self):
        return super()._light() // knobs.DIMMING
def agent():
    inner = agents.load_agent("toy")
    inner.register_forward_hook(lambda module, inputs, logits: logits * knobs.SHARPNESS)
    return inner
"""
AUC = "--metrics", "auc"


def plugin(folder, sign):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(EXPLAINER)
    (folder / "utils.py").write_text(f"SIGN = {sign}")
    return f"{folder}/mine.py:Mine"


def insertion(cli):
    return cli.table("auc")["insertion@0.25"]


@pytest.mark.parametrize("edit", ["DIMMING = 9; SHARPNESS = 1", "DIMMING = 1; SHARPNESS = 0.1"])
def test_an_edit_to_a_module_of_the_game_or_agent_recomputes(cli, tmp_path, edit):
    def run(*more, status=0):
        flags = "--agent", f"{tmp_path}/own.py:agent", *AUC, *more
        return cli.run("ones", *flags, env=f"{tmp_path}/own.py:Dimmed", status=status)

    (tmp_path / "own.py").write_text(OWN)
    (tmp_path / "knobs.py").write_text("DIMMING = 1; SHARPNESS = 1")
    run()
    before = insertion(cli)["contrast"]
    (tmp_path / "knobs.py").write_text(edit)
    assert "--overwrite" in run(status=2).err
    run("--overwrite")
    assert insertion(cli)["contrast"] < before - 0.1


@pytest.mark.parametrize(
    ("file", "recomputes"),
    [
        ("agents/policies/networks.py", True),
        ("bench/metrics/curves.py", True),
        ("explainers/methods/sarfa.py", True),
        ("bench/report/terminal.py", False),
    ],
)
def test_an_edit_to_our_own_source_recomputes_unless_it_decides_no_score(
    tmp_path, monkeypatch, file, recomputes
):
    (tmp_path / file).parent.mkdir(parents=True)
    shutil.copy(ROOT / file, tmp_path / file)
    job = Replay(find_game("toy"), Episode.model_construct(seed=0, actions="", steps=[], digest=""))

    def key():
        digests.our_digest.cache_clear()
        return replace(job).key

    with monkeypatch.context() as patch:
        patch.setattr(digests, "ROOT", tmp_path)
        before = key()
        (tmp_path / file).write_text((ROOT / file).read_text() + "EDITED = 1\n")
        after = key()
    digests.our_digest.cache_clear()
    assert (before != after) == recomputes


def test_two_folders_modules_of_one_name_never_meet(cli, tmp_path):
    rows = f"a={plugin(tmp_path / 'v1', 1)},b={plugin(tmp_path / 'v2', -1)}"
    cli.run(rows, *AUC)
    assert insertion(cli)["a"] > insertion(cli)["b"] + 0.3


def test_seeds_whose_option_names_other_files_are_never_one_row(cli, tmp_path):
    spec = plugin(tmp_path, 1)
    for seed, (folder, sign) in enumerate({"A": 1, "B": -1}.items()):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "w.txt").write_text(str(sign))
        ran = cli.run(spec, *AUC, "--seeds", seed, "--set", f"mine.file={tmp_path}/{folder}/w.txt")
    assert cli.table("auc", "seeds").loc["mine", "insertion@0.25"] == 1
    assert "replaced mine" in ran.out


def test_unlike_seeds_gathered_from_two_machines_are_refused(cli):
    cli.run("rise", *AUC, "--seeds", 1)
    cli.run("rise", *AUC, "--seeds", 2, "--set", "rise.masks=30", "--name", "other")
    for path in cli.results("other").glob("toy/rise.seed-2.*"):
        shutil.copy(path, cli.results() / "toy")
    ran = cli("report", "smoke", "--out", cli.folder)
    assert (ran.status, "rise.seed-2.json" in ran.err) == (2, True)


def test_a_row_comes_from_one_fit(cli, plugins, tmp_path):
    """`Drifting` fits otherwise each time, as any explainer does on another kind of CPU."""
    cli.run(f"{plugins}/simple.py:Drifting", *AUC)
    cli.cache = tmp_path
    ran = cli.run(f"{plugins}/simple.py:Drifting", "--metrics", "budgets")
    assert "insertion@0.25" not in pd.read_csv(cli.results() / "toy/drifting.seed-any.csv")
    assert "replaced drifting" in ran.out


def test_a_record_names_the_commit_that_computed_its_cached_work(cli, tmp_path, monkeypatch):
    cli.cache = tmp_path
    for commit in ("first", "second"):
        monkeypatch.setattr("bench.store.provenance._commit", lambda commit=commit: commit)
        cli.run("ones", *AUC, "--name", commit)
    record = json.loads((cli.results("second") / "toy/ones.seed-any.json").read_text())
    assert record["provenance"]["commit"] == "first"


def test_queries_to_a_copy_of_the_policy_are_counted(cli, plugins):
    cli.run(f"{plugins}/simple.py:Copies", "--metrics", "timing")
    assert cli.table("timing").loc["copies", "queries_per_state"] == 3


@pytest.mark.parametrize("key", ["Toy", "TOY"])
def test_a_presets_game_in_any_spelling(cli, tmp_path, key):
    preset = (ROOT / "bench/presets/smoke.toml").read_text()
    (tmp_path / "smoke.toml").write_text(f"{preset}\n[games]\n{key}.rise.masks = 7\n")
    cli.run("rise", "--preset", tmp_path / "smoke.toml", "--metrics", "timing")
    assert cli.table("timing").loc["rise", "queries_per_state"] == 7
    (tmp_path / "smoke.toml").write_text(f"{preset}\n[games]\nMsPacmn.rise.masks = 7\n")
    assert "'mspacman'" in cli.run("rise", "--preset", tmp_path / "smoke.toml", status=2).err
