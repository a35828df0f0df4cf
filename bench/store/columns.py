"""How a record describes its scores, so that reports and `compare` need no metric's code."""

import math
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

Direction = Literal["higher", "lower", "none"]
Table = Literal["fidelity", "auc", "timing", "audit", "truth", "validity", "references", "custom"]
TABLES: tuple[Table, ...] = get_args(Table)


class Column(BaseModel):
    """One score. In `REFERENCE/name` or `marked/name`, the prefix says what it was scored on."""

    model_config = ConfigDict(frozen=True)

    name: str
    title: str
    direction: Direction
    table: Table
    against_controls: bool = False
    """Whether beating the controls means anything. It does not for fidelity: `ones` wins it."""
    bounds: tuple[float | None, float | None] = (None, None)
    """The lowest and highest possible value; None where there is none."""
    aggregate: Literal["mean", "confusion", "timing"] = "mean"
    """A mean of the per-state column; a formula of `confusion.py` on the per-state `action` and
    `predicted`; or a field of the record's timing."""

    @property
    def sign(self) -> int:
        """1 if higher is better, -1 if lower is, and 0 if neither."""
        return {"higher": 1, "lower": -1, "none": 0}[self.direction]

    @property
    def limits(self) -> tuple[float, float]:
        """The bounds, with infinities."""
        low, high = self.bounds
        return -math.inf if low is None else low, math.inf if high is None else high

    @property
    def prefix(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def source(self) -> str:
        """The per-state column that it is computed from."""
        if self.aggregate == "confusion":
            return self.name.removesuffix(self.base_name) + "predicted"
        return self.name

    @property
    def in_seconds(self) -> bool:
        """Whether it depends on the machine."""
        return self.aggregate == "timing" and "seconds" in self.name


def share(table: Table, name: str, title: str, direction: Direction, **more: Any) -> Column:
    """A column from 0 to 1, unless it is given other `bounds`."""
    more = {"bounds": (0.0, 1.0)} | more
    return Column(name=name, title=title, direction=direction, table=table, **more)
