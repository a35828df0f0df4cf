"""Whether the agent keeps its action on the soft overlay."""

from typing import Any

from bench.metrics.base import Case, Metric
from bench.metrics.ranking import is_constant
from bench.store.columns import unit_column

FROM_CONFUSION = {
    "accuracy": "Accuracy",
    "precision": "Precision",
    "recall": "Recall",
    "f1": "F1",
    "precision_all": "Precision, all actions",
    "recall_all": "Recall, all actions",
    "f1_all": "F1, all actions",
    "f1_harmonic": "F1, harmonic",
    "accuracy_ovr": "Accuracy, one vs rest",
}
"""Reports work these out from `predicted`, by the formulas in `bench.statistics.confusion`."""


class Fidelity(Metric):
    """Whether the agent keeps its action on the soft overlay."""

    name = "fidelity"
    columns = (
        *(
            unit_column("fidelity", name, title, "higher", aggregate="confusion")
            for name, title in FROM_CONFUSION.items()
        ),
        unit_column("fidelity", "mask_area", "Mask area", "none"),
        unit_column("fidelity", "degenerate", "Constant maps", "none"),
    )

    def measure(self, case: Case) -> dict[str, Any]:
        clean, masked = case.clean_and_masked([case.mask])
        return {
            "confidence": clean[case.action],
            "predicted": masked.argmax(),
            "mask_area": case.mask.mean(),
            "degenerate": int(is_constant(case.saliency)),
        }
