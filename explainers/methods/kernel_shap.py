"""Kernel SHAP, from Lundberg and Lee, "A Unified Approach to Interpreting Model Predictions".

The coalitions and the regression are Captum's. The players are those of LIME's segments that
differ from the reference: any other has a Shapley value of zero, and would only add noise.
"""

import torch
from torch import Tensor

from explainers.masking import live_pixels
from explainers.methods.captum import attr, seeded, with_captum
from explainers.methods.segments import SegmentExplainer


class KernelShap(SegmentExplainer):
    """Gives each pixel its segment's Shapley value for the action's probability."""

    title = "Kernel SHAP"
    citation = with_captum("""@inproceedings{lundberg2017unified,
  title={A Unified Approach to Interpreting Model Predictions},
  author={Lundberg, Scott M. and Lee, Su-In},
  booktitle={NeurIPS}, year={2017}}""")

    def explain(self, state: Tensor, action: int) -> Tensor:
        segments = torch.from_numpy(self.segment(state))
        players = segments[live_pixels(state, self.reference(state)).cpu()].unique()
        values = torch.zeros(int(segments.max()) + 1, dtype=torch.float64)
        if len(players):
            values[players] = self._shapley_values(state, action, segments, players)
        return values[segments].to(state.device)

    def _shapley_values(
        self, state: Tensor, action: int, segments: Tensor, players: Tensor
    ) -> Tensor:
        scale = 1.0

        def worth(coalitions: Tensor) -> Tensor:
            """Captum asks once, with the full coalition first. It regresses in float32, so the
            changes are scaled to at most 1."""
            nonlocal scale
            kept = torch.ones(len(coalitions), int(segments.max()) + 1)
            kept[:, players] = coalitions
            changes = self.changes(state, action, segments, kept)
            scale = float(changes.abs().max()) or 1.0
            return changes / scale

        if len(players) == 1:  # Captum cannot sample the coalitions of a single player.
            shares = -worth(torch.tensor([[1.0], [0.0]]))[1:]
        else:
            shap = attr().KernelShap(worth)
            with seeded(self.seed):
                shares = shap.attribute(
                    torch.ones(1, len(players)),
                    n_samples=self.options.samples,
                    perturbations_per_eval=self.options.samples,
                    return_input_shape=False,
                )[0]
        return scale * shares.double()
