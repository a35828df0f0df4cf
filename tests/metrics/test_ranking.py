import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bench.metrics.ranking import ranks, soft_mask, top_share

STATE = np.zeros((1, 2, 3), np.uint8)
maps = arrays(float, (2, 3), elements=st.floats(allow_nan=False, allow_infinity=False))


@given(maps)
def test_ranks_are_a_descending_order(saliency):
    ordered = saliency.ravel()[np.argsort(ranks(saliency, STATE), axis=None)]
    assert ordered.tolist() == sorted(saliency.ravel(), reverse=True)


def test_ties_fall_by_the_state_and_not_by_position_or_value():
    state, flat = np.zeros((1, 9, 9), np.uint8), np.zeros((9, 9))
    assert (ranks(flat, state) == ranks(flat + 5, state)).all()
    assert (ranks(flat, state) != ranks(flat, state + 1)).mean() > 0.9


@given(maps)
def test_any_finite_map_scales_to_the_unit_range(saliency):
    mask = soft_mask(saliency, outputs_mask=False)
    assert (mask.min(), mask.max()) == (0, 0 if saliency.min() == saliency.max() else 1)


def test_scaling_is_min_max_and_spares_masks():
    assert soft_mask(np.array([-3.0, -2, -1]), False) == pytest.approx([0, 0.5, 1])
    assert soft_mask(np.array([0.2, 0.2]), True).tolist() == [0.2, 0.2]


def test_a_budget_counts_live_pixels_and_rounds_up():
    rank, live = np.arange(6).reshape(2, 3), np.array([[0, 1, 1], [1, 1, 1]], bool)
    assert top_share(rank, live, 25).tolist() == [[False, True, True], [False, False, False]]
