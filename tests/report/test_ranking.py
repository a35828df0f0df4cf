"""Prediction ranks and the tests of truth judge, on made-up scores whose answers are known."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from bench.report import overview
from bench.report.build import write_tables
from bench.report.page import first_table
from bench.report.recommendation import recommend
from bench.report.verdicts import summarise_verdicts
from bench.statistics.estimates import holm
from tests.report.conftest import board_of, loaded, made_up, printed

# Prediction, real causes and seconds. The best predictor fails, and so does the best cheap one.
SCORES = {
    "weak": (0.3, 0.99, 0.001),
    "good": (0.7, 0.9, 1.0),
    "wrong": (0.8, 0.5, 0.01),
    "close": (0.695, 0.9, 0.11),
    "learned": (0.5, 0.9, 0.1),
    "fitted": (0.9, 0.5, 0.0001),
    "contrast": (0.35, 0.5, 0.0001),
    "random": (0.02, 0.5, 0.0001),
}


def rows(env="toy", prediction=True):
    found = []
    for label, (predicts, real, seconds) in SCORES.items():
        means = {"prediction": predicts, "real": real} if prediction else {"real": real}
        more = {"control": label in ("contrast", "random"), "fit": 100 * (label == "learned")}
        found.append(made_up(label, means, env=env, seconds=seconds, **more))
    return found


def test_the_recommendation_is_the_best_that_fails_no_test_its_ties_and_a_cheap_one():
    board = board_of(rows())
    found = recommend(board)
    assert (found.column_name, found.best) == ("prediction", "good")
    assert (found.ties, found.cheap) == (["close"], "learned")
    assert " ".join(overview.answer(board)) == (
        "Of the explainers that fail no test, good leads on prediction, with 0.70 at 1 seconds a "
        "state. It ties with close. It passes on real causes, and was not tested on planted "
        "causes. At a tenth of its cost the best is learned, with 0.50 at 0.10 seconds a state, "
        "after a fit of 100 seconds."
    )
    assert printed(rows()).endswith("after a fit of 100 seconds.")


def test_nothing_is_recommended_if_every_explainer_fails():
    board = board_of(row for row in rows() if row.record.explainer in ("wrong", "fitted"))
    assert recommend(board) is None
    assert overview.answer(board) == ["Every explainer that could be ranked fails a test."]


def test_a_test_is_passed_only_if_its_whole_interval_clears_the_threshold():
    board = board_of([made_up("mine", {"real": 0.74, "pointing@one": 1.0}, noise=0.13)])
    assert (
        overview.answer(board)[1] == "It passes on planted causes, and is unclear on real causes."
    )


def test_the_first_table_is_sorted_by_prediction_with_fitted_and_one_control_apart():
    table = first_table(board_of(rows()))
    assert [column.name for column in table.columns] == ["prediction", "real", "seconds_per_state"]
    order = ["wrong", "good", "close", "learned", "weak", "fitted", "contrast"]
    assert [row.label for row in table.rows] == order
    assert [row.label for row in table.rows if row.cells[0].cautions] == ["weak"]


def test_fitted_is_never_ranked_bold_compared_or_judged(tmp_path, pdflatex):
    board = board_of(rows())
    write_tables([board], tmp_path)
    assert "fitted" not in (tmp_path / "comparisons.csv").read_text()
    summary = pd.read_csv(tmp_path / "summary.csv").query("metric == 'prediction'")
    ranks = summary.set_index("explainer")["mean_rank"]
    assert np.isnan(ranks["fitted"]) and ranks["wrong"] == 1
    assert not summarise_verdicts(board, "fitted").tested
    assert board.leaders("seconds_per_state") == ["weak"]
    latex = (tmp_path / "prediction.tex").read_text()
    assert r"\emph{Reference} & fitted & 0.900" in latex and r"wrong & \textbf{0.800}" in latex
    assert "Overfull" not in pdflatex(latex)


def test_a_plugin_called_fitted_is_an_ordinary_explainer():
    assert board_of([made_up("fitted", {"prediction": 0.9}, built_in=False)]).explainers


def test_one_family_is_corrected_whichever_rows_are_shown(tmp_path):
    means = {"first": 0.8, "second": 0.772} | {f"tied{n}": 0.4 + n / 1000 for n in range(8)}
    explainers = [made_up(label, {"prediction": mean}) for label, mean in means.items()]
    results = [*explainers, made_up("contrast", {"prediction": 0.4}, control=True)]
    board = board_of(results)
    pairs = list(combinations(means, 2))
    raw = [board.difference(*pair, "prediction")[0].p_value() for pair in pairs]
    adjusted = [board.comparisons("prediction")[pair].p_holm for pair in pairs]
    assert adjusted == pytest.approx(holm(np.array(raw)))
    assert raw[0] < 0.05 < adjusted[0]
    loaded(results).write_table(tmp_path / "t.csv", rows="first,second")
    assert pd.read_csv(tmp_path / "t.csv")["prediction_bold"].all()


def test_close_times_tie_and_a_fit_is_named_beside_a_cost(tmp_path):
    times = {"a": 0.010, "b": 0.0149, "c": 0.0151}
    results = [
        made_up(label, {}, seconds=s, fit=100 * (label == "a")) for label, s in times.items()
    ]
    assert board_of(results).leaders("seconds_per_state") == ["a", "b"]
    loaded(results).write_table(tmp_path / "t.md", columns="seconds_per_state")
    assert "leaves out the fit of a (100 s)" in (tmp_path / "t.md").read_text()


@pytest.mark.parametrize("more", [{"built_in": False}, {"name": "rise"}])
def test_a_run_ends_with_the_standing_of_each_of_the_users_rows(more):
    mine = made_up("mine", {"prediction": 0.698, "real": 0.9}, **more)
    (line,) = overview.standings(board_of([*rows(), mine]))
    assert line.startswith(
        "mine has 0.70 on prediction. It beats learned and weak; it ties with good and close; it "
        "loses to wrong. It is 0.202 ± 0.0"
    )
    assert line.endswith("below fitted.") and printed([*rows(), mine]).endswith(line)


def test_the_lead_that_a_new_method_needs_parts_wins_from_ties():
    def row(label, mean):
        return made_up(label, {"prediction": mean}, episodes=40)

    rivals = [row(f"rival{n}", mean) for n, mean in enumerate((0.7, 0.6, 0.599, 0.5))]
    lead = board_of(rivals).lead_needed("rival0", "prediction")
    for times, wins in ((0.7, False), (1.4, True)):
        board = board_of([*rivals, row("new", 0.7 + times * lead)])
        assert board.beats("new", "rival0", "prediction") == wins
    text = overview.to_beat(board_of(rows()))
    assert text.startswith("A new method must beat 0.80 (wrong) by about 0.0")
    assert text.endswith(
        "fitted shows that a map can reach 0.90. A map that ignores the agent gets 0.35."
    )


def test_a_ranking_on_some_envs_names_them_and_heeds_a_failure_on_any():
    elsewhere = [made_up("good", {"real": 0.5}, env="b"), *rows("b", prediction=False)[2:]]
    board = board_of([*rows("a"), *elsewhere])
    coverage, leader, *_ = overview.answer(board)
    assert coverage == "The ranking rests on 1 of the 2 games: a."
    assert "close leads on prediction" in leader


def test_masked_gradients_is_disclosed_wherever_it_stands_beside_prediction(tmp_path):
    results = [made_up("masked-gradients", {"prediction": 0.8, "real": 0.9})]
    write_tables([board_of(results)], tmp_path)
    disclosure = "our own method, and was designed with prediction in view"
    assert (
        disclosure in printed(results) and disclosure in (tmp_path / "prediction.tex").read_text()
    )
    assert disclosure not in (tmp_path / "truth.tex").read_text()


def test_the_plot_has_prediction_against_seconds_with_fitted_and_the_best_control():
    slower = made_up("good", {"prediction": 0.6, "real": 0.9}, env="b", seconds=3)
    both = [*rows("a"), slower, *rows("b")[5:], made_up("good", {}, env="c", seconds=99)]
    (axes,) = loaded(both).figure("answer", rows="good").axes
    point, control, fitted = axes.lines
    assert point.get_xydata()[0] == pytest.approx([2, 0.65])
    assert (control.get_ydata()[0], fitted.get_ydata()[0]) == pytest.approx((0.35, 0.9))
    assert [text.get_text() for text in axes.texts] == ["best control", "fitted", "good"]
    assert axes.get_ylim()[1] > 0.9 and axes.get_ylabel() == "prediction ↑ (on 2 of 3)"


@pytest.mark.parametrize("width", ["column", "page"])
def test_the_names_of_crowded_points_neither_overlap_nor_leave_the_plot(width):
    results = [made_up("contrast", {"prediction": 0.3}, control=True)]
    for number in range(10):
        score, seconds = 0.8 - 0.01 * (number % 3), 0.03 * 1.3**number
        results.append(made_up(f"method-{number}", {"prediction": score}, seconds=seconds))
    figure = loaded(results).figure("answer", width=width)
    figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts]
    assert len(boxes) == 11
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
