"""After each fault, the same command gives the same records, and redoes no finished work."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from bench.jobs.cache import Cache
from bench.maps.answers import ANSWERS_TAG

WAITS = """
import contextlib, os, pathlib, time
from explainers import Explainer, LearnedExplainer
import torch

def wait(stage):
    trap = pathlib.Path(__file__).with_name(stage)
    with contextlib.suppress(FileNotFoundError), trap.open("r+") as file:  # Never creates it.
        print(os.getpid(), file=file)
    while trap.exists():
        time.sleep(0.05)

class Waits(LearnedExplainer):
    def fit(self, train, valid):
        wait("fit" if len(train) > 100 else "short fit")
        self.noise = torch.rand(48, 48)
    def state_dict(self): return {"noise": self.noise}
    def load_state_dict(self, state): self.noise = state["noise"]
    def explain(self, state, action):
        self.calls = getattr(self, "calls", 0) + 1
        if self.calls > 6:  # The first few may be for its fingerprint.
            wait("explain")
        return state * self.noise + torch.rand(48, 48)
"""
LAUNCH = """
import signal, bench.cli.launch
signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
bench.cli.launch.main()
"""


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    (path := tmp_path_factory.mktemp("plugin") / "waits.py").write_text(WAITS)
    return path


@pytest.fixture
def spec(plugin):
    return f"rise,{plugin}:Waits"


@pytest.fixture
def undisturbed(cli, new_bench, spec, tmp_path):
    """The records to expect. `cli` is left with an empty cache."""
    (other := new_bench()).run(spec)
    cli.cache = tmp_path / "cache"
    return other.per_state()


@pytest.fixture
def start(cli, plugin, spec):
    """Runs the command in a process of its own, without the slow figures."""
    started = []

    def launch(*more):
        command = [sys.executable, "-c", LAUNCH, *cli.arguments(spec, *more)]
        pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, start_new_session=True, **pipes))
        return started[-1]

    yield launch
    for process in started:
        process.kill()
    for stage in ("fit", "explain"):  # A trap left by a failed test would hang the next one.
        plugin.with_name(stage).unlink(missing_ok=True)


def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.05)
    raise TimeoutError


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def written(cache):
    paths = [path for path in cache.glob("units/*/[0-9a-f]*") if ANSWERS_TAG not in path.name]
    return {path: path.stat().st_mtime_ns for path in paths}


@pytest.mark.parametrize(("stage", "blow"), [("explain", signal.SIGINT), ("fit", signal.SIGKILL)])
def test_an_interrupted_run_leaves_no_worker_and_resumes(
    cli, undisturbed, start, plugin, spec, stage, blow
):
    (trap := plugin.with_name(stage)).touch()
    run = start("--jobs", 2)
    until(trap.read_text)
    workers = psutil.Process(run.pid).children(recursive=True)
    (os.killpg if blow == signal.SIGINT else os.kill)(run.pid, blow)
    _, errors = run.communicate(timeout=120)
    until(lambda: all(map(gone, workers)))
    trap.unlink()
    if blow == signal.SIGINT:
        assert (run.returncode, errors.strip().count("\n"), "resume" in errors) == (130, 0, True), (
            errors
        )
        assert "waits (explain" in errors
    finished = written(cli.cache)

    cli.run(spec)

    assert cli.per_state() == undisturbed
    assert finished and finished.items() < written(cli.cache).items()


def test_two_runs_at_once_on_one_cache(cli, undisturbed, start):
    runs = [start("--name", name) for name in "ab"]
    assert [(run.communicate(timeout=240)[1], run.returncode) for run in runs] == [("", 0)] * 2
    assert cli.per_state("a") == cli.per_state("b") == undisturbed


def test_damaged_cache_files_and_a_deleted_cache(cli, undisturbed, spec):
    cli.run(spec)
    paths = sorted(written(cli.cache))
    for path in paths[::3]:
        path.write_bytes(path.read_bytes()[:-7])
    for path in paths[1::6]:
        path.write_bytes(paths[2].read_bytes())  # Whole, but another unit's.
    work = [path for path in paths[2::3] if "note" not in Cache(cli.cache).read(path.name)]
    intact = {path: when for path, when in written(cli.cache).items() if path in work}
    assert "Units computed" in cli.run(spec).out
    assert cli.per_state() == undisturbed
    assert intact.items() <= written(cli.cache).items()
    shutil.rmtree(cli.cache)
    cli.run(spec)
    assert cli.per_state() == undisturbed


def test_maps_that_rest_on_a_damaged_fit_are_made_again(cli, undisturbed, spec):
    cli.run(spec)
    fits = [path for path in written(cli.cache) if "weights" in Cache(cli.cache).read(path.name)]
    assert fits
    for path in fits:
        path.write_bytes(path.read_bytes()[:-7])
    cli.run(spec)
    assert cli.per_state() == undisturbed


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_a_full_disk(cli, undisturbed, spec, monkeypatch):
    write = Path.write_bytes

    def fills_up(path, content):
        if len(written(cli.cache)) >= 30:
            write(path, content[:10])
            path = Path("/dev/full")
        return write(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fills_up)
        assert "No space left on device" in cli.run(spec, status=1).err
    finished = written(cli.cache)
    assert not list(cli.cache.rglob("*.partial"))

    cli.run(spec)

    assert cli.per_state() == undisturbed
    assert finished.items() < written(cli.cache).items()


def test_dask_gives_the_same_records_though_a_worker_is_killed(cli, undisturbed, start, plugin):
    distributed = pytest.importorskip("distributed")
    (trap := plugin.with_name("explain")).touch()
    layout = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with distributed.LocalCluster(**layout, dashboard_address=None, silence_logs=50) as cluster:
        run = start("--scheduler", cluster.scheduler_address)
        until(trap.read_text)
        ancestors = psutil.Process(int(trap.read_text().split()[0])).parents()
        (victim,) = {each.pid for each in ancestors} & {n.pid for n in cluster.workers.values()}
        os.kill(victim, signal.SIGKILL)
        trap.unlink()
        _, errors = run.communicate(timeout=240)
    assert run.returncode == 0, errors
    assert cli.per_state() == undisturbed


def test_dask_workers_with_two_threads_are_refused(cli):
    distributed = pytest.importorskip("distributed")
    layout = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "processes": False}
    with distributed.LocalCluster(**layout, protocol="tcp", dashboard_address=None) as cluster:
        ran = cli.run("rise", "--scheduler", cluster.scheduler_address, status=2)
    assert "--nthreads 1" in ran.err
