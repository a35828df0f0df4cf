"""Today's code beside commit c660b4b, on real states and one thread. Keep the machine idle.

    python -m tests.benchmarks.floors [GAME ...] [main-job]

It exits 1 if a ratio is under its floor, or if the two sides' results differ.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import bench
from bench.launch import ROOT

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


def compare_main_job(sides, folder):
    """In CPU seconds, from an empty cache. With one job, all the work is in one process."""
    seconds = []
    for name, side in zip(("before", "now"), sides, strict=True):
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        flags = "--explainers", EXPLAINERS, "--jobs", 1, "--name", name, "--cache", f"cache-{name}"
        python(side, folder, "-m", "bench", "run", "--env", "seaquest", *flags)
        seconds.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start)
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
