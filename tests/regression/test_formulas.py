import json
import shutil

import pytest

from bench.launch import ROOT
from explainers.loading import digests
from tests.regression import formulas

LISTED = json.loads(formulas.LIST.read_text())


def test_no_built_in_has_changed_under_its_version():
    assert not formulas.unlisted(LISTED), formulas.__doc__


@pytest.fixture
def edit(tmp_path, monkeypatch):
    """Edit a copy of our source, from which the digests are then taken."""
    for package in ("agents", "bench", "explainers"):
        only_code = shutil.ignore_patterns("bundled", "shipped", "traces", "__pycache__")
        shutil.copytree(ROOT / package, tmp_path / package, ignore=only_code)
    monkeypatch.setattr(digests, "ROOT", tmp_path)
    monkeypatch.setattr(digests, "_first_read", {})

    def replace(path, old, new):
        text = (tmp_path / path).read_text()
        assert old in text
        (tmp_path / path).write_text(text.replace(old, new))
        digests._first_read.clear()
        digests.formula_digest.cache_clear()

    yield replace
    digests.formula_digest.cache_clear()


def test_a_changed_formula_is_refused_until_its_version_is_raised(edit, monkeypatch):
    listed = formulas.formulas()
    edit("bench/metrics/fidelity.py", "case.mask.mean()", "np.median(case.mask)")
    assert "fidelity" in formulas.unlisted(formulas.updated(listed, []))
    assert "fidelity" not in formulas.unlisted(formulas.updated(listed, ["fidelity"]))
    monkeypatch.setattr("bench.metrics.fidelity.Fidelity.version", 99)
    assert "fidelity" not in formulas.unlisted(formulas.updated(listed, []))


def test_messages_loaders_and_reports_are_no_part_of_any_formula(edit):
    modules = ["bench.datasets.collect", "bench.datasets.dataset", "bench.maps.explaining"]
    before = formulas.formulas(), list(map(digests.formula_digest, modules))
    edit("agents/policies/loading.py", "There is no file", "We found no file")
    edit("agents/policies/loading.py", "TRIAL_STEPS = ", "TRIAL_STEPS = 1 + ")
    edit("bench/datasets/dataset.py", "gave other states", "led to other states")
    edit("bench/report/terminal.py", "WIDTH = ", "WIDTH = 1 + ")
    assert (formulas.formulas(), list(map(digests.formula_digest, modules))) == before
