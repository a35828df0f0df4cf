import json

import pandas as pd
import pytest

from agents.games import STUDY
from bench.cli.launch import ROOT
from bench.jobs.workers import Workers
from bench.maps.rows import requested_rows
from bench.maps.spec import specify
from bench.metrics.registry import find_metrics
from bench.metrics.selection import load_metrics
from bench.report.build import write_tables
from bench.run.arguments import Arguments, set_up
from bench.settings import resolve_settings
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import read_results
from bench.store.folders import read_record
from bench.store.published import Published, has_measured, is_current_version


@pytest.fixture(scope="module")
def their_cache(tmp_path_factory):
    """Work that names a made-up machine must stay out of the cache that all tests share."""
    return tmp_path_factory.mktemp("their-cache")


@pytest.fixture
def theirs(cli, new_bench, their_cache, monkeypatch):
    """Tables on the toy game, timed on another machine, that stand in for the published ones."""
    publisher = new_bench(their_cache)
    with monkeypatch.context() as patch:
        patch.setattr("bench.store.provenance.hardware", lambda device: "Another machine")
        publisher.run("sarfa,gradient")
    monkeypatch.setattr("bench.store.published.ROOT", publisher.results().parent)
    monkeypatch.setattr("bench.store.published.RUNS", {"published": "smoke"})
    return publisher


def test_only_the_new_explainer_is_computed_and_the_tables_are_whole(
    cli, theirs, new_bench, plugins, tmp_path
):
    mine, from_scratch = f"{plugins}/simple.py:Oracle", new_bench()
    from_scratch.run(f"sarfa,gradient,{mine}")
    cli.cache = tmp_path
    out = cli.run(f"sarfa,{mine}", "--published").out

    assert "explain 2 " in out  # Twelve states of one explainer are two shards.
    for name in ("fidelity.csv", "auc.csv", "audit.tex", "comparisons.csv"):
        found, expected = cli.reports("published") / name, from_scratch.reports() / name
        assert found.read_bytes() == expected.read_bytes()
    assert (cli.results("published") / "toy/sarfa.gallery.npz").exists()


def test_the_leaderboard_copies_each_agents_rows_and_can_be_narrowed(
    cli, new_bench, plugins, tmp_path, monkeypatch
):
    publisher = new_bench()
    flags = "--metrics", "prediction", "--states", 10
    publisher.run("gradient,fitted", *flags, "--agent", "bundled=bundled")
    monkeypatch.setattr("bench.store.published.ROOT", publisher.results().parent)
    monkeypatch.setattr("bench.store.published.RUNS", {"leaderboard": "smoke"})
    cli.cache = tmp_path
    out = cli.run(f"{plugins}/simple.py:Oracle", "--leaderboard", *flags).out
    assert "explain 1 " in out
    scores = cli.table("prediction", name="leaderboard")["prediction"]
    assert scores.drop("oracle").equals(publisher.table("prediction")["prediction"])
    assert "no agent 'strong'" in cli.run("ones", "--leaderboard", "--agent=strong", status=2).err
    assert "Give one" in cli.run("ones", "--leaderboard", "--published", status=2).err


@pytest.mark.parametrize(
    ("env", "agent", "count"),
    [(None, None, 9), ("seaquest", None, 2), (None, "strong", 3), ("all", "bundled", 4)],
)
def test_the_leaderboard_has_nine_agents(env, agent, count, tmp_path):
    envs = set_up(Arguments(env=env, agent=agent, leaderboard=True, cache=tmp_path)).envs
    assert len(envs) == count
    assert all((ROOT / "results/agents" / each.name).is_dir() for each in envs)


def test_timings_from_another_machine_are_marked(cli, theirs, plugins):
    out = cli.run(f"{plugins}/simple.py:Oracle", "--published").out
    assert "Another machine" in out.replace("\n", " ")
    reports = cli.reports("published")
    machines = pd.read_csv(reports / "hardware.csv").set_index("explainer")["hardware"]
    assert machines["sarfa"] == "Another machine" != machines["oracle"]
    latex = (reports / "timing.tex").read_text()
    assert all(rf"\textsuperscript{{{mark}}}" in latex for mark in "ab")
    assert r"\textbf" in latex and r"}\textsuperscript" not in latex  # Queries are bold, not times.


def test_a_pooled_table_names_the_machines_of_games_timed_apart(new_bench, tmp_path, monkeypatch):
    cli = new_bench(tmp_path)
    for env in ("toy", "seaquest"):
        monkeypatch.setattr("bench.store.provenance.hardware", lambda device, env=env: f"{env}-box")
        cli.run("gradient", "--metrics", "timing", env=env)
    out = cli("report", "smoke", "--out", cli.folder).out.replace("\n", " ")
    page = (cli.reports() / "index.html").read_text()
    under_the_grid = page.partition('class="aside key"')[2].partition("</p>")[0]
    key = "(a) 1 thread of seaquest-box; (b) 1 thread of toy-box"
    assert key in out and key in under_the_grid


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (["--states", 13], "toy", "another state count (12, not 13)"),
        (["--precision", "bfloat16"], "toy", "options or precision"),
        (["--reference", "black"], "toy", "another reference"),
        (["--set", "collect.max_steps=30"], "toy", "another test set"),
        (["--set", "sarfa.stride=7"], "toy", "a name of its own"),
        ([], "seaquest", "no published records for seaquest. Choose --env from toy"),
    ],
)
def test_what_cannot_join_the_published_tables_is_refused(cli, theirs, flags, env, words):
    assert words in cli.run("sarfa", "--published", *flags, env=env, status=2).err
    assert not cli.results("published").exists()


