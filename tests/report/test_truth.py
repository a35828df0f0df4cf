"""The two tests of truth in reports, on made-up scores whose answers are known."""

import io
import shutil
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from rich.console import Console
from scipy.stats import kendalltau

import bench
from bench.cli.launch import ROOT
from bench.errors import InputError
from bench.report import overview
from bench.report.build import write_tables
from bench.report.evidence import evidence_for, outlines
from bench.report.terminal import print_summary
from bench.report.verdicts import faults, summarise_verdicts
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.pooled import leaderboard_of
from bench.statistics.scores import read_results
from bench.statistics.truth import TruthLeaderboard, by_truth
from tests.report.conftest import store_made_up

# Planted, real, insertion and seconds. By planted alone, or by real alone, the order differs.
SCORES = {
    "poor": (0.6, 0.5, 0.3, 0.001),
    "slow": (0.98, 0.96, 0.4, 1.0),
    "lopsided": (1.0, 0.55, 0.5, 0.01),
    "quick": (0.96, 0.975, 0.6, 0.02),
    "fair": (0.85, 0.85, 0.2, 0.5),
}


def store(folder, labels=SCORES, tests=("pointing", "real"), **more):
    for label in labels:
        planted, real, insertion, seconds = SCORES[label]
        scores = {"insertion@0.25": insertion}
        if "pointing" in tests:
            scores |= {"pointing": planted, "pointing@one": planted, "localization": 1 - planted}
            scores["marked/insertion@0.25"] = seconds
        if "real" in tests:
            scores["real"] = real
        store_made_up(folder, label, scores, seconds=seconds, **more)
    return leaderboard_of(read_results(folder))


def printed(folder):
    print_summary(read_results(folder), Console(file=(out := io.StringIO())))
    return " ".join(out.getvalue().split())


def test_rows_are_sorted_by_the_mean_of_both_tests_and_close_ones_tie(tmp_path):
    board = store(tmp_path)
    truth = TruthLeaderboard(board)
    assert by_truth(board) == ["slow", "quick", "fair", "lopsided", "poor"]
    assert truth.summary("lopsided").mean == pytest.approx(0.775)
    assert (truth.ties("slow"), truth.ties("poor")) == (["quick"], [])


def test_the_answer_names_the_right_the_cheapest_of_those_and_the_failing(tmp_path):
    assert overview.answer(store(tmp_path)) == [
        "slow, quick and fair find the true cause and fail no test.",
        "Of these, slow and quick tie for the best score, and the cheapest is quick, at 0.020 "
        "seconds per state.",
        "lopsided and poor fail at least one test.",
    ]
    assert printed(tmp_path).endswith("lopsided and poor fail at least one test.")


@pytest.mark.parametrize(
    ("test", "first", "cure"), [("real", "quick", "truth"), ("pointing", "lopsided", "real")]
)
def test_one_test_alone_ranks_the_rows_and_the_other_is_said_to_be_missing(
    tmp_path, test, first, cure
):
    assert by_truth(store(tmp_path, tests=[test]))[0] == first
    assert f"were not tested: add --metrics {cure}." in printed(tmp_path)
    assert "Ground truth was not measured" not in printed(tmp_path)


def test_a_row_that_lacks_a_test_comes_last_and_is_not_called_right(tmp_path):
    store(tmp_path, ["slow", "lopsided"])
    board = store(tmp_path, ["quick"], tests=["real"])
    assert by_truth(board) == ["slow", "lopsided", "quick"]
    assert overview.groups(board).unclear == ["quick"]


def test_a_test_that_few_rows_took_does_not_rank_them(tmp_path):
    store(tmp_path, ["poor"])
    board = store(tmp_path, ["slow", "quick", "fair"], tests=["real"])
    assert by_truth(board) == ["quick", "slow", "fair", "poor"]


def test_the_columns_truth_are_both_tests_in_the_order_of_their_mean(tmp_path):
    store(tmp_path / "results")
    results = bench.load_results(tmp_path / "results")
    results.write_table(tmp_path / "t.md", columns="truth", spread="none")
    head, _, first, *_ = (tmp_path / "t.md").read_text().splitlines()
    assert head == "| Method | planted ↑ | real ↑ |"
    assert first.startswith("| slow |")
    store(tmp_path / "none", tests=[])
    with pytest.raises(InputError, match="add --metrics real"):
        bench.load_results(tmp_path / "none").write_table(tmp_path / "t.md", columns="truth")


