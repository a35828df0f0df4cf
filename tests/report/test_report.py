"""One file, so that one worker builds the report that all of these read."""

import shutil

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau

from bench.files import write_whole
from bench.report import figures
from bench.report.build import build_report, write_tables
from bench.report.figures import FIGURES
from bench.statistics.rankings import ReferenceRankings, kendall_tau
from tests.report.conftest import (
    FORMULA,
    HOSTILE,
    board_of,
    copy_published,
    made_up,
    published_files,
)

COLUMNS = "env,explainer,metric,mean,std,std_over,ci_low,ci_high,n,seeds,status"


def read(reported, name):
    return pd.read_csv(reported.reports() / f"{name}.csv").query("env == 'toy'")


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        *((name, COLUMNS) for name in ("prediction", "fidelity", "auc", "timing")),
        ("references", f"{COLUMNS},scoring_reference"),
        ("comparisons", "env,metric,explainer,other,difference,ci_low,ci_high,p_holm,n"),
    ],
)
def test_csv_columns_and_names_that_stay_text(reported, name, columns):
    lines = read(reported, name)
    assert ",".join(lines) == columns
    assert {HOSTILE, f"'{FORMULA}"} <= set(lines["explainer"])


def test_a_comparison_is_the_difference_of_the_means(reported):
    means = read(reported, "auc").set_index(["explainer", "metric"])["mean"]
    for pair in read(reported, "comparisons").query("metric == 'deletion@0.5'").itertuples():
        expected = means[pair.explainer, pair.metric] - means[pair.other, pair.metric]
        assert pair.difference == pytest.approx(expected, abs=1e-5)
        assert pair.p_holm >= 0.05 or pair.ci_low * pair.ci_high > 0


def test_the_sweep_scores_the_same_maps_under_each_reference(reported):
    lines = read(reported, "references").query(
        "explainer == 'random' and metric == 'insertion@0.25'"
    )
    means = lines.set_index("scoring_reference")["mean"]
    own = pd.read_csv(reported.results() / "toy/random.seed-42.csv")["insertion@0.25"][:10].mean()
    assert means["background"] == means["black"] == pytest.approx(own, abs=1e-5)
    assert means["blur"] != means["noise"] != means["black"]


def test_rankings_agree_as_kendalls_tau_says():
    first, second = [3, 1, 1, 0], [2, 3, 0, 1]
    by_reference = {"x": first, "y": second}
    rankings = ReferenceRankings(
        "m", {k: dict(zip("abcd", v, strict=True)) for k, v in by_reference.items()}
    )
    assert rankings.agreement == pytest.approx(kendalltau(first, second).statistic)
    assert rankings.order("x", {name: name.upper() for name in "abcd"}) == "A > B = C > D"


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=2, max_size=8))
def test_kendalls_tau_is_scipys(pairs):
    first, second = zip(*pairs, strict=True)
    found = kendall_tau(dict(enumerate(first)), dict(enumerate(second)))
    assert found == pytest.approx(kendalltau(first, second).statistic, nan_ok=True)


def test_bold_and_daggers(reported):
    toy = (reported.reports() / "auc.tex").read_text().split("Toy &")[1]
    oracle, twin = (next(x for x in toy.splitlines() if part in x) for part in ("SUM", "onerror"))
    assert (oracle.count(r"\textbf"), oracle.count(r"\dagger")) == (6, 0)
    assert (twin.count(r"\textbf"), twin.count(r"\dagger")) == (0, 6)


def test_too_few_episodes_give_no_interval_and_say_so(tmp_path):
    write_tables([board_of([made_up("mine", {"insertion@0.25": 0.5}, episodes=4)])], tmp_path)
    assert pd.read_csv(tmp_path / "auc.csv")["ci_low"].isna().all()
    assert "too few for an interval" in (tmp_path / "auc.tex").read_text()


def test_the_tables_compile_and_fit_the_page(reported, pdflatex):
    tables = "".join(path.read_text() for path in sorted(reported.reports().glob("*.tex")))
    assert tables.count(r"\label") == 6
    log = pdflatex(tables)
    assert "Float too large" not in log and "Overfull" not in log


def test_report_draws_every_figure_and_a_run_draws_none(reported, tmp_path, monkeypatch):
    assert not (reported.reports() / "figures").exists()
    monkeypatch.setattr("bench.report.page.render_page", lambda *_: "")
    published_files(tmp_path / "results/mine", ["seaquest"], ["visionmask"])
    assert reported("report", "mine", "--out", tmp_path, "--figures", "png").status == 0
    found = {path.name for path in tmp_path.glob("reports/mine/figures/[!.]*")}
    assert found == {"answer.png", *(f"seaquest-{name}.png" for name in FIGURES)}


def test_an_edited_table_is_renamed_before_a_new_one_takes_its_place(tmp_path):
    def report(**scores):
        write_tables([board_of([made_up("mine", scores)])], tmp_path)

    report(**{"insertion@0.25": 0.5})
    table = (tmp_path / "auc.tex").read_text()
    (tmp_path / "auc.tex").write_text("my caption")
    report(sparsity=0.5)  # This has no such table, and must not forget the edit.
    for _ in range(2):
        report(**{"insertion@0.25": 0.5})
    assert (tmp_path / "auc.tex").read_text() == table
    assert [path.read_text() for path in tmp_path.glob("*.edited-*")] == ["my caption"]


