"""Perturbation saliency, from Greydanus et al., "Visualizing and Understanding Atari Agents"."""

from torch import Tensor

from explainers.probes import ProbeExplainer


class Greydanus(ProbeExplainer):
    """Half the squared change of the logits. It ignores the action."""

    title = "Greydanus"
    citation = """@inproceedings{greydanus2018visualizing,
  title={Visualizing and Understanding {Atari} Agents},
  author={Greydanus, Samuel and Koul, Anurag and Dodge, Jonathan and Fern, Alan},
  booktitle={ICML}, year={2018}}"""

    def score(self, q: Tensor, perturbed: Tensor, action: int) -> Tensor:
        return 0.5 * (perturbed - q).square().sum(1)
