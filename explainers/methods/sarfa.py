"""SARFA, from Puri et al., "Explain Your Move". Logits stand in for Q-values."""

import torch
from torch import Tensor

from explainers.probes import ProbeExplainer
from explainers.targets import log_odds, probability_drop


class Sarfa(ProbeExplainer):
    """Rewards a probe that lowers the action (specific) and spares the others (relevant)."""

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
    """(K,) clean and (B,K) perturbed Q-values to (B,) harmonic means of dP and k."""
    dp = probability_drop(log_odds(q, action), log_odds(perturbed, action))
    others = torch.arange(len(q), device=q.device) != action
    before, after = q[others].log_softmax(0), perturbed[:, others].log_softmax(1)
    k = 1 / (1 + (before.exp() * (before - after)).sum(1))
    return torch.where(dp > 0, 2 * dp * k / (dp + k), 0)
