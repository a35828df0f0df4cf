"""Reports take a column's role from one table, which only built-in columns draw on."""

from bench.cli.launch import ROOT
from bench.metrics.curves import FrameCurves
from bench.metrics.prediction import Prediction
from bench.metrics.truth import Planted, Real
from bench.report.verdicts import summarise_verdicts
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import EnvScores, RowScores
from bench.store.columns import Column, headlines
from bench.store.folders import GameFolder, read_record
from bench.store.roles import NO_ROLE, ROLES, Check, Role

NEWER = Prediction, Planted, Real, FrameCurves
FOLDER = GameFolder(ROOT / "results/standard/seaquest")
RECORD = FOLDER.path / "gradient.seed-any.json"


def test_every_role_belongs_to_a_built_in_column():
    newer = [column.name for metric in NEWER for column in metric.columns]
    assert set(ROLES) <= {*read_record(RECORD).columns, *newer}


def test_a_users_column_takes_no_role_by_its_name():
    mine = Column(name="real", title="mine", direction="higher", table="custom")
    assert mine.role is NO_ROLE
    assert headlines({"real": mine}, "truth") == {}


def test_a_column_under_another_reference_does_not_inherit_a_role():
    column = read_record(RECORD).columns["insertion@0.25"]
    assert column.role.inflated_by == ("steering", "overshoot")
    assert column.model_copy(update={"name": "blur/insertion@0.25"}).role is NO_ROLE


def test_a_stored_record_is_judged_by_todays_threshold_and_words(monkeypatch):
    board = EnvLeaderboard(EnvScores([RowScores([FOLDER.result(read_record(RECORD))], FOLDER)]))
    assert "is dense" not in summarise_verdicts(board, "gradient").text
    monkeypatch.setitem(
        ROLES, "sparsity", Role(check=Check("audit", "Sparsity", "below", 1, "is dense"))
    )
    assert "is dense" in summarise_verdicts(board, "gradient").text
