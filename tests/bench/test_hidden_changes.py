"""A change that no digest of source shows still never leaves an old number.

On the toy game, the map `sign * state` is good with a sign of +1, and bad with −1.
"""

import functools
import importlib
import itertools
import os
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.ndimage
import skimage.filters
import torch

import bench
from explainers import Explainer

AUC = "--metrics", "auc", "--states", 3
PLUGIN = """import functools, importlib, json, os, pathlib
from dataclasses import dataclass
from explainers import Explainer
HERE = pathlib.Path(__file__).parent
@functools.cache
def cached(path):
    return float(pathlib.Path(path).read_text())
class Mine(Explainer):
    stochastic = False
    @dataclass(frozen=True)
    class Options:
        where: str = ""
        s: int = 1
    def explain(self, state, action):
        return self.options.s * {} * state
"""
WAYS = {
    "a path in its code": ("float((HERE / 'w/sign').read_text())", ""),
    "a bare folder name": ("float(pathlib.Path(self.options.where, 'sign').read_text())", "w"),
    "a path from the plugin": ("float((HERE / 'w' / self.options.where).read_text())", "sign"),
    "functools.cache": ("cached(self.options.where)", "w/sign"),
    "a variable": ("float(os.environ['SIGN'])", ""),
    "a library": ("importlib.import_module('installed' + '_sign').SIGN", ""),
}
LEARNED = """import pathlib, torch
from explainers import LearnedExplainer
def sign():
    return float((pathlib.Path(__file__).parent / 'w/sign').read_text())
class Mine(LearnedExplainer):
    stochastic = False
    def fit(self, train, valid): self.factor = torch.tensor({})
    def state_dict(self): return {{"factor": self.factor}}
    def load_state_dict(self, state): self.factor = state["factor"]
    def explain(self, state, action): return self.factor * {} * state
"""
METRIC = """import pathlib, numpy as np
from bench.metrics import Metric
HERE = pathlib.Path(__file__).parent
class Area(Metric):
    columns = {{"area": "lower"}}
    def measure(self, case):
        return {{"area": {}}}
"""
AGENT = """import pathlib, torch, agents
SHARPNESS = float((pathlib.Path(__file__).parent / "w/sign").read_text())
class Agent(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = agents.load_agent("toy")
    def forward(self, states):
        return SHARPNESS * self.inner(states)
"""


@pytest.fixture
def retrain(tmp_path, monkeypatch):
    """Set the sign in every place that a plugin may read it from."""
    library = tmp_path / "site-packages"
    library.mkdir()
    (tmp_path / "w").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(library)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def to(sign):
        (tmp_path / "w/sign").write_text(str(sign))
        (library / "installed_sign.py").write_text(f"SIGN = {sign}")
        monkeypatch.setenv("SIGN", str(sign))

    to(1)
    return to


@pytest.fixture
def write(tmp_path):
    def plugin(source, name="Mine"):
        (tmp_path / f"{name.lower()}.py").write_text(source)
        return f"{tmp_path}/{name.lower()}.py:{name}"

    return plugin


def signs(cli, label="mine", env=None):
    """Return the sign of the map of each state."""
    maps = bench.load_results(cli.results(), cache=cli.cache).maps(label, env)
    return np.sign(maps.sum((1, 2))).tolist()


def pooled(cli, label="mine"):
    lines = pd.read_csv(cli.reports() / "summary.csv").set_index(["explainer", "metric"])
    return lines.loc[label, "insertion@0.25"]


@pytest.mark.parametrize("way", WAYS)
def test_a_retrained_plugin_has_its_new_maps_on_every_state(cli, retrain, write, way):
    expression, where = WAYS[way]
    flags = write(PLUGIN.format(expression)), "--metrics", "fidelity", f"--set=mine.where={where}"
    cli.run(*flags, "--states", 10)
    assert signs(cli) == [1] * 10
    retrain(-1)
    cli.run(*flags, "--overwrite")
    assert signs(cli) == [-1] * 12


def test_an_unchanged_plugin_is_not_computed_again_though_it_rounds_otherwise(cli, retrain, write):
    spec = write(PLUGIN.format(WAYS["a variable"][0]))
    cli.run(spec, *AUC)
    retrain(1 + 2e-7)
    out = cli.run(spec, *AUC).out
    assert "Computed nothing" in out and "replaced" not in out


def test_a_retrained_plugin_loses_the_columns_that_were_not_run_again(cli, retrain, write):
    spec = write(PLUGIN.format(WAYS["a variable"][0]))
    cli.run(spec, *AUC)
    retrain(-1)
    assert "replaced mine" in cli.run(spec, "--metrics", "timing", "--states", 3).out


