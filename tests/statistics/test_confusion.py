import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import precision_recall_fscore_support

from bench.statistics.confusion import confusion, fidelity


def scores(counts):
    return fidelity(np.diag(counts), labelled=counts.sum(1), predicted=counts.sum(0))


def test_a_hand_worked_confusion_matrix():
    # Action 2 is predicted but never a label, and action 3 never occurs.
    counts = confusion(np.array([0, 0, 0, 0, 1, 1]), np.array([0, 0, 0, 1, 1, 2]), 4)
    assert counts[:2].tolist() == [[3, 1, 0, 0], [0, 1, 1, 0]]
    assert scores(counts) == pytest.approx(
        {
            "accuracy": 4 / 6,
            "precision": (1 + 1 / 2) / 2,
            "recall": (3 / 4 + 1 / 2) / 2,
            "f1": (6 / 7 + 1 / 2) / 2,
            "precision_all": 3 / 8,
            "recall_all": 5 / 16,
            "f1_all": (6 / 7 + 1 / 2) / 4,
            "f1_harmonic": 15 / 44,
            "accuracy_ovr": (5 / 6 + 4 / 6 + 5 / 6 + 1) / 4,
        }
    )


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1, max_size=40))
def test_scores_equal_scikit_learns(pairs):
    labels, predicted = np.array(pairs).T
    found = scores(confusion(labels, predicted, 5))
    for classes, names in (
        (np.unique(labels), ["precision", "recall", "f1"]),
        (range(5), ["precision_all", "recall_all", "f1_all"]),
    ):
        expected = precision_recall_fscore_support(
            labels, predicted, labels=classes, average="macro", zero_division=0
        )
        assert [found[name] for name in names] == pytest.approx(expected[:3])
