import json
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest

from tests.regression.gate import BASELINE


@pytest.fixture
def changed(cli):
    """Compares two stored rows with a copy of them that `change` has edited."""
    stored = cli.results() / "seaquest"
    stored.mkdir(parents=True)
    for path in [*BASELINE.glob("seaquest/sarfa.*"), *BASELINE.glob("seaquest/ones.*")]:
        shutil.copy(path, stored)
    shutil.copytree(cli.results(), cli.results("new"))

    def compare(change, *flags):
        change(cli.results("new") / "seaquest/sarfa.seed-any")
        return cli("compare", cli.results(), cli.results("new"), *flags)

    return compare


def shift(column, amount):
    """Moves a column's mean. Every state gets that mean, so that none leaves the bounds."""

    def change(stem):
        table = pd.read_csv(f"{stem}.csv")
        table.assign(**{column: table[column].mean() + amount}).to_csv(f"{stem}.csv", index=False)

    return change


def edit(section, **values):
    def change(stem):
        for path in stem.parent.glob("*.seed-*.json"):
            record = json.loads(path.read_text())
            parts = record["identity"] | {"timing": record["measurements"]["timing"]["details"]}
            parts[section].update(values)
            path.write_text(json.dumps(record))

    return change


@pytest.mark.parametrize(
    ("change", "flags", "status"),
    [
        (shift("insertion@0.5", -0.009), ["--strict"], 0),
        (shift("insertion@0.5", -0.02), [], 1),
        (shift("insertion@0.5", -0.02), ["--tolerance", "sarfa:insertion*=0.03"], 0),
        (shift("insertion@0.5", -0.02), ["--tolerance", "ones:*=0.03"], 1),
        (shift("insertion@0.5", 0.02), [], 0),
        (shift("insertion@0.5", 0.02), ["--strict"], 1),
        (shift("deletion@0.5", 0.02), [], 1),
        (shift("deletion@0.5", -0.02), [], 0),
        (shift("mask_area", 0.2), [], 0),
        (shift("mask_area", 0.2), ["--strict"], 1),
        (shift("sparsity", float("nan")), [], 1),
        (edit("timing", seconds_per_state=999, fit_seconds=999), ["--strict"], 0),
        (edit("timing", queries_per_state=999), [], 1),
        (lambda stem: stem.with_name(f"{stem.name}.json").unlink(), [], 1),
        (edit("conditions", agent="other"), [], 2),
        (edit("conditions", testset="other"), [], 2),
        (edit("conditions", split="valid"), [], 2),
        (shift("mask_area", 0), ["--tolerance", "acuracy=0.1"], 2),
        (shift("mask_area", 0), ["--tolerance", "-1"], 2),
    ],
)
def test_exit_status(changed, change, flags, status):
    assert changed(change, *flags).status == status


def test_what_moved_is_printed_and_written(changed, tmp_path):
    files = "--markdown", tmp_path / "a.md", "--junit", tmp_path / "new/a.xml"
    out = changed(shift("deletion@1.0", 0.05), *files).out
    assert out.splitlines()[1].split()[-4:] == ["+0.0500", "0.0100", "FAIL:", "worse"]
    assert "| seaquest | sarfa | deletion@1.0 |" in (tmp_path / "a.md").read_text()
    (case,) = ElementTree.parse(tmp_path / "new/a.xml").findall("testcase[failure]")
    assert case.attrib == {"classname": "seaquest.sarfa", "name": "deletion@1.0"}


def edit_metric(**identity):
    def change(stem):
        for path in stem.parent.glob("*.seed-*.json"):
            record = json.loads(path.read_text())
            record["measurements"]["sparsity"]["identity"].update(identity)
            path.write_text(json.dumps(record))

    return change


@pytest.mark.parametrize(
    ("built_in", "difference", "status"),
    [
        (False, {}, 0),
        (False, {"name": "other"}, 2),
        (False, {"version": 99}, 2),
        (False, {"source": "edited"}, 2),
        (False, {"options": {"scale": 2}}, 2),
        (False, {"inputs": "retrained"}, 2),
        (False, {"built_in": True}, 2),
        (True, {"version": 99}, 2),
        (True, {"options": {"scale": 2}}, 2),
        (True, {"source": "another release"}, 0),
    ],
)
def test_scores_of_unlike_metrics_are_not_compared(cli, changed, built_in, difference, status):
    edit_metric(built_in=built_in)(cli.results() / "seaquest/sarfa.seed-any")
    ran = changed(edit_metric(**{"built_in": built_in, **difference}))
    assert ran.status == status
    assert ("the metric sparsity" in ran.err) == (status == 2)
