"""The gate turns red for a real bug, and only then."""

import shutil

import pytest
import torch

from bench.compare import Tolerance, changes
from bench.metrics.ranking import ranks
from bench.statistics.scores import read_results
from tests.regression import gate


def without_relevance(q, perturbed, action):
    dp = q.softmax(0)[action] - perturbed.softmax(1)[:, action]
    return torch.where(dp > 0, dp, 0)


@pytest.mark.parametrize(
    ("target", "bug", "status"),
    [
        ("bench.metrics.case.ranks", ranks, 0),
        ("bench.metrics.case.ranks", lambda saliency, state: ranks(-saliency, state), 1),
        ("explainers.methods.sarfa.sarfa", without_relevance, 1),
    ],
    ids=["no bug", "reversed sort order", "no relevance term"],
)
def test_the_gate(cli, tmp_path, monkeypatch, target, bug, status):
    """A patch is no edit of the source, so each case needs a cache of its own."""
    baseline = tmp_path / "baseline" / "seaquest"
    baseline.mkdir(parents=True)
    for path in gate.BASELINE.glob("seaquest/sarfa.*"):
        shutil.copy(path, baseline)
    monkeypatch.setattr(target, bug)
    candidate = gate.rerun(tmp_path, "sarfa", "--jobs", "1", "--metrics", "fidelity,auc,sparsity")

    flags = [flag for flag in gate.STRICTLY if "visionmask" not in flag]
    ran = cli("compare", baseline.parent, candidate, *flags)

    failed = [line for line in ran.out.splitlines() if "FAIL:" in line and "missing" not in line]
    assert bool(failed) == bool(status), ran.out


def test_every_check_can_fail_and_the_fresh_fit_fails_on_losing_half_a_score():
    (game,) = read_results(gate.BASELINE)
    checks = changes([game], [game], [Tolerance.parse(text) for text in gate.TOLERANCES])
    assert {"stability", "blind_share", "pointing", "localization"} < {c.metric for c in checks}
    assert max(check.tolerance for check in checks) <= 0.15
    for check in checks:
        if check.explainer == "visionmask":
            assert check.tolerance < check.baseline / 2, check
