"""The gate turns red for a real bug, and only then."""

import shutil

import pytest
import torch

from bench.metrics.ranking import ranks
from tests.regression import gate


def without_relevance(q, perturbed, action):
    dp = q.softmax(0)[action] - perturbed.softmax(1)[:, action]
    return torch.where(dp > 0, dp, 0)


@pytest.mark.parametrize(
    ("target", "bug", "status"),
    [
        ("bench.engine.measures.ranks", ranks, 0),
        ("bench.engine.measures.ranks", lambda saliency, state: ranks(-saliency, state), 1),
        ("explainers.methods.sarfa.sarfa", without_relevance, 1),
    ],
    ids=["no bug", "reversed sort order", "no relevance term"],
)
def test_the_gate(cli, tmp_path, monkeypatch, target, bug, status):
    baseline = tmp_path / "baseline" / "seaquest"
    baseline.mkdir(parents=True)
    for path in gate.BASELINE.glob("seaquest/sarfa.*"):
        shutil.copy(path, baseline)
    monkeypatch.setattr(target, bug)
    candidate = gate.rerun(tmp_path, "sarfa", "--jobs", "1")

    flags = [flag for flag in gate.STRICTLY if "visionmask" not in flag]
    ran = cli("compare", baseline.parent, candidate, *flags)

    assert ran.status == status, ran.out
    assert "missing" not in ran.out
