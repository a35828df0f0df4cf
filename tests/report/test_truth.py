"""The two tests of truth in reports, on made-up scores whose answers are known."""

import re
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kendalltau

import bench
from bench.errors import InputError
from bench.report.build import write_tables
from bench.report.evidence import evidence_for, outlines
from bench.report.verdicts import summarise_verdicts
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.pooled import leaderboard_of
from bench.statistics.scores import read_results
from tests.report.conftest import board_of, loaded, made_up, printed, published_files

# Planted, real, insertion and seconds. By planted alone, or by real alone, the order differs.
SCORES = {
    "poor": (0.6, 0.5, 0.3, 0.001),
    "slow": (0.98, 0.96, 0.4, 1.0),
    "lopsided": (1.0, 0.55, 0.5, 0.01),
    "quick": (0.96, 0.975, 0.6, 0.02),
    "fair": (0.85, 0.85, 0.2, 0.5),
}


def rows(labels=SCORES, tests=("pointing", "real")):
    found = []
    for label in labels:
        planted, real, insertion, seconds = SCORES[label]
        scores = {"insertion@0.25": insertion}
        if "pointing" in tests:
            scores |= {"pointing": planted, "pointing@one": planted, "localization": 1 - planted}
            scores["marked/insertion@0.25"] = seconds
        if "real" in tests:
            scores["real"] = real
        found.append(made_up(label, scores, seconds=seconds))
    return found


@pytest.mark.parametrize(
    ("tests", "order", "sorted_by", "missing"),
    [
        (["pointing", "real"], "quick slow fair lopsided poor", "real causes", ""),
        (["real"], "quick slow fair lopsided poor", "real causes", "add --metrics truth."),
        (["pointing"], "lopsided slow quick fair poor", "planted causes", "add --metrics real."),
        ([], "quick lopsided slow poor fair", "insertion", "Ground truth was not measured"),
    ],
)
def test_without_prediction_the_next_score_sorts_the_rows(tests, order, sorted_by, missing):
    assert board_of(rows(tests=tests)).in_order() == order.split()
    summary = printed(rows(tests=tests))
    assert f"Rows are sorted by {sorted_by}. To rank them, add --metrics prediction." in summary
    assert missing in summary


def test_rows_that_lack_a_score_follow_in_the_order_of_the_next():
    board = board_of([*rows(["poor"]), *rows(["fair", "lopsided"], tests=["pointing"])])
    assert board.in_order() == ["poor", "lopsided", "fair"]


def test_the_columns_truth_are_both_tests(tmp_path):
    loaded(rows()).write_table(tmp_path / "t.md", columns="truth", spread="none")
    head, _, first, *_ = (tmp_path / "t.md").read_text().splitlines()
    assert head == "| Method | planted ↑ | real ↑ |"
    assert first.startswith("| quick |")
    with pytest.raises(InputError, match="add --metrics real"):
        loaded(rows(tests=[])).write_table(tmp_path / "t.md", columns="truth")


def test_each_tau_compares_a_test_with_the_scores_on_its_own_states(tmp_path):
    write_tables([board_of(rows())], tmp_path)
    planted, real, insertion, marked = zip(*SCORES.values(), strict=True)
    line = pd.read_csv(tmp_path / "validity.csv", index_col="metric").loc["insertion@0.25"]
    assert line["kendall_tau"] == pytest.approx(kendalltau(marked, planted).statistic)
    assert line["kendall_tau_real"] == pytest.approx(kendalltau(insertion, real).statistic)
    (agreement,) = pd.read_csv(tmp_path / "truth_agreement.csv").itertuples()
    assert agreement.kendall_tau == pytest.approx(kendalltau(planted, real).statistic)
    assert (agreement.explainers, agreement.same_side) == (5, 4)


def test_localization_ranks_nothing_and_earns_no_dagger():
    board = board_of([*rows(["slow"]), made_up("contrast", {"localization": 0.5}, control=True)])
    assert board.cautions("slow", "localization") == board.leaders("localization") == []


@pytest.mark.parametrize(
    ("column", "fault"),
    [
        ("real", "misses real causes"),
        ("pointing@one", "cannot tell a cause from a decoy"),
        ("pointing@frame", "misses a cause that shows in one frame"),
        ("pointing@when", "blames the wrong frame"),
    ],
)
def test_a_verdict_needs_its_whole_interval_under_the_threshold(column, fault):
    scores = {"wrong": 0.7, "right": 0.8, "close": 0.749}
    board = board_of(made_up(label, {column: score}) for label, score in scores.items())
    wrong, right, close = (summarise_verdicts(board, label).text for label in scores)
    assert (wrong, right) == (fault, "nothing") and close.startswith("unclear on")
    few = board_of([made_up("wrong", {column: 0.1}, episodes=4)])
    assert summarise_verdicts(few, "wrong").text.startswith("unclear on")


def test_a_fault_is_counted_on_every_game_where_it_is_found():
    results = []
    for env, one, both in (("a", 0.5, 0.5), ("b", 0.5, 0.5), ("c", 0.9, 0.95), ("d", 0.9, 0.95)):
        rival = 0.9 if env == "d" else 0.5
        scores = {"pointing@one": one, "pointing@both": both, "pointing@rival": rival}
        results.append(made_up("mine", scores, env=env))
    found = summarise_verdicts(board_of(results), "mine").text
    assert found == "cannot tell a cause from a decoy (2 of 4), ignores the action (3 of 4)"


