"""What a figure shows, and how much room it has."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bench.report.tabular import WIDTHS
from bench.statistics.scores import GameScores, RowScores
from bench.store.gallery import Gallery

POINTS_PER_INCH = 72.27


@dataclass(frozen=True)
class View:
    game: GameScores
    """With only the rows to show, in their order."""
    span: str = "page"
    """Of a two-column paper: "column" or "page"."""
    titles: Mapping[str, str] = field(default_factory=dict)
    """By label, in place of the rows' own."""
    states: Sequence[int] = ()
    """For a figure of maps. By default, the first few that are stored."""

    @property
    def inches(self) -> float:
        return WIDTHS[self.span] / POINTS_PER_INCH

    @property
    def is_narrow(self) -> bool:
        return self.span == "column"

    @property
    def pictured(self) -> list[tuple[RowScores, Gallery]]:
        return [(row, row.gallery) for row in self.game.rows if row.gallery]

    def title(self, row: RowScores) -> str:
        if row.label in self.titles:
            return self.titles[row.label]
        return self.game.titles[row.label] + " (control)" * row.record.control

    def state_title(self, gallery: Gallery, index: int) -> str:
        action = self.game.record.agent.action_names[gallery.actions[index]]
        return f"state {gallery.numbers[index]}\n{action}"
