import pytest

import explainers
from explainers import registry

SOURCE = "from explainers import Explainer\nimport {0}\nclass Mine(Explainer):\n"
SOURCE += "    def explain(self, state, action): return {0}.SIGN * state\n"


@pytest.mark.parametrize(
    ("plugin", "reason"),
    [
        ("Raises", "no such thing"),
        ("Exits", "SystemExit"),
        ("GivesNan", "NaN or infinite values. Look for a division by a range of zero. (state 0)"),
        ("WrongShape", "shape"),
    ],
)
def test_a_failing_plugin_does_not_lose_the_run(cli, plugins, plugin, reason):
    spec = f"{plugins}/broken.py:{plugin}"
    ran = cli.run(f"bad={spec},twin={spec},sarfa", status=1)
    statuses = cli.table("auc", "status")["insertion@1.0"]
    assert statuses[["bad", "twin", "sarfa"]].tolist() == ["failed", "failed", "ok"]
    assert reason in ran.out
    assert reason in (cli.reports() / "fidelity.tex").read_text()
    assert "Traceback" in (cli.results() / "toy/bad.log").read_text()


@pytest.mark.parametrize("source", ["import not_installed", "def broken(:", "class Mine: pass"])
def test_nor_does_one_that_fails_to_import(cli, tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    cli.run(f"{tmp_path}/mine.py:Mine,sarfa", status=1)
    assert cli.table("auc", "status")["insertion@1.0"][["mine", "sarfa"]].tolist() == [
        "failed",
        "ok",
    ]


def test_a_plugin_cannot_corrupt_the_others(cli, new_bench, plugins, tmp_path):
    clean, cli.cache = new_bench(), tmp_path
    clean.run("gradient,rise")
    cli.run(f"{plugins}/broken.py:Vandal,gradient,rise", "--reference", "background")
    assert clean.per_state().items() <= cli.per_state().items()


def test_editing_a_plugin_recomputes_it_and_nothing_else(cli, tmp_path):
    (tmp_path / "helper_a.py").write_text("SIGN = 1")
    (tmp_path / "helper_b.py").write_text("SIGN = -1")
    scores = []
    for helper in ("helper_a", "helper_b"):
        (tmp_path / "mine.py").write_text(
            SOURCE.format(helper), encoding="utf-8-sig", newline="\r\n"
        )
        ran = cli.run(f"sarfa,{tmp_path}/mine.py:Mine")
        scores.append(cli.table("auc").loc["mine", "insertion@0.25"])
    assert "explain 2 (" in ran.out  # Its own two shards.
    assert scores[0] > scores[1] + 0.3

    entry = registry.find(f"{tmp_path}/mine.py:Mine")
    before = entry.source()
    (tmp_path / "helper_b.py").write_text("SIGN = -2")
    assert entry.source() != before


@pytest.fixture
def install(tmp_path, monkeypatch):
    def write(name, source):
        (tmp_path / "extra_plugin.py").write_text(source)
        (info := tmp_path / "extra-1.dist-info").mkdir()
        (info / "METADATA").write_text("Name: extra\nVersion: 1")
        (info / "entry_points.txt").write_text(
            f"[{registry.ENTRY_POINTS}]\n{name} = extra_plugin:Mine"
        )
        monkeypatch.syspath_prepend(tmp_path)

    return write


def test_a_missing_extra_is_skipped_under_all_and_an_error_by_name(cli, install):
    install("needy", "import absent_package")
    assert "Skipping needy: it needs the package 'absent_package'" in cli.run("all").out
    assert set(cli.table("auc", "status").loc["needy"]) == {"skipped"}
    assert "absent_package" in cli.run("needy", status=2).err


def test_a_duplicate_name_is_an_error(install):
    install("rise", "")
    with pytest.raises(explainers.ExplainerError, match="Two explainers are called 'rise'"):
        registry.find("lime")
