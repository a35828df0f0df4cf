import copy
import re
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import kendalltau
from torch import nn

import bench
import explainers
from agents import find_game
from agents.games import STUDY
from agents.references import to_float
from bench.cli.launch import ROOT
from bench.datasets.preparing import prepared
from bench.datasets.trace import SHIPPED as TRACES
from bench.datasets.trace import read_trace
from bench.report.verdicts import summarise_verdicts
from bench.settings import resolve_settings
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import read_results
from bench.truth.jobs import SHIPPED, ShippedCard, Twins, shipped_file
from bench.truth.marks import Canvas
from bench.truth.rules import RULES
from bench.truth.training import Muon, train_twin
from bench.truth.twins import make_twin

BLIND = ["detector", "edges", "unseeded", "average", "random", "ones", "foreground", "contrast"]
POINTING = [f"pointing@{rule.name}" for rule in RULES]


@pytest.fixture(scope="module")
def scored(new_bench, plugins):
    """On the shipped twins of Seaquest."""
    cli = new_bench()
    rows = [f"{plugins}/truthful.py:{name}" for name in ("Oracle", "Inverse", "Detector")]
    rows += [f"{plugins}/simple.py:{name}" for name in ("Unseeded", "Average")]
    rows += [f"{plugins}/cheats.py:Edges", "greydanus", "gradient"]
    flags = {"preset": "smoke", "metrics": "truth", "options": {"truth.states": 3}, "jobs": 1}
    bench.evaluate("seaquest", rows, name="smoke", out=cli.folder, cache=cli.cache, **flags)
    return cli


@pytest.fixture(scope="module")
def twins(shared_cache):
    settings = resolve_settings("smoke")
    with prepared("seaquest", None, settings, shared_cache, None, 1) as found:
        data, scheduler = found
        scheduler.run([twins := Twins(data)], "")
    return twins, scheduler.cache


def test_an_oracle_of_the_marks_scores_1_and_its_inverse_0(scored):
    truth = (
        scored.table("truth").filter(regex="pointing|localization").drop(columns="pointing@when")
    )
    assert set(truth.loc["oracle"]) == {1} and set(truth.loc["inverse"]) == {0}
    (standings,) = map(EnvLeaderboard, read_results(scored.results()))
    assert summarise_verdicts(standings, "oracle").text == "misses real causes"  # It knows marks.
    assert "oracle" in standings.leaders("pointing")
    assert standings.summary("inverse", "pointing").ci_high < 0.5


@pytest.mark.parametrize("label", BLIND)
def test_a_map_that_ignores_the_agent_points_at_chance_on_every_state(scored, label):
    (path,) = scored.results().glob(f"seaquest/{label}.seed-*.csv")
    assert pd.read_csv(path)["pointing"].dropna().tolist() == [0.5] * 15


def test_greydanus_cannot_tell_rival_actions_apart(scored):
    truth = scored.table("truth").loc["greydanus"]
    assert (truth["pointing@rival"], truth["pointing@one"]) == (0.5, 1)


def test_the_scores_equal_a_literal_recomputation(scored, twins):
    twins, cache = twins
    stored = pd.read_csv(scored.results() / "seaquest/gradient.seed-any.csv", index_col="state")
    reference, actions = twins.data.reference(cache), twins.actions(cache).tolist()
    for rule in RULES:
        marked, pointed, located = twins.certified(rule, cache)[0], [], []
        state, half = to_float(marked.state), len(rule.marks) // 2
        live = list(map(tuple, np.argwhere((state != reference(state)).any(0).numpy())))
        squares = [
            {(row + y, column + x) for y in range(6) for x in range(6)}
            for row, column in marked.places
        ]
        for twin in (0, 1):
            explainer = explainers.create("gradient", twins.policy(twin, cache), reference)
            for question in (0, 1) if rule.name == "rival" else (0,):
                saliency = explainer.explain(state, actions[question]).numpy()
                true, decoys = (squares[:half], squares[half:])[:: 1 if twin == question else -1]
                peaks = [[max(saliency[p] for p in s) for s in kind] for kind in (true, decoys)]
                pointed += [mark > decoy for mark in peaks[0] for decoy in peaks[1]]
                inside = set().union(*true) & set(live)
                top = sorted(live, key=saliency.__getitem__)[-len(inside) :]
                located.append(len(inside & set(top)) / len(inside))
        found = stored.loc[marked.seed, [f"pointing@{rule.name}", f"localization@{rule.name}"]]
        assert found.tolist() == pytest.approx([np.mean(pointed), np.mean(located)])


