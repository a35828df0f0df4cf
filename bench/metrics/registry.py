"""Finding metrics: built in, installed through an entry point, or in a file. All load lazily."""

from explainers.loading.catalog import Entry, with_installed
from explainers.loading.sources import InModule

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
    """The built-in and the installed metrics, by name."""
    return with_installed("metric", built_in())
