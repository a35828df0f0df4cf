"""`table` and `figure`, on the published records."""

import io
import re
import shutil
import subprocess
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

import bench
from bench.errors import InputError
from bench.report.figures import FIGURES
from bench.report.figures.style import overlaid, render, styled
from bench.report.latex import stock_table
from bench.report.terminal import print_summary
from bench.statistics.leaderboard import EnvLeaderboard
from tests.report.conftest import copy_published, loaded, made_up, published_files, scored

COLUMNS = "accuracy,insertion@0.25,seconds_per_state"


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chosen")
    rows = "rise", "lime", "visionmask", "integrated-gradients", "gradcam"
    published_files(folder / "results/mine", ["seaquest"], rows)
    return folder


def test_rows_and_columns_come_as_given_and_bold_is_among_them(cli, out, tmp_path):
    def written(rows):
        flags = "--rows", rows, "--columns", "Deletion@0.25,accuracy", "--to", tmp_path / "t.csv"
        assert cli("table", "mine", "--out", out, *flags).status == 0
        return pd.read_csv(tmp_path / "t.csv", index_col="explainer")

    table = written("RISE,visionmask,Integrated Gradients")
    assert list(table.index) == ["rise", "visionmask", "integrated-gradients"]
    assert [name for name in table if "_" not in name][2:] == ["deletion@0.25", "accuracy"]
    assert table["deletion@0.25_bold"].tolist() == [False, False, True]
    assert written("gradcam,rise")["deletion@0.25_bold"].tolist() == [False, True]


def test_bold_is_the_best_and_those_that_it_does_not_beat(results, tmp_path):
    columns = ["accuracy", "insertion@0.25"]
    results.write_table(tmp_path / "t.csv", columns=columns)
    table = pd.read_csv(tmp_path / "t.csv", index_col="explainer")
    tests = results.comparisons()
    for (env, lines), column in product(table.groupby("env"), columns):
        explainers = lines.drop(["ones", "contrast"])
        best = explainers[column].idxmax()
        close = tests[tests["env"] == env].query("metric == @column and p_holm >= 0.05")
        pairs = [{pair.explainer, pair.other} for pair in close.itertuples()]
        tied = {label for label in explainers.index if {label, best} in pairs}
        assert set(lines.index[lines[f"{column}_bold"]]) == {best, *tied}


def test_the_spread_is_half_the_interval_unless_asked(results, tmp_path):
    line = results.table().query("env == 'seaquest' and explainer == 'rise'").set_index("metric")
    score = line.loc["insertion@0.25"]
    for spread, size in (("ci", score["ci_high"] - score["mean"]), ("std", score["std"])):
        flags = {"rows": "rise", "columns": "insertion@0.25", "env": "seaquest", "spread": spread}
        results.write_table(tmp_path / "t.md", **flags)
        assert f"±{size:.3f}".replace("±0", "±") in (tmp_path / "t.md").read_text()


