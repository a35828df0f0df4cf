import pytest

HOSTILE = r"<img src\onerror alert(1)></script>_%&#$x$~^{"
FORMULA = "@SUM(1+1) [é α]"


@pytest.fixture(scope="session")
def reported(new_bench, plugins):
    """A whole report on two games, with awkward names and a failed row."""
    cli = new_bench()
    simple = plugins / "simple.py"
    rows = f"{HOSTILE}={simple}:Bright,{FORMULA}={simple}:Oracle,{plugins}/broken.py:Raises"
    flags = "--metrics", "fidelity,auc,timing,audit", "--set", "curve.max_points=8"
    cli.run(f"{rows},{simple}:Average", *flags, env="toy,seaquest", status=1)
    return cli