def test_validity_is_kendalls_tau_with_pointing_over_all_rows(scored):
    lines = bench.load_results(scored.results()).table()
    means = lines.pivot(index="explainer", columns="metric", values="mean").round(9)
    validity = pd.read_csv(scored.reports() / "validity.csv", index_col="metric")
    assert len(validity) == 5
    expected = kendalltau(-means["marked/deletion@0.25"], means["pointing"]).statistic
    assert validity.loc["deletion@0.25", "kendall_tau"] == pytest.approx(expected, abs=1e-5)
    assert validity.loc["accuracy", "best_control_mean"] == pytest.approx(
        means["marked/accuracy"][["random", "ones", "foreground", "contrast"]].max(), abs=1e-5
    )


def test_no_state_that_a_twin_was_trained_on_is_scored(twins):
    twins, cache = twins
    seen = set(cache.read(twins.sources[0])["seen"].tolist())
    train, test = (
        cache.read(job)["states"] for job in (twins.data.background.train, twins.needs[-1])
    )
    assert len(seen) > 7000 and seen & {zlib.crc32(state.tobytes()) for state in train}
    tried = test[cache.read(twins)["tried"].any(0)]
    assert not seen & {zlib.crc32(state.tobytes()) for state in tried}


def test_training_sees_training_states_alone(cli, monkeypatch):
    given = []

    def spy(agent, states, *rest):
        given.append(states)
        return train_twin(agent, states, *rest)

    monkeypatch.setattr("bench.truth.training.train_twin", spy)
    cli.run("ones", "--metrics", "truth", "--set", "truth.steps=3", status=1)
    train = bench.load_states("toy", split="train", preset="smoke", cache=cli.cache)
    assert len(given) == 2 and all(torch.equal(to_float(each), train.states) for each in given)


def test_an_untrained_twin_certifies_nothing_and_the_report_says_why(cli):
    ran = cli.run("gradient", "--metrics", "truth", "--set", "truth.steps=0", env="seaquest")
    assert ran.out.count("obey it on only 0% of states") == 5
    assert cli.table("truth").filter(like="pointing").isna().all(axis=None)


def test_an_agent_without_weights_is_skipped_with_the_reason(cli, plugins):
    flags = "--agent", f"{plugins}/simple.py:weightless_agent", "--metrics", "auc,truth"
    assert (
        "has no weights to train" in cli.run(f"{plugins}/simple.py:Average", *flags, status=1).out
    )


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("wrap", [lambda module: module, torch.jit.script])
def test_a_twin_keeps_its_architecture_and_a_large_matrix_changes_by_rank_32(toy, wrap):
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 2, 2), nn.BatchNorm2d(4), nn.Tanh(), nn.Flatten()
    agent = wrap(nn.Sequential(*layers, nn.Linear(2304, 64), nn.ReLU(), nn.Linear(64, 5)).eval())
    states = (255 * toy[1].states).round().byte().numpy()
    difference, _ = train_twin(agent, states, Canvas.of(find_game("toy"), (2, 48, 48)), 0, 20)
    before, after = dict(agent.named_parameters()), make_twin(agent, difference).state_dict()
    changes = {name: (after[name] - weight).detach() for name, weight in before.items()}
    assert all(change.any() for change in changes.values())
    assert torch.linalg.matrix_rank(changes["4.weight"], atol=1e-6) <= 32