def test_weights_that_change_during_a_run_are_never_stored_or_cached(cli, retrain, write):
    retrains = "(HERE / 'w/sign').write_text('-1') if self.seed else 0"
    source = PLUGIN.format(f"[{WAYS['a path in its code'][0]}, {retrains}][0]")
    spec = write(source.replace("stochastic = False", "pass"))
    assert "changed during the run" in cli.run(spec, *AUC, status=1).err
    assert not cli.results().exists()


def test_a_learned_plugin_is_fitted_again_when_its_answers_change(cli, retrain, write):
    spec = write(LEARNED.format("sign()", "abs(sign())"))
    cli.run(spec, *AUC)
    assert "Computed nothing" in cli.run(spec, *AUC).out
    retrain(-2)
    cli.run(spec, *AUC)
    assert signs(cli) == [-1] * 3


def test_a_file_that_only_fit_reads_is_noticed(cli, retrain, write):
    spec = write(LEARNED.format("sign()", "1"))
    cli.run(spec, *AUC)
    retrain(-1)
    cli.run(spec, *AUC)
    assert signs(cli) == [-1] * 3


def test_recompute_reaches_what_only_a_full_fit_reads_and_lasts(cli, retrain, write):
    spec = write(LEARNED.format("sign() if len(train) > 100 else 1.0", "1"))
    cli.run(spec, "--metrics", "fidelity", "--name", "earlier")
    retrain(-1)
    cli.run(spec, *AUC, "--recompute", "MINE")
    assert signs(cli) == [-1] * 3
    cli.run(spec, "--metrics", "fidelity", "--overwrite")
    assert signs(cli) == [-1] * 12


def test_a_change_for_one_action_alone_is_noticed(cli, toy, retrain, write):
    actions = toy[1].actions[:12].tolist()
    rare = next(action for action in actions if action not in actions[:2])
    spec = write(PLUGIN.format(f"(float(os.environ['SIGN']) if action == {rare} else 1)"))
    cli.run(spec, "--metrics", "fidelity", "--states", 10, "--name", "earlier")
    retrain(-1)
    cli.run(spec, "--metrics", "fidelity")
    assert signs(cli) == [-1 if action == rare else 1 for action in actions]


@pytest.fixture
def on_one_state(toy):
    """An expression that has the sign on a state which no fingerprint asks about, and its place."""
    states, actions = toy[1].states, toy[1].actions.tolist()
    number = next(n for n in range(2, 10) if actions[n] in actions[:n])
    is_it = f"abs(float(state.double().sum()) - {float(states[number].double().sum())}) < 1e-6"
    return f"(float(os.environ['SIGN']) if {is_it} else 1)", number


def test_a_change_on_one_state_of_the_rechecked_tenth_is_noticed(cli, retrain, write, on_one_state):
    expression, number = on_one_state
    spec = write(PLUGIN.format(expression))
    cli.run(spec, "--metrics", "sparsity")
    retrain(-1)
    out = cli.run(spec, "--metrics", "fidelity").out
    assert signs(cli) == [-1 if each == number else 1 for each in range(12)]
    assert "mine now answers otherwise" in out and "replaced mine" in out
    assert "Computed nothing" in cli.run(spec, "--metrics", "fidelity").out


def test_so_is_such_a_change_in_a_metric(cli, retrain, write, on_one_state):
    expression, _ = on_one_state
    source = "import os\n" + METRIC.format(expression.replace("state.", "case.state."))
    flags = "--metrics", write(source, "Area"), "--states", 10
    cli.run("gradient", *flags)
    retrain(-1)
    cli.run("ones", *flags)
    scores = cli.table("custom")["area"]
    assert scores["ones"] == pytest.approx(0.8) and np.isnan(scores["gradient"])


def test_a_dry_run_of_recompute_changes_nothing(cli, retrain, write):
    spec = write(PLUGIN.format("1"))
    cli.run(spec, *AUC)
    cli.run(spec, *AUC, "--recompute", "mine", "--dry-run")
    out = cli.run(spec, *AUC).out
    assert "Computed nothing" in out and "replaced" not in out


def test_recompute_touches_only_the_envs_named(cli, tmp_path):
    cli.cache = tmp_path
    for env in ("toy", "seaquest"):
        cli.run("gradient", "--metrics", "fidelity", "--states", 1, env=env)
    flags = "--metrics", "fidelity", "--states", 1
    assert "explain 1 " in cli.run("gradient", *flags, "--recompute", "gradient").out
    assert "Computed nothing" in cli.run("gradient", *flags, env="toy,seaquest").out


def test_the_advice_after_ctrl_c_under_recompute_resumes(cli, tmp_path, monkeypatch):
    from explainers.methods.sarfa import Sarfa

    cli.cache = tmp_path
    explain, calls = Sarfa.explain, itertools.count()

    def interrupted(self, state, action):
        if next(calls) == 10:
            raise KeyboardInterrupt
        return explain(self, state, action)

    monkeypatch.setattr(Sarfa, "explain", interrupted)
    flags = "sarfa", "--metrics", "fidelity"
    assert "Leave out --recompute" in cli.run(*flags, "--recompute", "sarfa", status=130).err
    cli.run(*flags)
    assert next(calls) == 10 + 1 + 2


