import json

import pandas as pd
import pytest


@pytest.fixture
def verify(cli):
    def call(rows, *more, cache=None):
        places = "--cache", cache or cli.cache, "--jobs", 1
        return cli("verify", cli.results(), "--explainers", rows, *places, *more)

    return call


def edit(path, column, change):
    table = pd.read_csv(path)
    table.assign(**{column: change(table[column])}).to_csv(path, index=False)


def test_honest_rows_hold_with_their_stored_options_and_seeds(cli, verify, plugins):
    rows = f"small=rise,{plugins}/simple.py:Unseeded"
    cli.run(rows, "--seeds", "3,4", "--set", "small.masks=20", "--metrics", "auc,stability")
    before = cli.per_state()
    ran = verify(rows, "--states", 20)
    assert ran.status == 0, ran.out + ran.err
    # Two seeds of 12 states have 4 columns of fidelity and 6 of auc, and 10 states have stability.
    assert ran.out.count(f"ok: {2 * 12 * (4 + 6) + 10} stored scores") == 2
    assert cli.per_state() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda scores: 0.99,
        lambda scores: scores - 0.005,
        lambda scores: scores.where(scores > 0.97),
    ],
    ids=["to 0.99", "by a little", "the low ones blanked"],
)
def test_edited_scores_fail(cli, verify, change):
    cli.run("gradient", "--metrics", "auc")
    edit(cli.results() / "toy/gradient.seed-any.csv", "insertion@0.25", change)
    ran = verify("gradient")
    assert ran.status == 1 and "insertion@0.25 differs" in ran.out
    assert "deletion@0.25" not in ran.out


def test_a_few_edited_actions_are_no_near_ties(cli, verify):
    cli.run("random", "--metrics", "fidelity", "--states", 10)
    path = cli.results() / "toy/random.seed-42.csv"
    edit(path, "predicted", lambda actions: actions.where(actions.index > 1, (actions + 1) % 5))
    ran = verify("random")
    assert ran.status == 1 and "predicted differs" in ran.out


def test_a_true_near_tie_is_excused(cli, verify, plugins):
    agent = "--agent", f"{plugins}/simple.py:torn_agent"
    cli.run("ones", "--metrics", "fidelity", "--states", 4, *agent)
    edit(cli.results() / "toy/ones.seed-any.csv", "predicted", lambda actions: 1 - actions)
    assert verify("ones", *agent).status == 0


@pytest.mark.parametrize(("name", "status"), [("Torn", 0), ("Rounded", 0), ("Flat", 1)])
def test_a_near_tie_in_a_map_is_excused_but_no_exact_one(cli, verify, plugins, name, status):
    row = f"{plugins}/simple.py:{name}"
    cli.run(row, "--metrics", "auc", "--states", 1)
    (path,) = cli.results().glob(f"toy/{name.lower()}.*.csv")
    edit(path, "insertion@1.0", lambda scores: scores - 0.005)
    assert verify(row).status == status


def test_blanked_states_edited_queries_and_a_deleted_seed_show(cli, verify):
    cli.run("rise", "--metrics", "auc,timing", "--seeds", "1,2", "--set", "rise.masks=20")
    folder = cli.results() / "toy"
    for path in folder.glob("rise.seed-2.*"):
        path.unlink()
    table = pd.read_csv(folder / "rise.seed-1.csv")
    table.loc[10:, table.filter(like="@").columns] = None
    table.to_csv(folder / "rise.seed-1.csv", index=False)
    record = json.loads((folder / "rise.seed-1.json").read_text())
    record["measurements"]["timing"]["details"]["queries_per_state"] = 1
    (folder / "rise.seed-1.json").write_text(json.dumps(record))
    ran = verify("rise")
    assert ran.status == 1
    assert "insertion@0.25 differs on 2 of" in ran.out
    assert "queries_per_state is stored as 1, and the code gives 20" in ran.out
    assert "Not checked: seed 2" in ran.out and "Not checked: seconds" in ran.out


