"""Numbers and captions, as a reader gets them."""

import pytest

import bench
from bench.errors import InputError
from bench.files import write_whole
from bench.report import captions, glossary
from bench.report.cells import Cell, build_table
from bench.report.latex import stock_table
from bench.report.methods import methods_paragraph
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import Summary
from bench.store.columns import Column, unit_column
from bench.store.folders import StoredRow
from tests.report.conftest import made_up, printed, scored

SHARE = unit_column("auc", "share", "share", "higher")
UNSCALED = Column(name="mine", title="mine", direction="none", table="custom")


@pytest.fixture(scope="module")
def board(results):
    return EnvLeaderboard(results._games[1])


@pytest.mark.parametrize(
    ("column", "low", "mean", "high", "text"),
    [
        (SHARE, 0.484, 0.5, 0.516, "±.016"),
        (SHARE, 0.4997, 0.5, 0.5003, "±.0003"),
        (SHARE, 0.712, 1, 1, "+0/−.288"),
        (SHARE, 0, 0.01, 0.05, "+.040/−.010"),
        (UNSCALED, 0.03 - 7e-18, 0.03, 0.03 + 7e-18, "±0"),
    ],
)
def test_a_spread_has_sensible_digits_and_stays_within_its_bounds(column, low, mean, high, text):
    assert Cell(column, Summary(mean, ci_low=low, ci_high=high)).spread() == text


def test_a_constant_area_has_no_spread_but_a_perfect_accuracy_has(board):
    assert board.summary("ones", "mask_area").ci_low == pytest.approx(1)
    assert board.summary("ones", "accuracy").ci_low < 0.999


def test_a_column_without_a_direction_gets_no_dagger(board):
    own = EnvLeaderboard(board.env)
    column = own.columns["insertion@0.25"]
    assert own.cautions("gradcam", column.name) == ["controls"]
    own.columns[column.name] = column.model_copy(update={"direction": "none"})
    assert own.cautions("gradcam", column.name) == []


@pytest.mark.parametrize("table", ["truth", "auc", "fidelity", "audit", "timing"])
def test_every_built_in_column_is_explained(board, table):
    columns = [board.columns[name] for name in board.column_names(table)]
    assert [column.name for column in columns if not glossary.definitions([column])] == []


def test_captions_say_only_what_holds_of_their_table(board):
    assert "blind to" in stock_table("audit", [board])
    assert "interval" not in stock_table("timing", [board])


def test_a_chosen_tables_caption_is_short_and_plain(board):
    table = build_table([board], ["insertion@0.25"], ["sarfa", "greydanus"], cautions=[])
    assert captions.caption(table) == (
        "Ins@0.25: the action's mean probability as the map's top 25% of pixels is revealed. "
        "n = 1,000 test states. ± gives the 95% interval. Bold marks the best explainer and those "
        "that it does not beat (paired t-test over episodes, at 5% after Holm's correction for all "
        "pairs of the run's explainers, shown or not)."
    )


@pytest.mark.parametrize("decimal", [",", "."])
def test_a_table_saved_with_semicolons_gives_the_same_numbers(tmp_path, decimal):
    row = StoredRow([made_up("mine", {"insertion@0.25": 0.4, "deletion@0.25": 0.125})])
    for name, content in row.files().items():
        write_whole(tmp_path / "toy" / name, content)
    before = bench.load_results(tmp_path).per_state()
    path = tmp_path / "toy/mine.seed-any.csv"
    head, body = path.read_text().replace(",", ";").split("\n", 1)
    path.write_text(f"{head}\n{body.replace('.', decimal)}", newline="\r\n")
    assert bench.load_results(tmp_path).per_state().equals(before)

    path.write_text(f"{head}\n{body.replace('.', ',', 1)}")
    with pytest.raises(InputError, match="one decimal mark"):
        bench.load_results(tmp_path)


def test_the_methods_paragraph_gives_each_score_its_own_sample():
    first = made_up("mine", {"insertion@0.25": 0.5, "real": 0.9}, env="a", episodes=50)
    first.table.loc[30:, "real"] = float("nan")
    seed = made_up("mine", {"insertion@0.25": 0.5}, env="b", episodes=40)
    text = methods_paragraph(scored([first, seed, seed]))
    assert "Real causes were measured on 30 states for each of 1 of the 2 games, with one" in text
    assert (
        "deletion were measured on 80 to 100 states for each of the 2 games, with up to 2" in text
    )


def test_stock_compact_and_strong_are_explained_where_they_appear(results):
    stock = made_up("lime-stock", {"real": 0.9})
    assert "Stock LIME is" in printed([stock]) and "Strong ones" not in printed([stock])
    stock.record.agent.name = "strong"
    assert "Strong ones play whole games far better, which the capped" in printed([stock])
    board = EnvLeaderboard(results._games[0])
    for rows, is_said in ((["visionmask"], True), (["rise"], False)):
        caption = captions.caption(build_table([board], ["accuracy"], rows))
        assert ("Compact VisionMask has our small network" in caption) == is_said
