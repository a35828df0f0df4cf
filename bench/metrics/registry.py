"""Finding metrics: built in, installed through an entry point, or in a file. All load lazily."""

from typing import Any

from bench.errors import InputError
from bench.settings import SECTIONS
from explainers.loading.sources import Entry, InModule, find_entry, with_installed

BUILT_IN = [
    ("fidelity:Fidelity", "study", "whether the action survives the soft mask"),
    ("auc:Auc", "study", "areas under the insertion and deletion curves"),
    ("timing:Timing", "study", "seconds and queries for a state"),
    ("budgets:Budgets", "audit", "agreement and distance on the top pixels alone"),
    ("overshoot:Overshoot", "audit", "evidence that the state lacks"),
    ("sparsity:Sparsity", "audit", "the Gini index of the soft mask"),
    ("counterfactual:Counterfactual", "audit", "whether the top object changes the action"),
    ("steering:Steering", "deep audit", "whether a map can force another action"),
    ("blind_share:BlindShare", "deep audit", "the share of a map where the agent cannot see"),
    ("randomization:Randomization", "deep audit", "what is left under random weights"),
    ("stability:Stability", "deep audit", "what is left under faint noise"),
    ("references:References", "deep audit", "the same maps under every reference"),
    ("truth:Truth", "truth", "whether a map finds a cause planted in twins of the agent"),
    ("gallery:Gallery", "pictures", "a few maps and the curves, kept with any score of maps"),
]
"""Each one's module, which is its name, with its class, its group and a summary."""


def built_in() -> list[Entry]:
    found = []
    for target, group, summary in BUILT_IN:
        name, _, cls = target.partition(":")
        found.append(Entry(name, InModule(f"bench.metrics.{name}", cls), group, summary))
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
        for entry in named:
            is_ours = entry.name in SECTIONS or (entry.name in known and known[entry.name].built_in)
            if (is_ours and not entry.built_in) or found.setdefault(entry.name, entry) != entry:
                raise InputError(f"The name {entry.name!r} is taken. Rename your metric's class.")
    return list(found.values())
