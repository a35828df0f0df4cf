import shutil
import subprocess

import pytest

HOSTILE = r"<img src\onerror alert(1)></script>_%&#$x$~^{"
FORMULA = "@SUM(1+1) [é α]"


@pytest.fixture(scope="session")
def reported(new_bench, plugins):
    """A whole report on two games, with awkward names and a failed row."""
    cli = new_bench()
    simple = plugins / "simple.py"
    rows = f"{HOSTILE}={simple}:Bright,{FORMULA}={simple}:Oracle,{plugins}/broken.py:Raises"
    flags = "--metrics", "fidelity,auc,timing,audit,truth", "--set", "curve.max_points=8"
    flags += "--set", "truth.states=1"
    cli.run(f"{rows},{simple}:Average", *flags, env="seaquest", status=1)
    without_truth = [flag.removesuffix(",truth") for flag in flags]
    cli.run(f"{rows},{simple}:Average", *without_truth, env="toy", status=1)
    return cli


@pytest.fixture
def pdflatex(tmp_path):
    """Compiles tables on a page 7 inches wide, and returns the log."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")

    def run(tables):
        (tmp_path / "all.tex").write_text(
            r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{7in}"
            rf"\begin{{document}}{tables}\end{{document}}"
        )
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
        ran = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
        )
        assert ran.returncode == 0, ran.stdout[-2000:]
        return ran.stdout

    return run