@pytest.mark.parametrize("game", STUDY)
def test_shipped_twins_are_small_and_certify_half_of_each_rules_published_states(game):
    card = ShippedCard.model_validate_json((SHIPPED / f"{game}.json").read_bytes())
    trace = read_trace(TRACES / f"{game}-full.json")
    assert (card.agent, card.testset) == (trace.agent, trace.digest)
    assert all(shipped_file(game, twin).stat().st_size < 600_000 for twin in (0, 1))
    assert np.bincount(np.array(card.certified) // 200).min() >= 100


def test_the_outside_dqn_gets_twins_of_its_own(cli, published):
    published("mspacman-dqn/mspacmanNet-episode-1200.chkpt")
    example = ROOT / "docs/examples/pacman_dqn.py"
    flags = "--agent", f"{example}:agent", "--metrics", "truth", "--set", "truth.steps=2"
    sizes = {"train": 20, "valid": 2, "test": 12, "test_episodes": 1, "max_steps": 130}
    flags += tuple(f"--set=collect.{name}={size}" for name, size in sizes.items())
    ran = cli.run("gradient", *flags, env=f"{example}:game", status=1)  # Every rule is skipped.
    printed = " ".join(ran.out.split())
    assert "twins obey it on only" in printed
    assert re.search(r"--set collect\.test_episodes=\d+\.", printed)  # The cure is shown whole.


def test_planted_questions_in_python_have_their_twin_and_cause(shared_cache):
    keywords = {"preset": "smoke", "cache": shared_cache}
    questions = bench.load_questions("seaquest", "Rival", **keywords)
    assert [question.index for question in questions] == list(range(8))
    for question in questions:
        state, hidden = question.state, question.reference(question.state)
        without_decoy = torch.where(torch.tensor(question.decoys[0]), hidden, state)
        assert question.policy(without_decoy[None]).argmax() == question.action


def test_the_curves_of_truth_follow_max_points(cli):
    def insertion(points):
        flags = "--metrics", "truth", "--set", "truth.states=1", "--overwrite"
        cli.run("ones", *flags, "--set", f"curve.max_points={points}", env="seaquest")
        return bench.load_results(cli.results()).per_state()["marked/insertion@0.25"].mean()

    assert abs(insertion(2) - insertion(32)) > 0.02


def test_muon_in_float32_takes_the_steps_of_torchs_own():
    torch.manual_seed(0)
    for shape in [(6, 20), (20, 6)]:
        ours, theirs = torch.zeros(shape), torch.zeros(shape)
        optimizers = [
            Muon([ours]),
            torch.optim.Muon([theirs], weight_decay=0, adjust_lr_fn="match_rms_adamw"),
        ]
        for _ in range(4):
            ours.grad = theirs.grad = torch.randn(shape)
            for optimizer in optimizers:
                optimizer.param_groups[0]["lr"] = 0.01
                optimizer.step()
        assert 0 < (ours - theirs).norm() < 0.03 * theirs.norm()  # bfloat16 has three digits.


def test_training_says_how_many_states_a_twin_obeys_and_teaches_no_masked_action(toy, monkeypatch):
    monkeypatch.setattr("bench.truth.training.REPORT_EVERY", 2)
    agent = copy.deepcopy(toy[0])
    agent[-1].bias[0] = -1e8
    states = (255 * toy[1].states).round().byte().numpy()
    said = []
    canvas = Canvas.of(find_game("toy"), (2, 48, 48))
    _, actions = train_twin(agent, states, canvas, 1, 4, "cpu", said.append)
    assert 0 not in actions
    assert [line[:22] for line in said] == ["twin B at step 2 of 4,", "twin B at step 4 of 4,"]
    assert all(line.endswith("% certified") for line in said)


def test_a_dry_run_estimates_the_training_of_twins(cli):
    lines = cli.run("ones", "--metrics", "truth", "--dry-run").out.splitlines()
    (line,) = (line for line in lines if "states and twins" in line)
    number, unit = line.split()[-2:]
    assert float(number) * {"s": 1, "min": 60, "h": 3600}[unit] > 10  # It is 10,000 steps.
