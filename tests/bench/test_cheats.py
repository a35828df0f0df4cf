"""Tests of the benchmark itself: the audit exposes cheats, and spares the truth."""

import pytest

from bench.report.verdicts import verdicts
from bench.results.reading import read_results
from bench.results.standings import Standings

CHEATS = {
    "AllOnes": {"constant", "controls"},
    "FaintForeground": {"controls", "blind"},
    "Edges": {"randomization", "blind"},
    "FixedAverage": {"randomization", "blind"},
    "Forcing": {"overshoot"},
    "LearnedBlindly": {"randomization", "blind"},
}


def adverse_rules(cli):
    (game,) = read_results(cli.results())
    found = {row.label: verdicts(row, Standings(game)) for row in game.explainers}
    return {label: {v.rule for v in own if v.tone == "adverse"} for label, own in found.items()}


def test_each_cheat_is_exposed_on_a_real_agent(cli, plugins):
    specs = ",".join(f"{plugins}/cheats.py:{name}" for name in CHEATS)
    sizes = "--states", 20, "--set", "audit.states=20", "--set", "curve.max_points=8"
    cli.run(specs, "--metrics", "fidelity,auc,audit", *sizes, env="seaquest")
    found = adverse_rules(cli)
    for name, rules in CHEATS.items():
        assert rules <= found[name.lower()], name


def test_forcing_is_seen_to_steer_mario(cli, plugins, published):
    """Seaquest's agent never takes most of its 18 actions, so it is hard to steer there."""
    pytest.importorskip("gym_super_mario_bros")
    published("mario/ppo_super_mario_bros_1_1")
    flags = "--metrics", "audit", "--states", 10, "--set", "curve.max_points=8"
    cli.run(f"{plugins}/cheats.py:Forcing", *flags, env="mario")
    assert "steering" in adverse_rules(cli)["forcing"]


def test_the_oracle_draws_no_adverse_verdict_and_beats_random(cli, plugins):
    ran = cli.run(f"{plugins}/simple.py:Oracle", "--metrics", "audit")
    assert adverse_rules(cli) == {"oracle": set()}
    assert "Beats the best control" in ran.out
    audit = cli.table("audit")
    assert audit.loc["oracle", ["blind_share", "steering", "agreement@25"]].tolist() == [0, 0, 1]
    assert audit.loc["contrast", "randomization"] == pytest.approx(1)
    assert audit.loc["random", "agreement@25"] < 0.8
    assert cli.table("audit", "n").loc[
        "ones", ["blind_share", "steering", "sparsity"]
    ].tolist() == [0, 10, 12]
