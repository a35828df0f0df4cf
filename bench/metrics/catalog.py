"""Every metric's name, table and direction. docs/metrics.md has the formulas."""

from dataclasses import dataclass
from typing import Literal

VERSION = 1
"""Raise it when a definition changes: results of two versions never share a table."""

FRACTIONS = (0.25, 0.5, 1.0)
BUDGETS = (10, 25, 50)
HIGHER, LOWER, NEITHER = 1, -1, 0


@dataclass(frozen=True)
class Metric:
    name: str
    table: Literal["fidelity", "auc", "timing", "audit"]
    title: str
    direction: int
    against_controls: bool = False
    """Whether beating the controls means anything. It does not for fidelity: `ones` wins it."""
    bounds: tuple[float, float] = (0.0, 1.0)


_ANY = (0.0, float("inf"))
METRICS = {
    metric.name: metric
    for metric in (
        Metric("accuracy", "fidelity", "Accuracy", HIGHER),
        Metric("precision", "fidelity", "Precision", HIGHER),
        Metric("recall", "fidelity", "Recall", HIGHER),
        Metric("f1", "fidelity", "F1", HIGHER),
        Metric("precision_all", "fidelity", "Precision, all actions", HIGHER),
        Metric("recall_all", "fidelity", "Recall, all actions", HIGHER),
        Metric("f1_all", "fidelity", "F1, all actions", HIGHER),
        Metric("f1_harmonic", "fidelity", "F1, harmonic", HIGHER),
        Metric("accuracy_ovr", "fidelity", "Accuracy, one vs rest", HIGHER),
        Metric("mask_area", "fidelity", "Mask area", NEITHER),
        Metric("degenerate", "fidelity", "Constant maps", NEITHER),
        *(
            Metric(f"{kind}@{fraction}", "auc", f"{kind[:3]}@{fraction}", direction, True)
            for fraction in FRACTIONS
            for kind, direction in (("deletion", LOWER), ("insertion", HIGHER))
        ),
        Metric("seconds_per_state", "timing", "Seconds per state", LOWER, bounds=_ANY),
        Metric("queries_per_state", "timing", "Queries per state", LOWER, bounds=_ANY),
        Metric("fit_seconds", "timing", "Fit (s)", NEITHER, bounds=_ANY),
        Metric("total_seconds", "timing", "Test split (s)", LOWER, bounds=_ANY),
        *(Metric(f"agreement@{b}", "audit", f"agree@{b}", HIGHER, True) for b in BUDGETS),
        *(Metric(f"distance@{b}", "audit", f"dist@{b}", LOWER, True) for b in BUDGETS),
        Metric("overshoot", "audit", "overshoot", NEITHER, bounds=(-1.0, 1.0)),
        Metric("sparsity", "audit", "sparsity", NEITHER),
        Metric("counterfactual_flip", "audit", "flip", HIGHER),
        Metric("counterfactual_flip_random", "audit", "flip, random", NEITHER),
        Metric("steering", "audit", "steering", NEITHER),
        Metric("blind_share", "audit", "blind share", LOWER),
        Metric("randomization", "audit", "randomization", LOWER),
        Metric("stability", "audit", "stability", NEITHER, bounds=(-1.0, 1.0)),
    )
}

SECONDS = ("seconds_per_state", "fit_seconds", "total_seconds")
"""They depend on the machine."""

HEADLINES = ("insertion@0.25", "deletion@0.25", "agreement@25", "distance@25")
"""One metric of each kind that is judged against the controls."""