def test_an_edit_to_an_imported_plugins_module_gives_its_new_maps(cli, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "imported_plugin.py").write_text(PLUGIN.format("1"))
    cls = importlib.import_module("imported_plugin").Mine
    keywords = {"preset": "smoke", "states": 1, "metrics": "fidelity", "jobs": 1}
    assert bench.evaluate("toy", cls, cache=cli.cache, **keywords).maps("mine").sum() > 0
    (tmp_path / "imported_plugin.py").write_text(PLUGIN.format("-1.0"))
    assert bench.evaluate("toy", cls, cache=cli.cache, **keywords).maps("mine").sum() < 0


@pytest.mark.parametrize("broken", ["1 / 0", "1 +* 2"], ids=["at a call", "at import"])
def test_a_plugin_that_is_edited_to_crash_loses_its_row_and_fails_compare(cli, write, broken):
    cli.run(write(PLUGIN.format("1")), *AUC)
    shutil.copytree(cli.results(), cli.results("baseline"))
    cli.run(write(PLUGIN.format(broken)), *AUC, status=1)
    assert set(cli.table("auc", "status").loc["mine"]) == {"failed"}
    assert list(cli.results().glob(".replaced/*/toy/mine.seed-any.csv"))
    assert cli("compare", cli.results("baseline"), cli.results(), "--strict").status == 1


def test_recompute_of_a_built_in_does_its_work_again_and_keeps_its_other_columns(cli, tmp_path):
    cli.cache = tmp_path
    cli.run("sarfa,gradient", "--metrics", "auc,sparsity", "--states", 3)
    out = cli.run("sarfa,gradient", *AUC, "--recompute", "sarfa").out
    assert "explain 1 " in out and "replaced" not in out
    assert cli.table("audit").loc["sarfa", "sparsity"] > 0
    assert "Did you mean 'sarfa'" in cli.run("sarfa", "--recompute", "sarf", status=2).err


def test_a_metric_that_reads_a_file_is_scored_again(cli, retrain, write):
    metric = write(METRIC.format("float((HERE / 'w/sign').read_text())"), "Area")
    cli.run("gradient", "--metrics", metric, "--states", 3)
    retrain(-1)
    cli.run("ones", "--metrics", metric, "--states", 3)
    scores = cli.table("custom")["area"]
    assert scores["ones"] == -1 and np.isnan(scores["gradient"])


def test_a_metric_edited_to_fail_on_a_control_shows_its_new_scores(cli, write):
    cli.run("gradient", "--metrics", "auc," + write(METRIC.format("1"), "Area"), "--states", 3)
    edited = write(METRIC.format("2 + 0 / float(np.ptp(case.saliency))"), "Area")
    cli.run("gradient", "--metrics", f"auc,{edited}", "--states", 3, status=1)
    scores = cli.table("custom")["area"]
    assert scores.drop("ones").tolist() == [2] * 4 and np.isnan(scores["ones"])


def test_an_agent_with_weights_outside_its_state_dict_is_scored_again(cli, retrain, write):
    flags = *AUC, "--agent", write(AGENT, "Agent")
    cli.run("ones", *flags)
    before = cli.table("auc").loc["contrast", "insertion@1.0"]
    retrain(0.1)
    assert "another agent" in cli.run("ones", *flags, status=2).err
    cli.run("ones", *flags, "--overwrite")
    assert cli.table("auc").loc["contrast", "insertion@1.0"] < before - 0.1


def test_an_edit_to_a_helper_of_a_registered_game_gives_new_states(cli, tmp_path, monkeypatch):
    (tmp_path / "dim_game.py").write_text(
        "import gymnasium, dim_helper\n"
        "from agents.games.toy import Lamps\n"
        "class Dim(Lamps):\n"
        "    def _light(self): return super()._light() // dim_helper.DIMMING\n"
        "gymnasium.register('Dim-v0', 'dim_game:Dim')\n"
    )
    (tmp_path / "own.py").write_text("import agents\ndef agent(): return agents.load_agent('toy')")
    monkeypatch.syspath_prepend(tmp_path)

    def brightest(dimming):
        (tmp_path / "dim_helper.py").write_text(f"DIMMING = {dimming}")
        keywords = {"preset": "smoke", "cache": cli.cache}
        data = bench.load_states("dim_game:Dim-v0", f"{tmp_path}/own.py:agent", **keywords)
        return round(255 * float(data.states.max()))

    assert [brightest(1), brightest(10)] == [255, 25]


