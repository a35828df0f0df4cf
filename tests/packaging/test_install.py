"""Real installs, outside the checkout. The dependencies are borrowed from this environment."""

import subprocess
import sys
import sysconfig
import venv
import zipfile
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
INSTALL = "python", "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "-I"
PLUGIN = """from explainers import Explainer
from agents.tools import SCALE
class Mine(Explainer):
    def explain(self, state, action): return SCALE * state
"""


@pytest.fixture
def shell(tmp_path):
    """Runs a new environment's programs in a folder with `agents/` and `explainers/` of its own."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    for package in ("agents", "explainers"):
        (tmp_path / "work" / package).mkdir(parents=True)
        (tmp_path / "work" / package / "__init__.py").touch()
    (tmp_path / "work/agents/tools.py").write_text("SCALE = 2")
    (tmp_path / "work/mine.py").write_text(PLUGIN)

    def run(program, *arguments, cwd="work"):
        command = [tmp_path / "env/bin" / program, *arguments]
        ran = subprocess.run(command, cwd=tmp_path / cwd, capture_output=True, text=True)
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    return run


def test_the_wheel_runs_the_main_job_and_the_leaderboard_with_a_new_plugin(shell, tmp_path):
    """The wheel is built from an sdist, which has only what git does not ignore."""
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[2] for name in names if "/published/" in name} == {"standard", "agents"}
    shell(*INSTALL, wheel)
    shell("rl-saliency-bench", "new-explainer", "my-method")
    workflow = (tmp_path / "work/my-method/.github/workflows/saliency.yml").read_text()
    assert "bench check my-method" in workflow and '"$GITHUB_STEP_SUMMARY"' in workflow
    shell(*INSTALL, "./my-method")
    assert "my-method" in shell("rl-saliency-bench", "list")
    assert "1 passed" in shell("python", "-m", "pytest", cwd="work/my-method")

    flags = "--preset", "smoke", "--jobs", "1", "--cache", "cache"
    out = shell("python", "-m", "bench", "run", "--explainers", "all,mine.py:Mine", *flags)

    assert "split" not in out  # The shipped trace was replayed, and nothing was played anew.
    lines = pd.read_csv(tmp_path / "work/reports/smoke/auc.csv")
    assert {"visionmask", "lime", "rise", "my-method", "mine"} < set(lines["explainer"])
    assert set(lines["status"]) == {"ok"}
    assert (tmp_path / "work/reports/smoke/index.html").exists()

    flags = "--env", "seaquest", "--agent", "bundled", "--metrics", "prediction", "--states", "10"
    run = "run", "--leaderboard", "--explainers", "my-method", "--jobs", "1", "--cache", "cache"
    assert "explain 1 " in shell("rl-saliency-bench", *run, *flags)
    lines = pd.read_csv(tmp_path / "work/reports/leaderboard/prediction.csv")
    assert {"my-method", "masked-gradients", "fitted"} < set(lines["explainer"])
