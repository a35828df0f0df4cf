"""Reruns the committed baseline in an empty cache, and compares strictly. `refresh` rewrites it."""

import shutil
import sys
import tempfile
from pathlib import Path

from bench.checks.compare import Tolerance, changes, to_text
from bench.cli.commands import run_command
from bench.statistics.scores import EnvScores, RowScores, read_results
from bench.store.sameness import same_across_envs, same_definition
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
    # These divide the same sums by all 18 actions, in place of the 5 that occur.
    "*_all=0.042",
    "f1_harmonic=0.042",
    # The deep audit has 10 states, and truth has 1 for each rule, before two twins.
    "steering=0.11",
    "blind_share=0.02",
    "randomization=0.02",
    "stability=0.02",
    "localization*=0.03",
    "marked/a*=0.11",
    "marked/d*=0.02",
    "marked/i*=0.02",
    # These scores are close to 0. They are means of smooth values, which rounding barely moves.
    "integrated-gradients:mask_area=0.0005",
    "deeplift:mask_area=0.0005",
    "input-x-gradient:mask_area=0.0005",
    "masked-gradients:mask_area=0.0005",
    "deeplift:marked/deletion*=0.002",
    # So are these, and a control's map does not depend on the agent's arithmetic at all.
    "random:marked/insertion*=0.005",
    "ones:marked/insertion*=0.005",
    "random:stability=0.001",
    "random:prediction@*=0.0004",
    "contrast:overshoot=0.001",
    # Training drifts between CPUs.
    "visionmask:insertion*=0.08",
    "visionmask:deletion*=0.04",
    "fastshap:insertion*=0.08",
    "fastshap:deletion*=0.03",
    "queries_per_state=0",
]
UNGATED = {
    # Each of these scores is as small as what one near tie can change, so no tolerance could both
    # allow for another CPU and notice its loss. Other rows gate the same columns.
    "steering": [
        "lime",
        "rise",
        "integrated-gradients",
        "occlusion",
        "kernel-shap",
        "random",
        "input-x-gradient",
        "masked-gradients",
    ],
    "marked/accuracy": [
        "integrated-gradients",
        "smoothgrad",
        "frozen",
        "random",
        "masked-gradients",
    ],
    "localization@either": ["sarfa"],
    "f1": ["gradcam"],
    "f1_all": ["gradcam"],
}


def checks(baseline, candidate):
    """Compare two lists of envs' scores, with those tolerances that cover some of the baseline."""
    scores = [(each.explainer, each.metric) for each in changes(baseline, baseline, [])]
    tolerances = [Tolerance.parse(text) for text in TOLERANCES]
    tolerances = [each for each in tolerances if any(each.covers(*score) for score in scores)]
    found = changes(baseline, candidate, tolerances)
    return [check for check in found if check.explainer not in UNGATED.get(check.metric, [])]


def moved_under_their_versions(baseline, candidate):
    """Name the scores that moved, though their explainer and metric have the old definitions."""
    (old,), (new,) = baseline, candidate
    rows = []
    for row in old.rows:
        now = next((each for each in new.rows if each.label == row.label), None)
        if now and same_definition(row.record.identity.explainer, now.record.identity.explainer):
            results = [_as_defined_in(result, now.record) for result in row.results]
            rows.append(RowScores(results, row.folder))
    found = checks([EnvScores(rows)], candidate)
    moved = [c for c in found if c.kind not in ("new", "missing") and c.fails(strict=True)]
    return [f"{check.explainer}'s {check.metric}" for check in moved]


def _as_defined_in(result, record):
    """Leave out the measurements whose metric has another definition in `record`."""
    kept = {}
    for name, measured in result.record.measurements.items():
        now = record.measurements.get(name)
        if now and same_across_envs(measured.identity, now.identity):
            kept[name] = measured
    return result.updated(measurements=kept)


def rerun(folder, explainers, *more):
    places = ["--out", str(folder), "--cache", str(folder / "cache"), "--name", "gate"]
    if status := run_command(
        ["run", "--preset", str(PRESET), "--explainers", explainers, *places, *more]
    ):
        sys.exit(status)
    return folder / "results" / "gate"


def rerun_all(folder):
    """Fresh fits and the stock LIME have only their curves. `frozen` has everything."""
    entries = [entry for entry in registry.built_in() if entry.group != "variant"]
    untrained = [entry.name for entry in entries if entry.name not in ("visionmask", "fastshap")]
    rerun(folder, "visionmask,fastshap,lime-stock", "--metrics", "auc")
    return rerun(folder, ",".join([*untrained, f"{HERE}/frozen.py:Frozen"]))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = rerun_all(Path(scratch))
        if sys.argv[1:] != ["refresh"]:
            found = checks(read_results(BASELINE), read_results(results))
            print(to_text(found, strict=True))
            sys.exit(1 if any(check.fails(strict=True) for check in found) else 0)
        if moved := moved_under_their_versions(read_results(BASELINE), read_results(results)):
            sys.exit(f"Raise the version of each explainer or metric: {', '.join(moved)}")
        shutil.rmtree(BASELINE, ignore_errors=True)
        unwanted = shutil.ignore_patterns("*.npz", "testset.json", ".*")
        shutil.copytree(results, BASELINE, ignore=unwanted)
