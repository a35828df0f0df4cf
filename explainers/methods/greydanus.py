"""This is the saliency of Greydanus et al. (2018), "Visualizing and Understanding Atari Agents"."""

from torch import Tensor

from explainers.probes import ProbeExplainer


class Greydanus(ProbeExplainer):
    """A probe scores half the squared change of the logits, whichever action is explained."""

    title = "Greydanus"
    citation = """@inproceedings{greydanus2018visualizing,
  title={Visualizing and Understanding {Atari} Agents},
  author={Greydanus, Samuel and Koul, Anurag and Dodge, Jonathan and Fern, Alan},
  booktitle={ICML}, year={2018}}"""

    def score(self, q: Tensor, perturbed: Tensor, action: int) -> Tensor:
        return 0.5 * (perturbed - q).square().sum(1)
