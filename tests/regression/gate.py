"""Reruns the committed baseline in an empty cache, and compares strictly. `refresh` rewrites it."""

import shutil
import sys
import tempfile
from pathlib import Path

from safetensors.torch import save_file

from agents import find_game
from bench.cli import run_command
from bench.engine.cache import Cache
from bench.engine.rows import choose, resolve_row
from bench.engine.scheduler import Scheduler
from bench.engine.setup import Fit, Setup
from bench.engine.subject import Subject
from bench.settings import resolve_settings
from bench.testsets.export import prepare

HERE = Path(__file__).parent
BASELINE, PRESET = HERE / "baseline", HERE / "preset.toml"
TOLERANCES = [
    "0.005",
    # On another CPU a near tie can change the action on a state, which is 1/40 of these.
    "accuracy*=0.03",
    "agreement*=0.03",
    "counterfactual*=0.03",
    # One state can be all that an action has.
    "precision*=0.15",
    "recall*=0.15",
    "f1*=0.15",
    "visionmask:*=0.3",
    "visionmask:insertion*=0.08",
    "visionmask:deletion*=0.08",
    "visionmask:mask_area=0.05",
    "queries_per_state=0",
]
STRICTLY = ["--strict", *(f"--tolerance={tolerance}" for tolerance in TOLERANCES)]


def rerun(folder, explainers=f"all,{HERE}/frozen.py:Frozen", *more):
    places = ["--out", str(folder), "--cache", str(folder / "cache"), "--name", "gate"]
    if status := run_command(
        ["run", "--preset", str(PRESET), "--explainers", explainers, *places, *more]
    ):
        sys.exit(status)
    return folder / "results" / "gate"


def freeze(cache):
    """Fit VisionMask as the preset does, on the training split, and store its weights."""
    settings, scheduler = resolve_settings(str(PRESET)), Scheduler(Cache(cache))
    data = prepare(Subject.load(find_game("seaquest"), None, None, cache), settings, scheduler)
    (choice,) = choose("visionmask", with_controls=False)
    fit = Fit(Setup(data, resolve_row(choice, "seaquest", settings, {}), settings.seeds[0]))
    scheduler.run([fit], "freezing")
    save_file(fit.state_dict(scheduler.cache), HERE / "visionmask.safetensors")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if sys.argv[1:] != ["refresh"]:
            sys.exit(run_command(["compare", str(BASELINE), str(rerun(Path(scratch))), *STRICTLY]))
        freeze(Path(scratch, "cache"))
        results = rerun(Path(scratch))
        shutil.rmtree(BASELINE, ignore_errors=True)
        shutil.copytree(results, BASELINE, ignore=shutil.ignore_patterns("*.npz", "testset.json"))
