"""How well the action on the soft overlay matches the action on the state."""

import numpy as np


def confusion(labels: np.ndarray, predicted: np.ndarray, actions: int) -> np.ndarray:
    """(K,K) counts, with labels in rows."""
    return np.bincount(labels * actions + predicted, minlength=actions**2).reshape(actions, actions)


def fidelity(counts: np.ndarray) -> dict[str, np.ndarray]:
    """Every fidelity score of (…,K,K) confusion matrices, each of shape (…)."""
    hits = np.diagonal(counts, axis1=-2, axis2=-1)
    labelled, predicted = counts.sum(-1), counts.sum(-2)
    precision, recall = _ratio(hits, predicted), _ratio(hits, labelled)
    f1 = _ratio(2 * hits, labelled + predicted)
    accuracy = hits.sum(-1) / labelled.sum(-1)
    occurring = (labelled > 0).sum(-1)  # An action that is never a label scores 0 on all three.
    precision_all, recall_all = precision.mean(-1), recall.mean(-1)
    return {
        "accuracy": accuracy,
        "precision": precision.sum(-1) / occurring,
        "recall": recall.sum(-1) / occurring,
        "f1": f1.sum(-1) / occurring,
        "precision_all": precision_all,
        "recall_all": recall_all,
        "f1_all": f1.mean(-1),
        "f1_harmonic": _ratio(2 * precision_all * recall_all, precision_all + recall_all),
        "accuracy_ovr": 1 - 2 * (1 - accuracy) / counts.shape[-1],
    }


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom > 0)
