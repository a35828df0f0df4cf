"""Whether the agent keeps its action on the soft overlay."""

from typing import Any

import numpy as np

from bench.metrics.base import Case, FewMasks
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


class Fidelity(FewMasks):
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

    def masks(self, case: Case) -> list[np.ndarray]:
        return [case.mask]

    def score(self, case: Case, clean: np.ndarray, masked: np.ndarray) -> dict[str, Any]:
        return {
            "confidence": clean[case.action],
            "predicted": masked[0].argmax(),
            "mask_area": case.mask.mean(),
            "degenerate": int(is_constant(case.saliency)),
        }
