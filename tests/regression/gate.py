"""Reruns the committed baseline in an empty cache, and compares strictly. `refresh` rewrites it."""

import shutil
import sys
import tempfile
from pathlib import Path

from bench.cli import run_command
from bench.report import figures
from explainers import registry

HERE = Path(__file__).parent
BASELINE, PRESET = HERE / "baseline", HERE / "preset.toml"
TOLERANCES = [
    "0.005",
    # On another CPU a near tie can change the outcome on a state, which is 1/40 of these,
    "accuracy*=0.03",
    "agreement*=0.03",
    "counterfactual*=0.03",
    # and can be all that an action has.
    "precision*=0.15",
    "recall*=0.15",
    "f1*=0.15",
    # The deep audit has 10 states, and truth has 1 for each rule, before two twins.
    "steering=0.11",
    "blind_share=0.02",
    "randomization=0.02",
    "stability=0.02",
    "localization*=0.03",
    "marked/a*=0.11",
    "marked/d*=0.02",
    "marked/i*=0.02",
    # Training drifts between CPUs.
    "visionmask:insertion*=0.08",
    "visionmask:deletion*=0.04",
    "queries_per_state=0",
]
STRICTLY = ["--strict", *(f"--tolerance={tolerance}" for tolerance in TOLERANCES)]


def rerun(folder, explainers, *more):
    places = ["--out", str(folder), "--cache", str(folder / "cache"), "--name", "gate"]
    if status := run_command(
        ["run", "--preset", str(PRESET), "--explainers", explainers, *places, *more]
    ):
        sys.exit(status)
    return folder / "results" / "gate"


def rerun_all(folder):
    """A fresh fit of VisionMask has only its curves. `frozen` has everything."""
    untrained = [entry.name for entry in registry.built_in() if entry.name != "visionmask"]
    rerun(folder, "visionmask", "--metrics", "auc")
    return rerun(folder, ",".join([*untrained, f"{HERE}/frozen.py:Frozen"]))


if __name__ == "__main__":
    figures.FIGURES.clear()  # They are slow, and hold no score.
    with tempfile.TemporaryDirectory() as scratch:
        results = rerun_all(Path(scratch))
        if sys.argv[1:] != ["refresh"]:
            sys.exit(run_command(["compare", str(BASELINE), str(results), *STRICTLY]))
        shutil.rmtree(BASELINE, ignore_errors=True)
        unwanted = shutil.ignore_patterns("*.npz", "testset.json", ".*")
        shutil.copytree(results, BASELINE, ignore=unwanted)