@pytest.mark.parametrize("earlier", [0.5, 0.99])
def test_an_earlier_version_of_a_row_neither_fails_nor_passes_for_the_latest(earlier):
    old, new = made_up("mine", {"real": earlier}, env="a"), made_up("mine", {"real": 0.9}, env="b")
    identity = new.record.identity
    identity.explainer = identity.explainer.model_copy(update={"version": 99})
    found = summarise_verdicts(board_of([old, new]), "mine")
    assert (found.faults, found.passed) == ([], ["real causes (taken on 1 of 2)"])


def test_columns_for_single_frames_show_only_where_they_belong(tmp_path):
    scores = {"pointing": 0.9, "real": 0.9, "insertion@0.25": 0.5, "frame_insertion@0.25": 0.123}
    write_tables([board_of([made_up("mine", scores)])], tmp_path)
    assert "0.123" in (tmp_path / "auc.csv").read_text()
    assert "0.123" not in (tmp_path / "auc.tex").read_text()
    assert not re.search("when|constant", (tmp_path / "truth.csv").read_text())


def test_a_fit_from_another_machine_names_it(tmp_path):
    here = made_up("here", {}, seconds=1, fit_hardware="a CPU")
    shipped = made_up("shipped", {}, seconds=1, fit_hardware="a GPU")
    write_tables([board_of([here, shipped])], tmp_path)
    assert "The fit of shipped was timed on a GPU." in (tmp_path / "timing.tex").read_text()


@pytest.mark.parametrize(("share", "said"), [(0.21, True), (0.0, False), (None, False)])
def test_what_no_mask_covers_is_mentioned_if_it_changes_the_action(share, said):
    results = [made_up("old", {"real": 0.9}), made_up("new", {"real": 0.9}, outside_changes=share)]
    assert ("outside the masked area" in printed(results)) == said
    assert ("change the action on 21% of" in printed(results)) == said


def test_the_names_of_two_windows_side_by_side_go_one_above_and_one_below():
    causes, decoys = np.zeros((2, 84, 84), bool)
    decoys[50:55, 30:35] = causes[50:55, 35:40] = True
    decoy, cause = outlines(causes, decoys)
    assert decoy.y < 50 and cause.y > 55


def test_the_figure_of_worst_questions_has_the_chosen_rules(results):
    figure = results.figure("questions", env="seaquest", rows="visionmask", rules="Either,one")
    texts = [text.get_text() for text in figure.axes[0].texts]
    stored = np.load(results.folder / "seaquest/visionmask.truth.npz")
    worst = dict(zip(stored["rules"], stored["worst_index"], strict=True))
    assert texts[:2] == ["either", "one"] and texts[2].startswith("VisionMask")
    assert [text.split()[1] for text in texts[3:5]] == [str(worst["either"]), str(worst["one"])]
    for kind, rule, words in (("questions", "x", "--rules from one, both"), ("maps", "one", "out")):
        with pytest.raises(InputError, match=words):
            results.figure(kind, env="seaquest", rules=rule)


def test_all_evidence_is_of_a_wrong_answer_and_its_numbers_show_that(results):
    texts = []
    for board in map(EnvLeaderboard, results._games):
        for label, column in product(board.explainers, board.column_names("truth")):
            if question := evidence_for(board, label, column):
                assert question.margin(question.heat) < 0.01 and question.score != 1
                texts.append(question.what_to_see(label))
    text = " ".join(texts)
    own = re.findall(r"(\d\.\d\d) on the [a-z ]*cause and (\d\.\d\d) on the decoy", text)
    right = re.findall(r"gets it right, with (\d\.\d\d) and (\d\.\d\d)", text)
    assert own and all(cause < decoy for cause, decoy in own)
    assert right and all(cause > decoy for cause, decoy in right)
    assert "marks the decoy as strongly as the cause" in text


def test_the_evidence_is_the_rows_own_worst_question_or_else_a_wrong_first_one(tmp_path):
    published_files(tmp_path, ["seaquest"], ["visionmask"])
    path = tmp_path / "seaquest/visionmask.truth.npz"
    stored = dict(np.load(path))

    def evidence(column):
        return evidence_for(leaderboard_of(read_results(tmp_path)), "visionmask", column)

    assert evidence("pointing@one").index == stored["worst_index"][0]
    assert evidence("real").rule in ("object", "fine")
    path.with_name("visionmask.real.npz").unlink()
    older = {name: stored[name] for name in ("rules", "frames", "truth")}
    np.savez(path, **older, heat=255 * stored["truth"].astype(np.uint8))
    assert evidence("pointing@one") is None
    np.savez(path, **older, heat=255 * stored["truth"][:, ::-1].astype(np.uint8))
    assert np.array_equal(evidence("pointing@one").frame, stored["frames"][0])
    with pytest.raises(InputError, match="--metrics truth"):
        bench.load_results(tmp_path).figure("questions")