def test_a_plugin_may_extend_the_path_and_import_as_it_is_made(cli, tmp_path, write):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/late_helper.py").write_text("SIGN = 1")
    spec = write(
        "import pathlib, sys, explainers\n"
        "class Mine(explainers.Explainer):\n"
        "    def __init__(self, *arguments, **keywords):\n"
        "        super().__init__(*arguments, **keywords)\n"
        "        sys.path.insert(0, str(pathlib.Path(__file__).parent / 'lib'))\n"
        "        import late_helper\n"
        "        self.sign = late_helper.SIGN\n"
        "    def explain(self, state, action): return self.sign * state\n"
    )
    cli.run(spec, "--metrics", "fidelity")
    assert signs(cli) == [1] * 12


def notebook_class(body, **names):
    """Make a class as a notebook's cell would, in a module that has no file."""
    names |= {"__name__": "__main__", "Explainer": Explainer}
    exec(f"{body}\nclass Mine(Explainer):\n def explain(self, s, a): return f(s, 0.5)", names)
    return names["Mine"]


def wrapped(**keywords):
    return functools.update_wrapper(functools.partial(torch.clamp, **keywords), torch.clamp)


EDITS = {
    "keyword": [(f"def f(a, b): return a.clamp({word}=b)", {}) for word in ("min", "max")],
    "parameters": [(f"def f({names}): return a - b", {}) for names in ("a, b", "b, a")],
    "library": [
        ("def f(a, b): return sobel(a[0].numpy())", {"sobel": library.sobel})
        for library in (scipy.ndimage, skimage.filters)
    ],
    "partial": [("def f(a, b): return g(a)", {"g": wrapped(min=low)}) for low in (0.25, 0.5)],
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_to_a_notebooks_class_gives_its_new_maps(cli, toy, edit):
    first, second = (notebook_class(body, **names) for body, names in EDITS[edit])
    keywords = {"preset": "smoke", "states": 1, "metrics": "fidelity", "jobs": 1}
    bench.evaluate("toy", first, cache=cli.cache, **keywords)
    found = bench.evaluate("toy", second, cache=cli.cache, **keywords).maps("mine")[0]
    expected = np.asarray(second.explain(None, toy[1].states[0], 0)).reshape(-1, 48, 48).mean(0)
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize("edit", EDITS)
def test_such_an_edit_shows_in_the_source_digest_alone(edit):
    from explainers.loading.sources import InMemory

    first, again, second = (notebook_class(b, **n) for b, n in [EDITS[edit][0], *EDITS[edit]])
    assert InMemory.of(first).digest() == InMemory.of(again).digest()
    assert InMemory.of(first).digest() != InMemory.of(second).digest()


@pytest.mark.parametrize("change", ["edit", "retrain", "option"])
def test_the_pooled_mean_is_of_the_newest_explainer_alone(cli, retrain, write, change):
    source = PLUGIN.format(WAYS["a variable"][0])
    flags = [write(source), *AUC]
    cli.run(*flags, "--agent", "a=bundled,b=bundled")
    assert pooled(cli)["envs"] == 2 and pooled(cli)["mean"] > 0.9
    if change == "edit":
        write(source.replace("return self", "return -self"))
    elif change == "retrain":
        retrain(-1)
    else:
        flags.append("--set=mine.s=-1")

    cli.run(*flags, "--agent", "b=bundled")
    assert pooled(cli)["envs"] == 1 and pooled(cli)["mean"] < 0.3
    cli.run(*flags, "--agent", "a=bundled")
    assert pooled(cli)["envs"] == 2 and pooled(cli)["mean"] < 0.3


def test_files_of_maps_under_one_label_pool(cli, tmp_path):
    data = bench.load_states("toy", preset="smoke", states=3, cache=cli.cache)
    for agent, power in (("a", 1), ("b", 2)):
        np.savez(tmp_path / f"{agent}.npz", maps=data.states**power, digest=data.digest)
        cli.run(f"mine={tmp_path}/{agent}.npz", *AUC, "--agent", f"{agent}=bundled")
    assert pooled(cli)["envs"] == 2


def test_evaluate_leaves_the_weights_variable_as_it_was(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("BENCH_WEIGHTS", raising=False)
    keywords = {"preset": "smoke", "states": 1, "metrics": "fidelity", "jobs": 1}
    bench.evaluate("toy", "ones", cache=cli.cache, weights=tmp_path, **keywords)
    assert "BENCH_WEIGHTS" not in os.environ


def test_workers_ask_every_library_for_one_thread(cli, write):
    spec = write(PLUGIN.format("int(os.environ['VECLIB_MAXIMUM_THREADS'] == '1')"))
    cli.run(spec, *AUC)
    assert signs(cli) == [1] * 3


@pytest.fixture(autouse=True)
def _forget_modules():
    yield
    for name in ("dim_game", "dim_helper", "imported_plugin"):
        sys.modules.pop(name, None)
