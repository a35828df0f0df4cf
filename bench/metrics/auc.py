"""The areas under the insertion and deletion curves."""

from dataclasses import dataclass
from typing import Any

from bench.metrics.base import Case, Metric
from bench.metrics.curves import FRACTIONS, areas, curves, plotted_steps
from bench.store.columns import Column, share


def _columns_at(alpha: float) -> tuple[Column, Column]:
    return (
        share("auc", f"deletion@{alpha}", f"del@{alpha}", "lower", against_controls=True),
        share("auc", f"insertion@{alpha}", f"ins@{alpha}", "higher", against_controls=True),
    )


class Auc(Metric):
    columns = tuple(column for alpha in FRACTIONS for column in _columns_at(alpha))
    sections = ("curve",)

    @dataclass(frozen=True)
    class Options:
        max_points: int = 512

    def measure(self, case: Case) -> dict[str, Any]:
        both = curves(case.overlays, case.action, case.rank, case.live, self.options.max_points)
        return areas(both) | {"curves": both[:, plotted_steps(case.live.size)]}