def test_the_plot_has_truth_against_seconds_as_means_over_the_games(tmp_path):
    store_made_up(tmp_path, "mine", {"pointing": 0.9, "real": 0.7}, seconds=1, env="a")
    store_made_up(tmp_path, "mine", {"pointing": 1.0, "real": 0.8}, seconds=3, env="b")
    (axes,) = bench.load_results(tmp_path).figure("answer").axes
    point, chance = axes.lines
    assert point.get_xydata()[0] == pytest.approx([2, 0.85])
    assert list(chance.get_ydata()) == [0.5, 0.5]
    assert [text.get_text() for text in axes.texts] == ["chance", "mine"]


@pytest.mark.parametrize("width", ["column", "page"])
def test_the_names_of_crowded_points_neither_overlap_nor_leave_the_plot(tmp_path, width):
    for number in range(10):
        truth, seconds = 1 - 0.01 * (number % 3), 0.03 * 1.3**number
        store_made_up(tmp_path, f"method-{number}", {"real": truth}, seconds=seconds)
    figure = bench.load_results(tmp_path).figure("answer", width=width)
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == 11
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)


def test_each_tau_compares_a_test_with_the_scores_on_its_own_states(tmp_path):
    write_tables([store(tmp_path / "results")], tmp_path)
    planted, real, insertion, marked = zip(*SCORES.values(), strict=True)
    line = pd.read_csv(tmp_path / "validity.csv", index_col="metric").loc["insertion@0.25"]
    assert line["kendall_tau"] == pytest.approx(kendalltau(marked, planted).statistic)
    assert line["kendall_tau_real"] == pytest.approx(kendalltau(insertion, real).statistic)
    (agreement,) = pd.read_csv(tmp_path / "truth_agreement.csv").itertuples()
    assert agreement.kendall_tau == pytest.approx(kendalltau(planted, real).statistic)
    assert (agreement.explainers, agreement.same_side) == (5, 4)


def test_localization_ranks_nothing_and_earns_no_dagger():
    (env,) = [e for e in read_results(ROOT / "results/standard") if "pac" in e.name]
    board = EnvLeaderboard(env)
    lime, control = (board.summary(label, "localization").mean for label in ("lime", "contrast"))
    assert lime < control
    assert board.cautions("lime", "localization") == board.leaders("localization") == []


@pytest.mark.parametrize(
    ("column", "fault"),
    [
        ("real", "misses real causes"),
        ("pointing@one", "cannot tell a cause from a decoy"),
        ("pointing@frame", "misses a cause that shows in one frame"),
        ("pointing@when", "blames the wrong frame"),
    ],
)
def test_a_verdict_needs_its_whole_interval_under_the_threshold(tmp_path, column, fault):
    for label, score in (("wrong", 0.7), ("right", 0.8), ("close", 0.749)):
        store_made_up(tmp_path / "many", label, {column: score})
    store_made_up(tmp_path / "few", "wrong", {column: 0.1}, episodes=4)
    many, few = (leaderboard_of(read_results(tmp_path / name)) for name in ("many", "few"))
    assert [faults(many, label) for label in ("wrong", "right", "close")] == [[fault], [], []]
    assert summarise_verdicts(few, "wrong").text == "unclear"


def test_a_fault_is_counted_on_every_game_where_it_is_found(tmp_path):
    for env, one, both in (("a", 0.5, 0.5), ("b", 0.5, 0.5), ("c", 0.9, 0.95), ("d", 0.9, 0.95)):
        rival = 0.9 if env == "d" else 0.5
        scores = {"pointing@one": one, "pointing@both": both, "pointing@rival": rival}
        store_made_up(tmp_path, "mine", scores, env=env)
    found = summarise_verdicts(leaderboard_of(read_results(tmp_path)), "mine").text
    assert found == "cannot tell a cause from a decoy (2 of 4), ignores the action (3 of 4)"


