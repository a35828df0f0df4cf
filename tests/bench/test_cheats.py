"""Tests of the benchmark itself: the audit exposes cheats, and spares the truth."""

import pytest

from bench.report.verdicts import summarise_verdicts
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import read_results

BLIND = {"ignores the weights", "marks unseen pixels"}
CHEATS = {
    "AllOnes": {"constant maps", "controls"},
    "FaintForeground": {"controls", "marks unseen pixels"},
    "Edges": BLIND,
    "FixedAverage": BLIND,
    "Forcing": {"overshoot"},
    "LearnedBlindly": BLIND,
}


def exposures(cli):
    """Each explainer's failed tests, and the cautions on its insertion."""
    (standings,) = map(EnvLeaderboard, read_results(cli.results()))
    return {
        label: {fault.text for fault in summarise_verdicts(standings, label).faults}
        | set(standings.cautions(label, "insertion@0.25"))
        for label in standings.explainers
    }


def test_each_cheat_is_exposed_on_a_real_agent(cli, plugins):
    specs = ",".join(f"{plugins}/cheats.py:{name}" for name in CHEATS)
    sizes = "--states", 20, "--set", "audit.states=20", "--set", "curve.max_points=8"
    metrics = "fidelity,auc,overshoot,blind_share,randomization"
    cli.run(specs, "--metrics", metrics, *sizes, env="seaquest")
    found = exposures(cli)
    for name, rules in CHEATS.items():
        assert rules <= found[name.lower()], name


def test_forcing_is_seen_to_steer_mario(cli, plugins, published):
    """Seaquest's agent never takes most of its 18 actions, so it is hard to steer there."""
    pytest.importorskip("gym_super_mario_bros")
    published("mario/ppo_super_mario_bros_1_1")
    flags = "--metrics", "auc,steering", "--states", 10, "--set", "curve.max_points=8"
    sizes = {"train": 40, "valid": 5, "test": 10, "train_episodes": 1, "max_steps": 60}
    few = [f"--set=collect.{name}={size}" for name, size in sizes.items()]
    cli.run(f"{plugins}/cheats.py:Forcing", *flags, *few, env="mario")
    assert "steering" in exposures(cli)["forcing"]


def test_the_oracle_draws_no_adverse_verdict_and_beats_random(cli, plugins):
    cli.run(f"{plugins}/simple.py:Oracle", "--metrics", "auc,audit")
    assert exposures(cli) == {"oracle": set()}
    audit = cli.table("audit")
    assert audit.loc["oracle", ["blind_share", "steering", "agreement@25"]].tolist() == [0, 0, 1]
    assert audit.loc["contrast", "randomization"] == pytest.approx(1)
    assert audit.loc["random", "agreement@25"] < 0.8
    assert cli.table("audit", "n").loc[
        "ones", ["blind_share", "steering", "sparsity"]
    ].tolist() == [0, 10, 12]
