"""The soft mask of a map in which zero means no effect."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from bench.metrics.ranking import soft_mask

PLUGINS = """
import torch

import explainers


class Unsigned(explainers.Explainer):
    stochastic = False

    def explain(self, state, action):
        saliency = torch.zeros(state.shape[1:])
        quarter = len(saliency) // 4
        saliency[:quarter], saliency[-quarter:] = 3, -1
        return saliency


class Signed(Unsigned):
    signed = True
"""


@pytest.mark.parametrize(
    ("saliency", "mask"),
    [([-8.0, 0, 1, 4], [0, 0, 0.25, 1]), ([-2.0, -1], [0, 0]), ([0.0, 0], [0, 0]), ([2.0], [1])],
)
def test_the_mask_is_the_positive_part_over_its_maximum(saliency, mask):
    assert soft_mask(np.array(saliency), outputs_mask=False, signed=True).tolist() == mask


@given(arrays(float, (2, 3), elements=st.floats(allow_nan=False, allow_infinity=False)))
def test_only_evidence_for_the_action_is_kept(saliency):
    mask = soft_mask(saliency, outputs_mask=False, signed=True)
    assert not mask[saliency <= 0].any()
    assert mask.max() == (saliency.max() > 0)


def test_a_run_scores_the_mask_that_the_class_declares(cli, tmp_path):
    plugins = tmp_path / "quarters.py"
    plugins.write_text(PLUGINS)
    cli.run(f"{plugins}:Signed,{plugins}:Unsigned", "--metrics", "fidelity")
    areas = cli.table("fidelity").loc[["signed", "unsigned"], "mask_area"]
    # Min–max scaling shows the half of the frame that is zero at a quarter of full strength.
    assert areas.to_dict() == pytest.approx({"signed": 1 / 4, "unsigned": 1 / 4 + 1 / 8})
