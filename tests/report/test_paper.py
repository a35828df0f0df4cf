"""The comparison with the study, on made-up records whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from bench.cli.launch import ROOT
from bench.files import write_whole
from bench.report.build import write_tables
from bench.report.page import render_page
from bench.report.paper.claims import findings, table
from bench.report.paper.study import CLAIMS, EXPLAINERS, GAMES, TABLES, comparable
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import read_results
from bench.store.folders import Result, StoredRow, read_record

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


def made_up(game, label, reference="background", hardware="one"):
    correct, insertion, deletion, seconds, fit = (SCORES | VARIANTS)[label]
    record = read_record(ROOT / "results/standard/seaquest/rise.seed-42.json")
    record.env, record.env_title, record.explainer, record.title = game, game, label, label
    record.identity.explainer = record.identity.explainer.model_copy(update={"name": label})
    conditions = record.identity.conditions
    conditions.reference, conditions.states, record.lines = reference, STATES, STATES
    record.measurements = {
        name: record.measurements[name] for name in ("fidelity", "auc", "timing")
    }
    timing = {"seconds_per_state": seconds, "fit_seconds": fit, "hardware": hardware}
    record.measurements["timing"].details |= timing
    if label in VARIANTS:
        del record.measurements["timing"]
    state = np.arange(STATES)
    wobble = 0.01 * [*EXPLAINERS, *VARIANTS].index(label) * (-1) ** state
    columns = {"episode": state % 10, "action": 0, "predicted": 1 * (state >= correct)}
    for fraction in (0.25, 0.5, 1.0):
        columns[f"insertion@{fraction}"] = insertion + wobble
        columns[f"deletion@{fraction}"] = deletion + wobble
    others = {"confidence": 0.5, "mask_area": 0.5, "degenerate": 0}
    return Result(record, pd.DataFrame(columns | others).rename_axis("state"))


def report(folder, results):
    for result in results:
        for name, content in StoredRow([result]).files().items():
            write_whole(folder / "results" / result.record.env / name, content)
    games = [EnvLeaderboard(game) for game in read_results(folder / "results")]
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


def test_each_agent_and_stage_has_its_claims_and_each_game_weighs_alike_in_a_margin(tmp_path):
    envs = ["seaquest@bundled", "seaquest@strong", "enduro", "mspacman", "mario-1-2"]
    results = [made_up(env, label) for env in envs for label in SCORES]
    results[len(SCORES)].table[["insertion@0.25", "insertion@0.5", "insertion@1.0"]] -= 0.4
    report(tmp_path, results)
    claims = pd.read_csv(tmp_path / "claims.csv").set_index(["env", "metric"])
    outcomes = claims.xs("insertion@0.5", level="metric")["outcome"].to_dict()
    assert outcomes == dict.fromkeys(envs, "holds") | {"seaquest@strong": "fails"}
    assert claims.loc[("all", "insertion"), "difference"] == pytest.approx(0.2 - 0.4 / 2 / 4)
    assert set(pd.read_csv(tmp_path / "paper.csv")["env"]) == set(envs)


def test_the_claims_are_judged_for_each_visionmask_against_each_lime(tmp_path, pdflatex):
    results = [made_up(game, label) for game in GAMES for label in SCORES | VARIANTS]
    games = report(tmp_path, results)
    claims = pd.read_csv(tmp_path / "claims.csv")
    margins = claims.query("metric == 'deletion'").set_index(["subject", "lime"])
    expected = {
        ("visionmask", "lime"): (0.3 - 0.3, "fails"),
        ("visionmask", "lime-stock"): (0.3 - 0.5, "holds"),
        ("visionmask-paper", "lime"): (0.1 - 0.3, "holds"),
        ("visionmask-paper", "lime-stock"): (0.1 - 0.5, "holds"),
    }
    for lineup, (difference, outcome) in expected.items():
        assert margins.loc[lineup, "difference"] == pytest.approx(difference, abs=1e-6)
        assert margins.loc[lineup, "outcome"] == outcome
    speed = claims[claims["claim"].str.contains("speed")]
    assert set(zip(speed["subject"], speed["lime"], strict=True)) == {("visionmask", "lime")}

    envs = comparable([board.env for board in games])
    head, lines = table(envs, findings(envs))
    (line,) = [line for line in lines if line[1:3] == ("mario", "deletion@0.5")]
    assert (head[3], line[3]) == ("With our LIME", "fails")
    assert (head[5], line[5]) == ("With the study's LIME", "holds")
    log = pdflatex((tmp_path / "paper.tex").read_text())
    assert "too large" not in log and "Overfull" not in log


def test_a_fit_from_another_machine_leaves_the_speed_with_the_fit_undecided(tmp_path):
    results = [made_up("mario", label) for label in SCORES]
    results[0].record.measurements["timing"].details["fit_hardware"] = "another"
    report(tmp_path, results)
    outcomes = pd.read_csv(tmp_path / "claims.csv", index_col="metric")["outcome"]
    assert outcomes["total_seconds"] == "holds"
    assert outcomes["total_seconds + fit_seconds"] == "undecided"


@pytest.mark.parametrize(
    ("fit_seconds", "outcome"),
    [(26, "holds"), (27, "undecided"), (40, "undecided"), (59, "undecided"), (60, "fails")],
)
def test_close_times_leave_the_speed_undecided(tmp_path, fit_seconds, outcome):
    # LIME takes 40 seconds, and VisionMask 0.4 with no fit. The bounds are 26.7 and 60.
    results = [made_up("mario", label) for label in SCORES]
    results[0].record.measurements["timing"].details["fit_seconds"] = fit_seconds
    report(tmp_path, results)
    outcomes = pd.read_csv(tmp_path / "claims.csv", index_col="metric")["outcome"]
    assert outcomes["total_seconds + fit_seconds"] == outcome


def test_latex_and_the_page_show_both_figures(four, pdflatex):
    folder, games = four
    latex, page = (folder / "paper.tex").read_text(), render_page("made up", games)
    for text in ("0.909 / 0.917", "92,702 / 970", "margin of +0.149"):
        assert text in latex and text in page
    log = pdflatex(latex)
    assert "too large" not in log and "Overfull" not in log


def test_one_game_on_two_machines_has_no_margin_and_no_verdict_on_speed(tmp_path):
    report(tmp_path, [made_up("mario", label, hardware=label) for label in SCORES])
    claims = pd.read_csv(tmp_path / "claims.csv")
    assert "margin" not in set(claims["claim"])
    assert set(claims[claims["claim"].str.contains("speed")]["outcome"]) == {"undecided"}


@pytest.mark.parametrize(
    ("game", "labels", "reference"),
    [("pong", SCORES, "background"), ("mario", SCORES, "blur"), ("mario", ["rise"], "background")],
)
def test_results_unlike_the_study_are_not_set_beside_it(tmp_path, game, labels, reference):
    report(tmp_path, [made_up(game, label, reference) for label in labels])
    assert (tmp_path / "auc.csv").exists()
    assert not [*tmp_path.glob("paper.*"), *tmp_path.glob("claims.*")]