def test_a_report_deletes_only_files_that_it_wrote_itself(new_bench, monkeypatch):
    monkeypatch.setattr(figures, "FIGURES", {"maps": FIGURES["maps"]})
    monkeypatch.setattr("bench.report.page.render_page", lambda *_: "")
    cli = new_bench()
    results, reports = cli.results(), cli.reports()
    copy_published(results, "gradient", metrics=["fidelity", "auc", "gallery"])
    own = [reports / name for name in ("figures/x-maps.pdf", "custom.csv", "paper.tex")]
    own[0].parent.mkdir(parents=True)
    for path in own:
        path.write_text("mine")
    cli("report", "smoke", "--out", cli.folder)
    stale = [reports / "auc.csv", *(reports / f"figures/seaquest-maps.{x}" for x in ("pdf", "png"))]
    build_report(results, reports, redraw=False)
    assert all(path.exists() for path in stale)
    assert b"/FontFile2" in stale[1].read_bytes()
    own.append(reports / "auc.tex")
    own[-1].write_text("mine")

    shutil.rmtree(results)
    copy_published(results, "gradient", metrics=["fidelity"])
    build_report(results, reports, redraw=False)

    assert [path.read_text() for path in own] == ["mine"] * 4
    assert not any(path.exists() for path in stale)


def test_a_run_keeps_the_page_until_the_roles_are_edited(tmp_path, monkeypatch):
    roles = tmp_path / "bench/store/roles.py"
    write_whole(roles, "RIGHT = 0.75")
    monkeypatch.setattr("bench.report.build.__file__", str(tmp_path / "bench/report/build.py"))
    copy_published(tmp_path / "results", "gradient", metrics=["timing"])

    def page_after_a_run(text):
        monkeypatch.setattr("bench.report.page.render_page", lambda *_: text)
        build_report(tmp_path / "results", tmp_path / "reports", redraw=False)
        return (tmp_path / "reports/index.html").read_text().split()[0]

    assert page_after_a_run("first") == page_after_a_run("second") == "first"
    roles.write_text("RIGHT = 0.8")
    assert page_after_a_run("third") == "third"


@pytest.fixture
def page(reported, open_page):
    return open_page((reported.reports() / "index.html").as_uri())


def choose(page, game, *details):
    page.get_by_role("combobox", name="Game").select_option(label=game)
    section = page.get_by_role("region", name=game, exact=True)
    for title in details:
        summary = section.locator("summary", has_text=title)
        if not summary.evaluate("summary => summary.parentElement.open"):
            summary.press("Enter")
    return section


def test_a_game_without_truth_leads_with_prediction_alone(page):
    section = choose(page, "Toy")
    assert f"{FORMULA} leads on prediction" in section.locator(".answer").inner_text()
    assert section.locator(".ranking tbody th").first.inner_text() == FORMULA
    assert "Planted" not in section.inner_text()


def test_picking_a_game_by_keyboard_shows_that_game_alone(page):
    choose(page, "All games")
    page.get_by_role("combobox", name="Game").press("ArrowDown")
    assert page.locator(".game:visible").get_attribute("aria-label") == "Seaquest"


def test_the_page_keeps_a_hostile_name_as_text(page):
    for place in (".explainer summary span", "tbody th", "figcaption", "fieldset label"):
        assert HOSTILE in page.locator(place).all_text_contents()


def test_a_table_sorts_by_keyboard(page):
    table = choose(page, "Seaquest", "Insertion and deletion").locator(".detailed:visible").first
    table.get_by_role("button", name="ins@0.25").focus()
    for descending in (True, False):
        page.keyboard.press("Enter")
        cells = table.locator("tbody.explainers td:nth-child(3)").all()
        *values, failed = (cell.get_attribute("data-value") for cell in cells)
        assert len(set(values)) > 1
        assert (values, failed) == (sorted(values, key=float, reverse=descending), "nan")


def test_the_gallery_steps_through_states_with_the_chosen_explainers_and_fades(page):
    gallery = choose(page, "Seaquest", "Maps").locator(".gallery")
    frame, heat = gallery.locator("img").first, gallery.locator("img + img").first
    seen = [frame.get_attribute("src")]
    for button in ("Next", "Previous", "Previous"):
        gallery.get_by_role("button", name=button).press("Enter")
        seen.append(frame.get_attribute("src"))
    assert seen[0] == seen[2] and len(set(seen)) == 3
    gallery.get_by_label("Contrast").press("Space")
    assert gallery.locator("figcaption").all_text_contents()[-1] == "Contrast"
    gallery.get_by_role("slider").press("Home")
    assert heat.evaluate("image => getComputedStyle(image).opacity") == "0"
    assert heat.bounding_box() == heat.locator("..").bounding_box()


def test_long_names_and_failures_fit_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 700})
    for game in ("All games", "Seaquest", "Toy"):
        choose(page, game, *["tests"] if game != "All games" else [])
        assert page.evaluate("document.documentElement.scrollWidth") <= 390
