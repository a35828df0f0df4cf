"""Today's code beside commit c660b4b, on real states and one thread. Keep the machine idle.

    python -m tests.benchmarks.floors [GAME ...] [main-job]

It exits 1 if a ratio is under its floor, or if the two sides' results differ.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import bench
from bench.cli.launch import ROOT

BEFORE = "c660b4b"
STATES = 6
FLOORS = {"seaquest": (None, 2), "enduro": (2, 2), "mario": (1, 1), "mspacman": (1, 1)}
"""For RISE and for the curves. RISE on Seaquest has its floor against TorchRay, in speed.py."""
MAIN_JOB_FLOOR = 1.5
EXPLAINERS = "paper,gradient,integrated-gradients,occlusion,gradcam"
"""Those that both sides have."""


def python(side, folder, *arguments):
    variables = os.environ | {"PYTHONPATH": str(side), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *map(str, arguments)]
    subprocess.run(command, cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL)


def report(work, before, now, floor):
    holds = floor is None or before / now >= floor
    verdict = "" if floor is None else f"floor {floor}×: {'holds' if holds else 'MISSED'}"
    print(
        f"{work:20} {before:8.3f} s, now {now:8.3f} s: {before / now:5.2f}×  {verdict}", flush=True
    )
    return holds


def compare_game(game, sides, folder):
    data = bench.load_states(game, states=STATES)
    arrays = {name: getattr(data, name) for name in ("states", "references", "actions")}
    np.savez(folder / "states.npz", **arrays)
    found = []
    for side in sides:
        python(side, folder, Path(__file__).with_name("one_side.py"), game, "states.npz", "out.npz")
        found.append(dict(np.load(folder / "out.npz")))
    before, now = found
    for index, work in enumerate(("rise", "curves")):
        np.testing.assert_allclose(now[work], before[work], atol=1e-4)
        seconds = before["seconds"][index], now["seconds"][index]
        yield report(f"{work} on {game}", *seconds, FLOORS[game][index])


def busy_seconds():
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def compare_main_job(sides, folder):
    """From an empty cache, in the CPU seconds of the whole machine, which include the workers'."""
    seconds = []
    for name, side in zip(("before", "now"), sides, strict=True):
        start, wall = busy_seconds(), time.perf_counter()
        flags = "--explainers", EXPLAINERS, "--name", name, "--cache", f"cache-{name}"
        python(side, folder, "-m", "bench", "run", "--env", "seaquest", *flags)
        seconds.append(busy_seconds() - start)
        print(f"the main job {name}: {time.perf_counter() - wall:.0f} s of wall time", flush=True)
    yield report("the main job", *seconds, MAIN_JOB_FLOOR)


def main(wanted):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (old := folder / BEFORE).mkdir()
        archive = subprocess.check_output(["git", "archive", BEFORE], cwd=ROOT)
        subprocess.run(["tar", "x"], cwd=old, input=archive, check=True)
        outcomes = []
        for work in wanted or [*FLOORS, "main-job"]:
            if work == "main-job":
                outcomes += compare_main_job((old, ROOT), folder)
            else:
                outcomes += compare_game(work, (old, ROOT), folder)
    return all(outcomes)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