def test_the_published_records_are_not_written_over(theirs):
    before = theirs.per_state()
    error = theirs.run("ones", "--published", "--name", "smoke", "--overwrite", status=2).err
    assert "--name" in error
    assert theirs.per_state() == before


@pytest.mark.parametrize("run", ["standard", "agents"])
def test_the_committed_tables_follow_from_the_committed_records(run, tmp_path):
    write_tables([EnvLeaderboard(game) for game in read_results(ROOT / "results" / run)], tmp_path)
    committed = [*ROOT.glob(f"reports/{run}/**/*.csv"), *ROOT.glob(f"reports/{run}/**/*.tex")]
    rebuilt = {path.name: path.read_bytes() for path in tmp_path.rglob("[!.]*.*")}
    tracked = {path.name: path.read_bytes() for path in committed}
    assert rebuilt == {"comparisons.csv": rebuilt["comparisons.csv"]} | tracked


def test_a_new_metric_says_which_baselines_it_needs_and_then_computes_them(cli, theirs, tmp_path):
    cli.cache = tmp_path
    metric = f"{ROOT}/docs/examples/least_first.py:LeastFirst"
    out = cli.run("ones", "--published", "--metrics", f"auc,{metric}").out
    notice = next(line for line in out.splitlines() if "needs the maps of" in line)
    assert all(words in notice for words in ("sarfa (", "gradient (", "it takes about"))
    assert out.index(notice) < out.index("the agent scores")
    assert cli.table("custom", name="published")["least_first"].notna().sum() == 6


def test_a_label_for_a_published_explainer_is_honoured(cli, theirs):
    cli.run("Mine=sarfa", "--published")
    table = cli.table("auc", name="published")
    assert table.loc["Mine"].tolist() == table.loc["sarfa"].tolist()


def test_a_row_of_an_older_version_is_computed_again(cli, theirs, tmp_path):
    path = theirs.results() / "toy/sarfa.seed-any.json"
    record = json.loads(path.read_text())
    today = record["identity"]["explainer"]["version"]
    record["identity"]["explainer"]["version"] = today - 1
    path.write_text(json.dumps(record))
    cli.cache = tmp_path

    out = cli.run("ones", "--published").out

    notice = next(line for line in out.splitlines() if "needs the maps of" in line)
    assert "sarfa (" in notice and "gradient (" not in notice
    stored = read_record(cli.results("published") / "toy/sarfa.seed-any.json")
    assert stored.identity.explainer.version == today


@pytest.mark.parametrize("game", STUDY)
def test_the_published_records_leave_nothing_of_the_standard_preset_to_compute(game):
    settings, workers = resolve_settings("standard"), Workers(1)
    metrics = load_metrics(find_metrics(settings.metrics, True), settings, {}, workers)
    rows = Published.of(game).rows(settings.states, settings.truth.states)
    for row in requested_rows("all"):
        spec = specify(row, game, settings, {}, workers)
        assert is_current_version(rows[row.label], row.label, spec.stored_identity("float32"))
        for name in metrics.shown:
            assert has_measured(rows[row.label], metrics.metrics[name].identity), (row.label, name)


@pytest.mark.parametrize(("run", "envs"), [("standard", 4), ("agents", 9)])
def test_each_published_run_is_whole_and_was_timed_on_one_machine(run, envs):
    timed = pd.read_csv(ROOT / "reports" / run / "hardware.csv")
    assert len(timed) == envs * timed["explainer"].nunique()
    assert timed["hardware"].nunique() == 1
    for table in ("prediction", "auc", "truth"):
        scored = pd.read_csv(ROOT / "reports" / run / f"{table}.csv").dropna(subset="mean")
        scored = scored[scored["explainer"] != "fitted"]
        assert set(scored["env"] + scored["explainer"]) == set(timed["env"] + timed["explainer"])


def test_a_prefix_of_the_published_states_gives_the_tables_of_a_run_on_those(
    cli, theirs, new_bench, plugins, tmp_path
):
    mine = f"{plugins}/simple.py:Oracle"
    from_scratch = new_bench()
    from_scratch.run(f"sarfa,gradient,{mine}", "--states", 7)
    cli.cache = tmp_path
    assert "explain 1 " in cli.run(mine, "--published", "--states", 7).out
    for name in ("fidelity.csv", "auc.csv", "audit.csv", "comparisons.csv"):
        found, expected = cli.reports("published") / name, from_scratch.reports() / name
        assert found.read_bytes() == expected.read_bytes()


def test_fewer_states_of_truth_are_the_first_of_each_published_rule():
    whole, few = (Published.of("seaquest").rows(50, count)["rise"] for count in (40, 6))
    for rule in ("one", "both", "either", "rival", "frame"):
        column = f"localization@{rule}"
        expected = whole.by_seed[42].table[column].dropna()[:6]
        pd.testing.assert_series_equal(few.by_seed[42].table[column].dropna(), expected)
    assert few.by_seed[42].table["pointing"].count() == 30
    assert few.by_seed[42].table["insertion@0.25"].count() == 50
    assert few.by_seed[42].record.measurements["truth"].identity.options["states"] == 6


def test_your_own_timing_of_a_published_row_stays(cli, theirs):
    def machine():
        lines = pd.read_csv(cli.reports("published") / "hardware.csv")
        return lines.set_index("explainer")["hardware"]["gradient"]

    cli.run("gradient", "--name", "published", "--metrics", "timing")
    cli.run("ones", "--published")
    assert machine() != "Another machine"
    assert cli.table("auc", name="published").loc["gradient"].notna().all()
