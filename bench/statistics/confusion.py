"""Fidelity scores say how well the action on the soft overlay matches that on the state."""

import math

import numpy as np

from bench.statistics.estimates import Estimate, resamples, share_floor

WIDEST = 0.5
"""A score in [0,1] cannot have a larger standard deviation than this."""
RAREST = 0.001
"""An action that no state shows is assumed to be taken on this share of all states."""


def confusion(labels: np.ndarray, predicted: np.ndarray, actions: int) -> np.ndarray:
    """Return the (K,K) confusion matrix, with the labels in rows."""
    return np.bincount(labels * actions + predicted, minlength=actions**2).reshape(actions, actions)


def fidelity(
    hits: np.ndarray, labelled: np.ndarray, predicted: np.ndarray
) -> dict[str, np.ndarray]:
    """Compute every fidelity score, of shape (…), from three (…,K) counts of each action."""
    actions = hits.shape[-1]
    precision = _ratio(hits, predicted).sum(-1)
    recall = _ratio(hits, labelled).sum(-1)
    f1 = _ratio(2 * hits, labelled + predicted).sum(-1)
    accuracy = hits.sum(-1) / labelled.sum(-1)
    occurring = (labelled > 0).sum(-1)  # An action that is never a label scores 0 on all three.
    return {
        "accuracy": accuracy,
        "precision": precision / occurring,
        "recall": recall / occurring,
        "f1": f1 / occurring,
        "precision_all": precision / actions,
        "recall_all": recall / actions,
        "f1_all": f1 / actions,
        "f1_harmonic": _ratio(2 * precision * recall, precision + recall) / actions,
        "accuracy_ovr": 1 - 2 * (1 - accuracy) / actions,
    }


def estimate_fidelity(
    labels: np.ndarray, predicted: np.ndarray, episodes: np.ndarray, actions: int
) -> dict[str, Estimate]:
    """Estimate every fidelity score from the actions and episodes of n states."""
    names, groups = np.unique(episodes, return_inverse=True)
    counts = np.zeros((3, len(names), actions))
    np.add.at(counts[0], (groups, labels), labels == predicted)
    np.add.at(counts[1], (groups, labels), 1)
    np.add.at(counts[2], (groups, predicted), 1)
    scores = fidelity(*(resamples(len(names)) @ counts))
    floors = _floors(labelled=counts[1].sum(0), predicted=counts[2].sum(0))
    return {name: Estimate(values, len(names), floors[name]) for name, values in scores.items()}


def _floors(labelled: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Compute the error that resampling cannot show, from the (K,) counts of each action.

    A mean over actions weighs one seen twice like one seen 400 times. So each action's score has
    the floor of a share of its own few states, and one more action may have been missed altogether.
    """
    states = int(labelled.sum())
    actions = len(labelled)
    occurs = labelled > 0
    missed = 0.0 if occurs.all() else WIDEST * math.sqrt((1 - RAREST) ** states)

    def summed(counts: np.ndarray) -> float:
        each = (min(share_floor(max(count, 1)), WIDEST) for count in counts[occurs])
        return math.hypot(missed, *each)

    totals = {
        "precision": summed(predicted),
        "recall": summed(labelled),
        "f1": summed((labelled + predicted) / 2),
    }
    return {
        "accuracy": share_floor(states),
        "accuracy_ovr": 2 * share_floor(states) / actions,
        "f1_harmonic": max(totals.values()) / actions,
        **{name: total / occurs.sum() for name, total in totals.items()},
        **{f"{name}_all": total / actions for name, total in totals.items()},
    }


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divide elementwise, giving 0 where the divisor is 0."""
    return np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom > 0)
