"""SARFA is from Puri et al. (2020), "Explain Your Move". Logits stand in for Q-values."""

import torch
from torch import Tensor

from explainers.probes import ProbeExplainer
from explainers.targets import log_odds, probability_drop


class Sarfa(ProbeExplainer):
    """A probe scores highly if it lowers the action (specific) and spares the others (relevant)."""

    title = "SARFA"
    version = 2
    citation = """@inproceedings{puri2020explain,
  title={Explain Your Move: Understanding Agent Actions Using Specific and Relevant Feature
    Attribution},
  author={Puri, Nikaash and Verma, Sukriti and Gupta, Piyush and Kayastha, Dhruv and
    Deshmukh, Shripad and Krishnamurthy, Balaji and Singh, Sameer},
  booktitle={ICLR}, year={2020}}"""

    def score(self, q: Tensor, perturbed: Tensor, action: int) -> Tensor:
        return sarfa(q, perturbed, action)


def sarfa(q: Tensor, perturbed: Tensor, action: int) -> Tensor:
    """Return (B,) scores from the (K,) clean and the (B,K) perturbed Q-values.

    A score is the harmonic mean of dp, the fall in the action's probability, and k = 1/(1+KL),
    where KL is the divergence between the other actions' probabilities before and after. It is zero
    if the probability does not fall.
    """
    dp = probability_drop(log_odds(q, action), log_odds(perturbed, action))
    others = torch.arange(len(q), device=q.device) != action
    before = q[others].log_softmax(0)
    after = perturbed[:, others].log_softmax(1)
    divergence = (before.exp() * (before - after)).sum(1)
    k = 1 / (1 + divergence)
    return torch.where(dp > 0, 2 * dp * k / (dp + k), 0)
