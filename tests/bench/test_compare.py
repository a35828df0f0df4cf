import json
import shutil
from xml.etree import ElementTree

import pandas as pd
import pytest


@pytest.fixture
def changed(cli):
    """Compares a run with a copy of it that `change` has edited."""
    cli.run("sarfa")
    shutil.copytree(cli.results(), cli.results("new"))

    def compare(change, *flags):
        change(cli.results("new") / "toy/sarfa.seed-any")
        return cli("compare", cli.results(), cli.results("new"), *flags)

    return compare


def shift(column, amount):
    def change(stem):
        table = pd.read_csv(f"{stem}.csv")
        table.assign(**{column: table[column] + amount}).to_csv(f"{stem}.csv", index=False)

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
    assert "| toy | sarfa | deletion@1.0 |" in (tmp_path / "a.md").read_text()
    (case,) = ElementTree.parse(tmp_path / "new/a.xml").findall("testcase[failure]")
    assert case.attrib == {"classname": "toy.sarfa", "name": "deletion@1.0"}
