import contextlib
import io
import os
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import settings

import agents
import bench
from bench.cli.commands import run_command

settings.register_profile("seeded", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@dataclass
class Ran:
    status: int
    out: str
    err: str


@dataclass
class Bench:
    """The command line, in this process, with folders of its own."""

    folder: Path
    cache: Path

    def __call__(self, *arguments):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = run_command([str(argument) for argument in arguments])
        return Ran(status, out.getvalue(), err.getvalue())

    def arguments(self, explainers, *more, env="toy"):
        places = "--out", self.folder, "--cache", self.cache
        given = "--env", env, "--preset", "smoke", "--explainers", explainers, "--jobs", 1
        return [str(argument) for argument in ("run", *given, *places, *more)]

    def run(self, explainers, *more, env="toy", status=0):
        ran = self(*self.arguments(explainers, *more, env=env))
        assert ran.status == status, ran.out + ran.err
        return ran

    def results(self, name="smoke"):
        return self.folder / "results" / name

    def reports(self, name="smoke"):
        return self.folder / "reports" / name

    def table(self, table, column="mean", name="smoke"):
        """Explainers by metrics."""
        lines = pd.read_csv(self.reports(name) / f"{table}.csv")
        return lines.pivot(index="explainer", columns="metric", values=column)

    def per_state(self, name="smoke"):
        return {path.name: path.read_bytes() for path in self.results(name).glob("*/*.csv")}


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture(scope="session")
def new_bench(tmp_path_factory, shared_cache):
    return lambda cache=shared_cache: Bench(tmp_path_factory.mktemp("out"), cache)


@pytest.fixture
def cli(new_bench, monkeypatch):
    """Leaves out the figures and the page, which are slow and have tests of their own."""
    monkeypatch.setattr("bench.report.figures.write_figures", lambda *_: None)
    monkeypatch.setattr("bench.report.page.render_page", lambda name, games: "")
    return new_bench()


@pytest.fixture(scope="session")
def plugins():
    return Path(__file__).parent / "plugins"


@pytest.fixture(scope="session")
def published():
    """Finds one of others' checkpoints under BENCH_WEIGHTS, or skips the test."""

    def find(name):
        path = Path(os.environ.get("BENCH_WEIGHTS", "")) / name
        if not path.is_file():
            pytest.skip(f"{name} is not under BENCH_WEIGHTS")
        return path

    return find


@pytest.fixture(scope="session")
def seaquest(shared_cache):
    """The bundled agent, and real states from its shipped smoke test set."""
    data = bench.load_states("seaquest", preset="smoke", states=24, cache=shared_cache)
    return agents.load_agent("seaquest"), data


@pytest.fixture(scope="session")
def toy(shared_cache):
    data = bench.load_states("toy", preset="smoke", states=120, cache=shared_cache)
    return agents.load_agent("toy"), data
