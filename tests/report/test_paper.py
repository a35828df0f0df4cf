"""The comparison with the study, on made-up records whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from bench.report.build import write_tables
from bench.report.page import render_page
from bench.report.paper.claims import findings, outcome, table, tally
from bench.report.paper.study import CLAIMS, GAMES, TABLES, comparable
from bench.report.paper.tables import study_tables
from bench.statistics.leaderboard import EnvLeaderboard
from bench.store.folders import Result
from tests.report.conftest import published_record, scored

STATES = 40
# Correct answers of the 40, insertion, deletion, seconds per state, and seconds to fit.
SCORES = {
    "visionmask": (40, 0.7, 0.3, 0.01, 100),
    "lime": (10, 0.4, 0.2, 1.0, 0),
    "rise": (10, 0.6, 0.4, 2.0, 0),
    "greydanus": (20, 0.1, 0.5, 0.1, 0),
    "sarfa": (38, 0.2, 0.5, 0.1, 0),
}
VARIANTS = {"lime-stock": (10, 0.1, 0.6, 0, 0), "visionmask-paper": (40, 0.5, 0.1, 0, 0)}
RESNET = {"visionmask-resnet50": (30, 0.9, 0.05, 0.5, 1e4)}
EVERY = SCORES | VARIANTS | RESNET
OPTIONS = {
    "visionmask": {"backbone": "compact", "area": 0.1, "smooth": 0.3},
    "visionmask-paper": {"backbone": "compact", "area": 0.3, "smooth": 1.0},
    "visionmask-resnet50": {"backbone": "resnet50", "area": 0.3, "smooth": 1.0},
    "lime": {"segmenter": "slic"},
    "lime-stock": {"segmenter": "stock"},
}


def made_up(game, label, reference="background", hardware="one", correct=None):
    usually_correct, insertion, deletion, seconds, fit = EVERY[label]
    record = published_record("rise.seed-42", "fidelity", "auc", "timing")
    record.env, record.env_title, record.explainer, record.title = game, game, label, label
    method = {"name": label, "options": OPTIONS.get(label, {})}
    record.identity.explainer = record.identity.explainer.model_copy(update=method)
    conditions = record.identity.conditions
    conditions.reference, conditions.states, record.lines = reference, STATES, STATES
    timing = {"seconds_per_state": seconds, "fit_seconds": fit, "hardware": hardware}
    record.measurements["timing"].details |= timing
    if label in VARIANTS:
        del record.measurements["timing"]
    if label in RESNET:
        record.fit_notes = {"epochs": 31, "dtype": "bfloat16"}
    state = np.arange(STATES)
    wobble = 0.01 * list(EVERY).index(label) * (-1) ** state
    predicted = 1 * (state >= (correct or usually_correct))
    columns = {"episode": state % 10, "action": 0, "predicted": predicted}
    for fraction in (0.25, 0.5, 1.0):
        columns[f"insertion@{fraction}"] = insertion + wobble
        columns[f"deletion@{fraction}"] = deletion + wobble
    others = {"confidence": 0.5, "mask_area": 0.5, "degenerate": 0}
    return Result(record, pd.DataFrame(columns | others).rename_axis("state"))


def claims_of(results):
    return pd.DataFrame(findings(comparable(scored(results))))


def tables_of(results):
    return {each.name: each for each in study_tables(comparable(scored(results)))}


def report(folder, results):
    games = [EnvLeaderboard(game) for game in scored(results)]
    write_tables(games, folder)
    return games


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    return folder, report(folder, [made_up(game, label) for game in GAMES for label in SCORES])


def test_the_data_file_gives_the_margins_that_the_paper_states():
    def margin(name):
        lines = TABLES[TABLES["metric"].isin(CLAIMS["margins"]["claims"][name]["metrics"])]
        means = lines.groupby("explainer")["published_mean"].mean()
        return means["visionmask"] - means[CLAIMS["margins"]["rivals"]].mean()

    assert len(TABLES) == 4 * (5 * 4 + 5 * 6 + 3)
    assert (margin("insertion"), margin("deletion")) == pytest.approx((0.149, -0.088), abs=1e-3)
    assert margin("f1") == pytest.approx(0.2943, abs=1e-4)  # The paper's text says 0.3008.


def test_cells_use_the_matching_definition(four):
    cells = pd.read_csv(four[0] / "paper.csv").set_index(["env", "explainer", "published_metric"])
    assert len(cells) == len(TABLES)
    expected = {
        ("seaquest", "lime", "Acc."): [0.9094, 1 - 2 * 0.75 / 18],
        ("seaquest", "greydanus", "Acc."): [0.4463, 0.5],
        ("enduro", "rise", "del@0.5"): [0.3970, 0.4],
        ("mario", "lime", "Seconds"): [25 * 3600 + 45 * 60 + 2, 970],
    }
    for cell, means in expected.items():
        found = cells.loc[cell, ["published_mean", "measured_mean"]].tolist()
        assert found == pytest.approx(means, rel=1e-5)
    assert cells.loc[("mario", "lime", "Seconds"), "metric"] == "seconds_for_970_states"


@pytest.mark.parametrize(
    ("env", "metric", "rival", "difference", "outcome"),
    [
        ("mario", "accuracy", "sarfa", 0.05, "undecided"),
        ("mario", "insertion@0.5", "rise", 0.1, "holds"),
        ("mario", "deletion@0.5", "lime", 0.1, "fails"),
        ("mario", "total_seconds", "lime", -39.6, "holds"),
        ("mario", "total_seconds + fit_seconds", "lime", 60.4, "fails"),
        ("all", "insertion", "mean of lime, rise", 0.2, "holds"),
        ("all", "deletion", "mean of lime, rise", 0, "fails"),
    ],
)
def test_claims_by_hand(four, env, metric, rival, difference, outcome):
    found = pd.read_csv(four[0] / "claims.csv").set_index(["env", "metric"]).loc[env, metric]
    assert (found["rival"], found["outcome"]) == (rival, outcome)
    assert found["difference"] == pytest.approx(difference, abs=1e-6)


def test_each_agent_and_stage_has_its_claims_and_each_game_weighs_alike_in_a_margin():
    envs = ["seaquest@bundled", "seaquest@strong", "enduro", "mspacman", "mario-1-2"]
    results = [made_up(env, label) for env in envs for label in SCORES]
    results[len(SCORES)].table[["insertion@0.25", "insertion@0.5", "insertion@1.0"]] -= 0.4
    claims = claims_of(results).set_index(["env", "metric"])
    outcomes = claims.xs("insertion@0.5", level="metric")["outcome"].to_dict()
    assert outcomes == dict.fromkeys(envs, "holds") | {"seaquest@strong": "fails"}
    assert claims.loc[("all", "insertion"), "difference"] == pytest.approx(0.2 - 0.4 / 2 / 4)
    assert [line["env"] for line in tables_of(results)["table5"].records] == envs


def test_the_claims_are_judged_for_each_visionmask_against_each_lime():
    envs = scored(made_up(game, label) for game in GAMES for label in SCORES | VARIANTS)
    found = findings(envs)
    claims = pd.DataFrame(found)
    margins = claims.query("metric == 'deletion'").set_index(["subject", "lime"])
    expected = {
        ("visionmask", "lime"): (0.3 - 0.3, "fails"),
        ("visionmask", "lime-stock"): (0.3 - 0.5, "holds"),
        ("visionmask-paper", "lime"): (0.1 - 0.3, "holds"),
        ("visionmask-paper", "lime-stock"): (0.1 - 0.5, "holds"),
    }
    for lineup, (difference, verdict) in expected.items():
        assert margins.loc[lineup, "difference"] == pytest.approx(difference, abs=1e-6)
        assert margins.loc[lineup, "outcome"] == verdict
    speed = claims[claims["claim"].str.contains("speed")]
    assert set(zip(speed["subject"], speed["lime"], strict=True)) == {("visionmask", "lime")}

    assert [line[:2] for line in tally(found)[1]] == list(expected)[::-1]
    assert tally(found)[1][0][-1].startswith("−0.400")  # The page sorts by the number in front.
    lines = {line[1:3]: (line[3], line[5]) for line in table(envs, found)[1]}
    assert lines["mario", "deletion@0.5"] == ("holds", "visionmask-paper, lime-stock")
    assert lines["mario", "total_seconds"] == ("holds", "visionmask, lime")
    # On each game, three leads on deletion hold, three on insertion fail, and fidelity is close.
    assert outcome(envs, found).startswith(
        "Of the 32 leads in score that the study claims for VisionMask, we confirm 12, refute 12 "
        "and leave 8 undecided. It reaches 1 of its 3 stated margins."
    )


def test_each_game_has_the_nearest_rows_that_it_measured_and_the_captions_name_them(
    tmp_path, pdflatex
):
    results = [made_up(game, label) for game in ("mario", "enduro") for label in SCORES | VARIANTS]
    report(tmp_path, [*results, made_up("enduro", "visionmask-resnet50")])
    cells = pd.read_csv(tmp_path / "paper.csv").set_index(["env", "explainer", "published_metric"])
    for cell, (row, mean) in {
        ("mario", "lime", "ins@0.25"): ("lime-stock", 0.1),
        ("mario", "lime", "Seconds"): ("lime", 970),
        ("mario", "visionmask", "ins@0.25"): ("visionmask-paper", 0.5),
        ("enduro", "visionmask", "ins@0.25"): ("visionmask-resnet50", 0.9),
    }.items():
        assert cells.loc[cell, ["row", "measured_mean"]].tolist() == [row, pytest.approx(mean)]
    assert (tmp_path / "paper/table5.csv").read_text().splitlines() == [
        "env,VisionMask,LIME,RISE,states,VisionMask_row,LIME_row",
        "mario,00:00:10,00:16:10,00:32:20,970,visionmask,lime",
        "enduro,00:33:20,01:06:40,02:13:20,4000,visionmask-resnet50,lime",
    ]
    texts = [(tmp_path / f"paper/table{number}.tex").read_text() for number in (2, 3, 5)]
    resnet = "visionmask-resnet50 (the study's ResNet-50, the study's loss weights, 31 epochs in "
    assert all(f"{resnet}bfloat16) on enduro" in text for text in texts)
    assert ["the row lime-stock" in text for text in texts] == [True, True, False]
    first = pd.read_csv(tmp_path / "claims.csv").iloc[0]
    assert (first["subject"], first["lime"]) == ("visionmask-resnet50", "lime-stock")
    log = pdflatex("".join(texts) + (tmp_path / "paper.tex").read_text())
    assert "too large" not in log and "Overfull" not in log


def test_table_5_says_on_which_machine_each_time_was_taken():
    results = [made_up("enduro", label) for label in SCORES]
    assert tables_of(results)["table5"].lines[0][1] == ["00:00:40", "01:06:40", "02:13:20"]
    mixed = tables_of([*results, made_up("enduro", "visionmask-resnet50", hardware="two")])[
        "table5"
    ]
    assert mixed.lines[0][1] == ["00:33:20 (b)", "01:06:40 (a)", "02:13:20 (a)"]
    assert "(a) 1 thread of one; (b) 1 thread of two" in mixed.caption


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("visionmask-resnet50", "visionmask-resnet50"),
        ("visionmask", "visionmask"),
        ("big", "visionmask"),
    ],
)
def test_a_row_with_the_studys_backbone_is_the_nearest_under_any_label(label, name):
    resnet = made_up("mario", "visionmask-resnet50")
    resnet.record.explainer = label
    identity = resnet.record.identity
    identity.explainer = identity.explainer.model_copy(update={"name": name})
    five = [resnet, *(made_up("mario", x) for x in ("lime-stock", "rise", "greydanus", "sarfa"))]
    for results in (five, [made_up("mario", "visionmask-paper"), *five]):
        assert tables_of(results)["table3"].records[0]["row"] == label
        assert claims_of(results)["subject"][0] == label
    identity.explainer = identity.explainer.model_copy(update={"built_in": False})
    assert tables_of(five) == {}


def test_table_2_spreads_over_seeds_and_table_3_over_states():
    results = [made_up("mario", label) for label in SCORES]
    tables = tables_of([*results, made_up("mario", "rise", correct=20)])
    accuracy = tables["table2"].records[0]
    assert (accuracy["RISE"], accuracy["RISE_std"]) == pytest.approx((0.375, 0.25 / 2**0.5))
    assert accuracy["SARFA"] == pytest.approx(0.95) and np.isnan(accuracy["SARFA_std"])
    rise = tables["table3"].records[2]
    spread = 0.02 * (40 / 39) ** 0.5
    assert (rise["deletion@0.5"], rise["deletion@0.5_std"]) == pytest.approx((0.4, spread))
    bold = {names[1]: [cell.bold for cell in cells] for names, cells in tables["table3"].lines}
    assert (bold["VisionMask"], bold["LIME"]) == ([False, True] * 3, [True, False] * 3)


def test_a_fit_from_another_machine_leaves_the_speed_with_the_fit_undecided():
    results = [made_up("mario", label) for label in SCORES]
    results[0].record.measurements["timing"].details["fit_hardware"] = "another"
    outcomes = claims_of(results).set_index("metric")["outcome"]
    assert outcomes["total_seconds"] == "holds"
    assert outcomes["total_seconds + fit_seconds"] == "undecided"


@pytest.mark.parametrize(
    ("fit_seconds", "outcome"),
    [(26, "holds"), (27, "undecided"), (40, "undecided"), (59, "undecided"), (60, "fails")],
)
def test_close_times_leave_the_speed_undecided(fit_seconds, outcome):
    # LIME takes 40 seconds, and VisionMask 0.4 with no fit. The bounds are 26.7 and 60.
    results = [made_up("mario", label) for label in SCORES]
    results[0].record.measurements["timing"].details["fit_seconds"] = fit_seconds
    outcomes = claims_of(results).set_index("metric")["outcome"]
    assert outcomes["total_seconds + fit_seconds"] == outcome


def test_latex_and_the_page_show_both_figures(four):
    folder, games = four
    latex, page = (folder / "paper.tex").read_text(), render_page("made up", games)
    for text in ("0.909 / 0.917", "92,702 / 970", "margin of +0.149"):
        assert text in latex and text in page
    assert "Do the study’s claims hold?" in page and 'href="paper/table5.csv"' in page
    assert "agents/index.html" not in page


def test_one_game_on_two_machines_has_no_margin_and_no_verdict_on_speed():
    claims = claims_of([made_up("mario", label, hardware=label) for label in SCORES])
    assert "margin" not in set(claims["claim"])
    assert set(claims[claims["claim"].str.contains("speed")]["outcome"]) == {"undecided"}


@pytest.mark.parametrize(
    ("game", "labels", "reference"),
    [("pong", SCORES, "background"), ("mario", SCORES, "blur"), ("mario", ["rise"], "background")],
)
def test_results_unlike_the_study_are_not_set_beside_it(tmp_path, game, labels, reference):
    report(tmp_path, [made_up(game, label, reference) for label in labels])
    assert (tmp_path / "auc.csv").exists()
    assert not [*tmp_path.glob("paper*"), *tmp_path.glob("claims.*")]
