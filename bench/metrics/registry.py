"""Finding metrics: built in, installed through an entry point, or in a file. All load lazily."""

from typing import Any

from bench.errors import InputError
from bench.settings import SECTIONS
from explainers.loading.sources import Entry, InModule, find_entry, with_installed

BUILT_IN = [
    ("fidelity", "fidelity:Fidelity", "study", "whether the action survives the soft mask"),
    ("auc", "curves:Auc", "study", "areas under the insertion and deletion curves"),
    ("timing", "timing:Timing", "study", "seconds and queries for a state"),
    ("budgets", "audit:Budgets", "audit", "agreement and distance on the top pixels alone"),
    ("overshoot", "curves:Overshoot", "audit", "evidence that the state lacks"),
    ("sparsity", "audit:Sparsity", "audit", "the Gini index of the soft mask"),
    (
        "counterfactual",
        "audit:Counterfactual",
        "audit",
        "whether the top object changes the action",
    ),
    (
        "steering",
        "altered_questions:Steering",
        "deep audit",
        "whether a map can force another action",
    ),
    (
        "blind_share",
        "altered_agents:BlindShare",
        "deep audit",
        "the share of a map where the agent cannot see",
    ),
    (
        "randomization",
        "altered_agents:Randomization",
        "deep audit",
        "what is left under random weights",
    ),
    ("stability", "altered_questions:Stability", "deep audit", "what is left under faint noise"),
    (
        "references",
        "altered_questions:References",
        "deep audit",
        "the same maps under every reference",
    ),
    ("truth", "truth:Planted", "truth", "whether a map finds a planted cause; it includes `real`"),
    ("real", "truth:Real", "truth", "whether a map finds a real cause, in the real agent"),
    ("frames", "curves:FrameCurves", "frames", "the curves over the pixels of single frames"),
    (
        "prediction",
        "prediction:Prediction",
        "ranking",
        "whether a map predicts the effect of edits that it does not choose",
    ),
    (
        "gallery",
        "gallery:Gallery",
        "pictures",
        "a few maps and the curves, kept with any score of maps",
    ),
]
"""Each one's name, module and class, group and summary."""


def built_in() -> list[Entry]:
    """Return the built-in metrics, in the order of their columns."""
    found = []
    for name, target, group, summary in BUILT_IN:
        module, _, cls = target.partition(":")
        found.append(Entry(name, InModule(f"bench.metrics.{module}", cls), group, summary))
    return found


def entries() -> dict[str, Entry]:
    """Return the built-in and the installed metrics, by name."""
    return with_installed("metric", built_in())


def find_metrics(specs: list[Any], deep: bool = True) -> list[Entry]:
    """Find metrics by their names, `audit`, `file.py:Class` or their classes. It imports none."""
    if not specs:
        raise InputError("--metrics is empty. Give names, such as fidelity,auc.")
    known = entries()
    found: dict[str, Entry] = {}
    for spec in specs:
        if isinstance(spec, str) and spec.strip().lower() == "audit":
            groups = ("audit", "deep audit") if deep else ("audit",)
            named = [entry for entry in known.values() if entry.group in groups]
        else:
            named = [find_entry("metric", spec, known, "audit")]
        if named == [known["truth"]]:
            named.append(known["real"])
        for entry in named:
            is_ours = entry.name in SECTIONS or (entry.name in known and known[entry.name].built_in)
            if (is_ours and not entry.built_in) or found.setdefault(entry.name, entry) != entry:
                raise InputError(f"The name {entry.name!r} is taken. Rename your metric's class.")
    return list(found.values())
