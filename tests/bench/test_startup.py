import os
import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from bench.cli.launch import ROOT

LOUD = """import gymnasium
gymnasium.register("Loud-v0", "agents.games.toy:Lamps")
"""
LOOKS = """import sys, explainers
class Looks(explainers.Explainer):
    def explain(self, state, action): return state * ("loud" in sys.modules)
"""


def python(*arguments, cwd=None):
    return subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True
    )


def test_reading_and_listing_import_no_torch(cli):
    cli.run("ones")
    commands = [
        ["--help"],
        ["list"],
        ["report", "--out", str(cli.folder)],
        ["compare", str(cli.results()), str(cli.results())],
    ]
    code = f"""
import sys
from bench.cli.commands import run_command
assert not any(map(run_command, {commands}))
assert not {{"torch", "ale_py", "gymnasium"}} & set(sys.modules)
"""
    ran = python("-c", code)
    assert ran.returncode == 0, ran.stderr
    assert all(
        word in ran.stdout for word in ("visionmask", "seaquest", "bundled", "blur", "standard")
    )


def test_a_foreign_agents_package_is_named_plainly(tmp_path, monkeypatch):
    (tmp_path / "agents").mkdir()
    (tmp_path / "agents/__init__.py").touch()
    assert python("-m", "bench", "list", cwd=tmp_path).returncode == 0
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    ran = python("-m", "bench", "list", cwd=tmp_path / "agents")
    assert (ran.returncode, "`agents` is not rl-saliency-bench's" in ran.stderr) == (2, True)


def test_the_emulators_start_without_any_notice():
    pytest.importorskip("gym_super_mario_bros")
    ran = python(
        "-c", "import agents\nfor name in 'mario', 'pong': agents.find_game(name).make().reset()"
    )
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "", "")


def test_the_install_asks_only_for_what_has_a_wheel():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pythons = SpecifierSet(project["requires-python"])
    assert list(pythons.filter(["3.10", "3.11", "3.13", "3.14"])) == ["3.11", "3.13"]
    needs = map(Requirement, project["optional-dependencies"]["dev"])
    (marker,) = (need.marker for need in needs if need.name == "box2d")
    for machine, has_wheel in (("aarch64", False), ("x86_64", True)):
        assert (
            marker.evaluate({"platform_system": "Linux", "platform_machine": machine}) == has_wheel
        )


def test_a_package_that_registers_a_game_reaches_no_other_games_workers(cli, tmp_path, monkeypatch):
    """The command's workers are copies of its process, which must then not hold such a package."""
    (tmp_path / "loud.py").write_text(LOUD)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    (tmp_path / "looks.py").write_text(LOOKS)
    flags = cli.arguments(
        f"{tmp_path}/looks.py:Looks", "--metrics=fidelity", env="loud:Loud-v0,toy"
    )
    python("-m", "bench", *flags)
    assert cli.table("fidelity").loc["looks", "degenerate"] == 1