def test_a_table_and_two_figures_fit_one_column_of_a_paper(cli, out, tmp_path):
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")
    rows = "--out", out, "--rows", "lime,visionmask,rise", "--title", "rise=Ours (σ=2) & 50%"
    flags = "--columns", COLUMNS, "--latex-title", "lime=SG$^2$", "--to", tmp_path / "t.tex"
    assert cli("table", "mine", *rows, *flags).err == ""
    assert cli(
        "figure", "mine", "maps", *rows, "--states", "993,859", "--to", tmp_path / "a.pdf"
    ).out
    assert cli("figure", "mine", "curves", *rows, "--to", tmp_path / "b.pdf").out
    (tmp_path / "paper.tex").write_text(
        r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
        r"\input{t}\noindent\includegraphics{a}\par\noindent\includegraphics{b}\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    log = subprocess.check_output(command, cwd=tmp_path, text=True, errors="replace")
    assert "Overfull" not in log
    latex = (tmp_path / "t.tex").read_text()
    assert r"\begin{table}" in latex and "SG$^2$" in latex and r"Ours ($\sigma$=2) \& 50\%" in latex
    assert all(words in latex for words in ("n = 1,000 test states", r"95\% interval", "Bold"))
    assert b"/FontFile2" in (tmp_path / "b.pdf").read_bytes()


def test_columns_that_cannot_fit_are_said_not_to(cli, out, tmp_path):
    flags = "--columns", f"{COLUMNS},f1,recall,precision", "--to", tmp_path / "t.tex"
    assert "too wide for a column" in cli("table", "mine", "--out", out, *flags).err
    assert cli("table", "mine", "--out", out, *flags, "--width", "page").err == ""
    assert r"\begin{table*}" in (tmp_path / "t.tex").read_text()


def test_a_pooled_table_weighs_each_game_alike(results, tmp_path):
    results.write_table(tmp_path / "t.csv", rows="rise", columns="accuracy", pooled=True)
    means = results.table().query("explainer == 'rise' and metric == 'accuracy'")["mean"]
    assert pd.read_csv(tmp_path / "t.csv")["accuracy"].item() == pytest.approx(means.mean(), 1e-5)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["table", "mine", "--rows", "lyme", "--to", "t.tex"], "Did you mean 'lime'"),
        (["table", "mine", "--columns", "acuracy", "--to", "t.tex"], "Did you mean 'accuracy'"),
        (["table", "mine", "--title", "nobody=X", "--to", "t.tex"], "nobody"),
        (["table", "mine", "--env", "pong", "--to", "t.tex"], "seaquest"),
        (["table", "mien", "--to", "t.tex"], "Did you mean 'mine'"),
        (["table", "mine", "--to", "t.docx"], ".tex"),
        (["figure", "mine", "maps", "--states", "1", "--to", "f.pdf"], "993"),
        (["figure", "mine", "pie", "--to", "f.pdf"], "maps, curves, cost"),
    ],
)
def test_bad_choices_are_refused(cli, out, tmp_path, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    ran = cli(*arguments, "--out", out)
    assert (ran.status, words in ran.err, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.parametrize("kind", ["maps", "curves", "cost"])
def test_all_rows_with_a_long_title_stay_inside_a_column(results, kind):
    figure = results.figure(kind, env="seaquest", titles={"lime": "説明" * 30})
    with styled():
        render(figure, "png")
        box = figure.get_tightbbox()
    assert box.x0 > -0.02 and box.x1 < figure.get_figwidth() + 0.02 < 3.3
    assert figure.axes[0].get_position().height * figure.get_figheight() > 1


def test_marios_long_action_names_do_not_run_into_each_other(results):
    with styled():
        figure = results.figure("maps", env="mario", rows=["lime", "rise", "sarfa", "gradcam"])
        figure.set_dpi(150)
        figure.draw_without_rendering()
        texts = [text for text in figure.axes[0].texts if text.get_rotation() == 90]
        boxes = [text.get_window_extent() for text in texts]
    assert any("jump" in text.get_text() for text in texts)
    assert not any(first.overlaps(second) for first, second in combinations(boxes, 2))


def test_one_hot_pixel_stands_out_from_a_yellow_sprite_and_zero_is_clear():
    screen, heat = np.full((4, 4, 3), (187, 187, 53), np.uint8), np.zeros((4, 4))
    heat[0, 0] = 1
    colourfulness = np.ptp(overlaid(screen, heat), axis=2)
    assert colourfulness[0, 0] > 150 and not colourfulness.ravel()[1:].any()


def test_a_table_of_110_rows_breaks_across_pages_and_loses_none(pdflatex):
    labels = [f"方法方法方法 row{n}x" if n == 7 else f"row{n}x" for n in range(110)]
    (env,) = scored(made_up(label, {"insertion@0.25": 0.5}) for label in labels)
    latex = stock_table("auc", [EnvLeaderboard(env)])
    log = pdflatex(latex)
    assert "too large" not in log and "Overfull" not in log
    assert len(set(re.findall(r"row\d+x", latex))) == 110


def test_rows_that_go_on_to_another_page_say_which_env_they_are_of(tmp_path):
    rows = [
        made_up(f"row{n}x", {"insertion@0.25": 0.5}, env=env, control=n > 2)
        for env, n in product(["north", "south"], range(60))
    ]
    loaded(rows).write_table(tmp_path / "t.tex", columns="insertion@0.25")
    stock = stock_table("auc", [EnvLeaderboard(env) for env in scored(rows)])
    for latex in (stock, (tmp_path / "t.tex").read_text()):
        envs_of_row = []
        for page in latex.split(r"\begin{table")[1:]:
            env = None
            for word in re.findall(r"north|south|row9x|row59x", page.split(r"\toprule", 1)[1]):
                if word.startswith("row"):
                    envs_of_row.append(env)
                else:
                    env = word
        assert envs_of_row == ["north", "north", "south", "south"]
    assert "north controls" in stock


def test_the_terminal_has_one_table_of_100_columns_and_one_entry_at_most_for_each_explainer(
    results,
):
    print_summary(results._games, Console(file=(out := io.StringIO()), width=200))
    lines = out.getvalue().splitlines()
    assert max(map(len, lines)) <= 100
    assert sum(line.startswith("explainer") for line in lines) == 1
    after = lines[next(i for i, line in enumerate(lines) if line.startswith("controls:")) + 3 :]
    named = [line.partition(":")[0] for line in after[: after.index("")] if line[0] != " "]
    assert named and len(set(named)) == len(named)


@pytest.mark.parametrize(("given", "meant"), [("STD", "std"), (" Ci", "ci"), ("None", "none")])
@pytest.mark.parametrize("suffix", [".tex", ".md", ".csv"])
def test_a_spread_is_understood_in_any_case(results, tmp_path, given, meant, suffix):
    path = tmp_path / f"t{suffix}"
    results.write_table(path, rows="rise", env="seaquest", spread=meant)
    expected = path.read_text()
    results.write_table(path, rows="rise", env="seaquest", spread=given)
    assert path.read_text() == expected


def test_a_choice_of_the_wrong_type_is_refused_by_name(results, tmp_path):
    with pytest.raises(InputError, match="Unknown width 229"):
        results.write_table(tmp_path / "t.md", width=229)
    with pytest.raises(InputError, match="as numbers"):
        results.figure("maps", env="seaquest", states=[None])


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Beside a whole `gradient` and `ones`, these rows each lack something."""
    folder = tmp_path_factory.mktemp("uneven")
    copy_published(folder, "gradient", "ones", "deeplift")
    (folder / "seaquest/deeplift.gallery.npz").unlink()
    copy_published(folder, "sarfa", metrics=["truth"])
    copy_published(folder, "gradcam", metrics=["fidelity"])
    copy_published(folder, "occlusion", metrics=[], status="failed", reason="Out of memory.")
    copy_published(folder, "greydanus", metrics=["fidelity"], failures={"auc": "It overflowed."})
    return bench.load_results(folder)


@pytest.mark.parametrize("kind", [*FIGURES, "answer"])
def test_a_row_that_was_asked_for_and_cannot_be_drawn_is_named(uneven, kind):
    lacking = "gradcam" if kind in ("truth", "questions", "answer") else "sarfa"
    with pytest.raises(InputError, match=f"cannot show {lacking}.*--metrics"):
        uneven.figure(kind, rows=[lacking, "gradient"])


@pytest.mark.parametrize(
    ("kind", "row", "cause"),
    [
        ("worst", "ones", "ones.* is a control"),
        ("maps", "occlusion", "Out of memory"),
        ("curves", "greydanus", "It overflowed"),
        ("maps", "deeplift", "pictures are missing"),
    ],
)
def test_the_true_cause_is_given_for_a_row_that_cannot_be_drawn(uneven, kind, row, cause):
    with pytest.raises(InputError, match=cause):
        uneven.figure(kind, rows=row)


def test_without_chosen_rows_a_figure_has_those_that_it_can_draw(uneven):
    (legend,) = uneven.figure("curves").legends
    assert [text.get_text().strip() for text in legend.texts] == ["Gradient", "Ones (control)"]


@pytest.mark.parametrize("name", ["standard", "agents"])
def test_a_published_run_is_read_from_any_folder_and_said_to_be(
    cli, tmp_path, monkeypatch, capsys, name
):
    copy_published(tmp_path / "package/results" / name, "gradient", metrics=["auc", "gallery"])
    monkeypatch.setattr("bench.store.published.ROOT", tmp_path / "package/results")
    monkeypatch.chdir(cli.folder)
    said = "these are the published records"
    assert said in cli("report", name).out
    assert said in cli("table", name, "--to", "t.csv").out
    assert said in cli("figure", name, "reference", "--to", "f.svg").out
    assert (cli.reports(name) / "auc.csv").exists() and not (tmp_path / "package/reports").exists()
    for folder in (name, f"results/{name}"):
        assert "gradient" in repr(bench.load_results(folder)) and said in capsys.readouterr().out

    copy_published(cli.results(name), "sarfa", metrics=["auc"])
    assert said not in cli("table", name, "--to", "t.csv").out
    assert pd.read_csv("t.csv")["explainer"].tolist() == ["sarfa"]
    assert cli("table", f"elsewhere/{name}", "--to", "t.csv").status == 2
