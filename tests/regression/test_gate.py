"""The gate turns red for a real bug, and only then."""

import json
import shutil

import pytest
import torch

import bench
from bench.checks.compare import Tolerance, changes
from bench.metrics.ranking import ranks
from bench.statistics.scores import EnvScores, read_results
from tests.regression import gate


def without_relevance(q, perturbed, action):
    dp = q.softmax(0)[action] - perturbed.softmax(1)[:, action]
    return torch.where(dp > 0, dp, 0)


@pytest.fixture(scope="module")
def baseline():
    (env,) = read_results(gate.BASELINE)
    return env


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """A cache that holds the gate's states, and no map or score."""
    cache = tmp_path_factory.mktemp("replayed")
    bench.load_states("seaquest", preset=gate.PRESET, cache=cache)
    return cache


@pytest.mark.parametrize(
    ("target", "bug", "red"),
    [
        ("bench.metrics.case.ranks", ranks, False),
        ("bench.metrics.case.ranks", lambda saliency, state: ranks(-saliency, state), True),
        ("explainers.methods.sarfa.sarfa", without_relevance, True),
    ],
    ids=["no bug", "reversed sort order", "no relevance term"],
)
@pytest.mark.usefixtures("cli")
def test_the_gate(baseline, replayed, tmp_path, monkeypatch, target, bug, red):
    """A patch is no edit of the source, so each case needs a cache of its own."""
    shutil.copytree(replayed, tmp_path / "cache")
    monkeypatch.setattr(target, bug)
    results = gate.rerun(tmp_path, "sarfa", "--jobs", "1", "--metrics", "fidelity,auc,sparsity")

    checks = gate.checks([EnvScores([baseline.row("sarfa")])], read_results(results))

    measured = [check for check in checks if check.kind not in ("missing", "new")]
    assert len(measured) == 18
    assert any(check.fails(strict=True) for check in measured) == red
    assert bool(gate.moved_under_their_versions([baseline], read_results(results))) == red
    (record,) = results.glob("seaquest/sarfa.*.json")
    content = json.loads(record.read_text())
    content["identity"]["explainer"]["version"] += 1
    record.write_text(json.dumps(content))
    moved = gate.moved_under_their_versions([baseline], read_results(results))
    assert not any(name.startswith("sarfa") for name in moved)


def test_every_check_can_fail_and_the_fresh_fit_fails_on_losing_half_a_score(baseline):
    checks = gate.checks([baseline], [baseline])
    assert {"stability", "blind_share", "pointing", "localization"} < {c.metric for c in checks}
    assert max(check.tolerance for check in checks) <= 0.15
    for check in checks:
        if check.explainer == "visionmask":
            assert check.tolerance < check.baseline / 2, check


def test_no_check_passes_if_its_score_falls_to_zero(baseline):
    checks = gate.checks([baseline], [baseline])
    assert [check for check in checks if 0 < abs(check.baseline) <= check.tolerance] == []


def test_each_rows_own_tolerance_is_used_and_only_tiny_scores_go_ungated(baseline):
    labels = {row.label for row in baseline.rows}
    tolerances = [Tolerance.parse(text) for text in gate.TOLERANCES]
    assert {each.explainer for each in tolerances} <= {"*", *labels}
    for check in changes([baseline], [baseline], tolerances):
        if check.explainer in gate.UNGATED.get(check.metric, []):
            assert 0 < check.baseline <= check.tolerance, check