def test_columns_for_single_frames_show_only_where_they_belong(tmp_path):
    scores = {"pointing": 0.9, "insertion@0.25": 0.5, "frame_insertion@0.25": 0.123}
    store_made_up(tmp_path / "results", "mine", scores)
    write_tables([leaderboard_of(read_results(tmp_path / "results"))], tmp_path)
    assert "0.123" in (tmp_path / "auc.csv").read_text()
    assert "0.123" not in (tmp_path / "auc.tex").read_text()
    assert "when" not in (tmp_path / "truth.csv").read_text()


def test_a_fit_from_another_machine_names_it(tmp_path):
    store_made_up(tmp_path / "results", "here", {}, seconds=1, fit_hardware="a CPU")
    store_made_up(tmp_path / "results", "shipped", {}, seconds=1, fit_hardware="a GPU")
    write_tables([leaderboard_of(read_results(tmp_path / "results"))], tmp_path)
    assert "The fit of shipped was timed on a GPU." in (tmp_path / "timing.tex").read_text()


@pytest.mark.parametrize(("share", "said"), [(0.21, True), (0.0, False), (None, False)])
def test_what_no_mask_covers_is_mentioned_if_it_changes_the_action(tmp_path, share, said):
    store_made_up(tmp_path, "a-old", {"real": 0.9})
    store_made_up(tmp_path, "b-new", {"real": 0.9}, outside_changes=share)
    assert ("outside the masked area" in printed(tmp_path)) == said
    assert ("change the action on 21% of" in printed(tmp_path)) == said


def test_the_names_of_two_windows_side_by_side_go_one_above_and_one_below():
    causes, decoys = np.zeros((2, 84, 84), bool)
    decoys[50:55, 30:35] = causes[50:55, 35:40] = True
    decoy, cause = outlines(causes, decoys)
    assert decoy.y < 50 and cause.y > 55


@pytest.fixture(scope="module")
def asked(new_bench):
    """The folder of a real run of both tests, which stores each row's worst questions."""
    cli = new_bench()
    flags = {"preset": "smoke", "metrics": "truth", "out": cli.folder, "cache": cli.cache}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bench.report.figures.FIGURES", {})
        bench.evaluate("seaquest", "gradient", name="smoke", jobs=1, **flags)
    return cli


def test_the_figure_of_worst_questions_has_the_chosen_rules(asked, tmp_path):
    figure = bench.load_results(asked.results()).figure("questions", rules="Either,one")
    texts = [text.get_text() for text in figure.axes[0].texts]
    stored = np.load(asked.results() / "seaquest/gradient.truth.npz")
    worst = dict(zip(stored["rules"], stored["worst_index"], strict=True))
    assert texts[:3] == ["either", "one", "Gradient"]
    assert [text.split()[1] for text in texts[3:5]] == [str(worst["either"]), str(worst["one"])]

    flags = "--out", asked.folder, "--to", tmp_path / "f.png", "--rules"
    assert "Choose --rules from one, both" in asked("figure", "smoke", "questions", *flags, "x").err
    assert "Leave it out" in asked("figure", "smoke", "maps", *flags, "one").err


def test_the_evidence_is_the_rows_own_worst_question_beside_a_right_map(asked):
    board = leaderboard_of(read_results(asked.results()))
    stored = np.load(asked.results() / "seaquest/gradient.truth.npz")
    place = stored["rules"].tolist().index("one")
    question = evidence_for(board, "gradient", "pointing@one")
    assert question.index == stored["worst_index"][place]
    assert question.margin(question.heat) < 0 < question.margin(question.witness_heat)
    peak = stored["worst_heat"][place][stored["worst_causes"][place]].max() / 255
    assert f"Gradient peaks at {peak:.2f} on the cause" in question.what_to_see("Gradient")
    assert evidence_for(board, "gradient", "real").rule in ("object", "fine")


def test_results_without_worst_questions_show_their_first_state(asked, tmp_path):
    shutil.copytree(asked.results(), tmp_path / "old")
    path = tmp_path / "old/seaquest/gradient.truth.npz"
    old = {name: np.load(path)[name] for name in ("rules", "frames", "heat", "truth")}
    np.savez(path, **old)
    path.with_name("gradient.real.npz").unlink()
    board = leaderboard_of(read_results(tmp_path / "old"))
    question = evidence_for(board, "gradient", "pointing@one")
    assert question.index is None and np.array_equal(question.frame, old["frames"][0])
    with pytest.raises(InputError, match="--metrics truth"):
        bench.load_results(tmp_path / "old").figure("questions")