def test_a_short_audit_and_a_sweeps_rows_hold(cli, verify):
    flags = "--metrics", "stability", "--set", "audit.states=5", "--name", "smoke"
    cli.run("rise", "--sweep", "rise.masks=10,20", *flags)
    ran = verify("rise")
    assert ran.status == 0 and ran.out.count(": ok") == 2, ran.out
    assert verify("rise[masks=10]").out.count("rise[masks=10]: ok") == 1


def test_a_plugin_that_learned_the_published_edits_fails(cli, verify, plugins):
    rows = f"{plugins}/cheats.py:KnowsTheEdits,input-x-gradient"
    cli.run(rows, "--metrics", "prediction", "--states", 30, env="seaquest")
    assert cli.table("prediction").loc["knowstheedits", "prediction"] > 0.8
    ran = verify(rows)
    assert "knowstheedits: FAIL" in ran.out and "under new edits" in ran.out
    assert "input-x-gradient: ok" in ran.out


def test_a_fit_is_found_by_its_digest_whatever_device_made_it(cli, verify, monkeypatch):
    with monkeypatch.context() as patch:  # The device is part of this digest.
        patch.setattr("bench.maps.trial.Trial.digest", "as if on a GPU")
        cli.run("visionmask", "--metrics", "auc", "--states", 2, "--set", "visionmask.steps=3")
    assert verify("visionmask").status == 0


def test_no_cached_map_is_trusted(cli, verify, monkeypatch):
    cli.run("sarfa", "--metrics", "auc")
    monkeypatch.setattr("explainers.methods.sarfa.Sarfa.explain", lambda self, state, _: -state)
    assert verify("sarfa").status == 1


def test_a_learned_row_needs_its_own_fit(cli, verify, plugins, tmp_path):
    row = f"{plugins}/simple.py:Drifting"
    cli.run(row, "--metrics", "auc")
    assert verify(row).status == 0
    ran = verify(row, cache=tmp_path)
    assert ran.status == 1 and "whose fit is neither shipped nor cached" in ran.out


def test_a_fit_from_another_machine_is_not_taken_for_the_scored_one(cli, verify, plugins):
    row = f"{plugins}/simple.py:Drifting"
    cli.run(row, "--metrics", "auc,randomization")
    assert "Not checked" not in verify(row).out

    (path,) = cli.results().glob("toy/drifting.*.json")
    record = json.loads(path.read_text())
    for origin in record["measurements"]["randomization"]["provenance"]:
        origin["hardware"] = "Another machine"
    path.write_text(json.dumps(record))
    ran = verify(row)
    assert ran.status == 0 and "Not checked: randomization" in ran.out


def test_edited_scores_of_truth_fail(cli, verify):
    cli.run("gradient", "--metrics", "real", "--set", "truth.states=6", env="seaquest")
    assert verify("gradient").status == 0
    edit(cli.results() / "seaquest/gradient.seed-any.csv", "real", lambda scores: scores * 0 + 1)
    assert "real differs" in verify("gradient").out


def test_a_row_that_is_not_there_is_bad_input(cli, verify):
    cli.run("gradient", "--metrics", "auc")
    ran = verify("sarfa")
    assert ran.status == 2 and "no finished row called sarfa" in ran.err


def test_a_record_names_the_package_of_an_installed_plugin(cli, tmp_path, monkeypatch):
    (tmp_path / "extra_plugin.py").write_text(
        "import explainers\nclass Mine(explainers.Explainer):\n def explain(self, s, a): return s"
    )
    info = tmp_path / "extra-1.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1.2")
    (info / "entry_points.txt").write_text("[rl_saliency_bench.explainers]\nx = extra_plugin:Mine")
    origin = {
        "url": "https://example.org/a/extra.git",
        "vcs_info": {"vcs": "git", "commit_id": "c0"},
    }
    (info / "direct_url.json").write_text(json.dumps(origin))
    monkeypatch.syspath_prepend(tmp_path)
    cli.run("x", "--metrics", "fidelity")
    record = json.loads((cli.results() / "toy/x.seed-42.json").read_text())
    url = "git+https://example.org/a/extra.git@c0"
    assert record["package"] == {"name": "extra", "version": "1.2", "url": url}
