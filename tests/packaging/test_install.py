"""Real installs, outside the checkout. The dependencies are borrowed from this environment."""

import shutil
import subprocess
import sys
import sysconfig
import venv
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


def test_the_wheel_runs_the_main_job_with_a_new_plugin(shell, tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    shell(*INSTALL, *tmp_path.glob("*.whl"))
    shell("rl-saliency-bench", "new-explainer", "my-method")
    shell(*INSTALL, "./my-method")
    assert "my-method" in shell("rl-saliency-bench", "list")
    assert "1 passed" in shell("python", "-m", "pytest", cwd="work/my-method")

    flags = "--preset", "smoke", "--jobs", "2", "--cache", "cache"
    out = shell("python", "-m", "bench", "run", "--explainers", "all,mine.py:Mine", *flags)

    assert "split" not in out  # The shipped trace was replayed, and nothing was played anew.
    lines = pd.read_csv(tmp_path / "work/reports/smoke/auc.csv")
    assert {"visionmask", "lime", "rise", "my-method", "mine"} < set(lines["explainer"])
    assert set(lines["status"]) == {"ok"}
    assert (tmp_path / "work/reports/smoke/index.html").exists()


def test_the_wheel_carries_the_published_records_and_no_other_results(shell, tmp_path):
    source = tmp_path / "source"
    for package in ("agents", "bench", "explainers"):
        shutil.copytree(ROOT / package, source / package)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    for name, game in (("standard", "seaquest"), ("quick", "other")):
        shutil.copytree(
            ROOT / "tests/regression/baseline/seaquest", source / "results" / name / game
        )
    shell(*INSTALL, "--no-compile", source)
    code = "from bench.store.published import FOLDER; print(*FOLDER.glob('*/rise.*.csv'))"
    (found,) = shell("python", "-I", "-c", code).split()
    assert found.endswith("site-packages/bench/published/seaquest/rise.seed-42.csv")


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="this is not a git checkout")
def test_a_git_url_installs_the_data_too(shell, tmp_path):
    shell(*INSTALL, f"git+{ROOT.as_uri()}")
    flags = "--preset", "smoke", "--jobs", "1", "--cache", "cache", "--metrics", "fidelity"
    assert "split" not in shell("rl-saliency-bench", "run", "--explainers", "mine.py:Mine", *flags)
    assert "mine" in (tmp_path / "work/reports/smoke/index.html").read_text()
