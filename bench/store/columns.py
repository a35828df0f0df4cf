"""A record describes its own columns, so that reports and `compare` need no metric's code."""

import math
from collections.abc import Mapping
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict

from bench.store.roles import NO_ROLE, ROLES, Headline, HeadlineKind, Role

Direction = Literal["higher", "lower", "none"]
Table = Literal[
    "prediction", "fidelity", "auc", "timing", "audit", "truth", "validity", "references", "custom"
]
TABLES: tuple[Table, ...] = get_args(Table)


class Column(BaseModel):
    """A column is one kind of score.

    In `REFERENCE/name` or `marked/name`, the prefix says what the maps were scored on.
    """

    model_config = ConfigDict(frozen=True)

    name: str
    title: str
    direction: Direction
    table: Table
    against_controls: bool = False
    """This is true if beating the controls means anything. On fidelity, `ones` always wins."""
    bounds: tuple[float | None, float | None] = (None, None)
    """These are the lowest and highest possible values, with None where there is no bound."""
    aggregate: Literal["mean", "confusion", "timing"] = "mean"
    """This says how a row's score is computed.

    It is the mean of the per-state column, a formula of `confusion.py` on the per-state `action`
    and `predicted`, or a field of the record's timing.
    """

    @property
    def role(self) -> Role:
        """Return how reports use the column. A user's column has no role, whatever its name."""
        return NO_ROLE if self.table == "custom" else ROLES.get(self.name, NO_ROLE)

    @property
    def sign(self) -> int:
        """Return 1 if higher is better, -1 if lower is, and 0 if neither is."""
        return {"higher": 1, "lower": -1, "none": 0}[self.direction]

    @property
    def limits(self) -> tuple[float, float]:
        """Return the bounds, with an infinity in place of None."""
        low, high = self.bounds
        return -math.inf if low is None else low, math.inf if high is None else high

    @property
    def prefix(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def rule(self) -> str:
        """Name the rule of truth that the column is for, or nothing if it is not for one."""
        return self.name.partition("@")[2] if self.table == "truth" else ""

    @property
    def base_name(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def source(self) -> str:
        """Name the per-state column that this one is computed from."""
        if self.aggregate == "confusion":
            return self.name.removesuffix(self.base_name) + "predicted"
        return self.name

    @property
    def in_seconds(self) -> bool:
        """Say whether the column is a time, which depends on the machine."""
        return self.aggregate == "timing" and "seconds" in self.name


def with_roles(columns: Mapping[str, Column]) -> list[Column]:
    """Return those of the columns that have a role, in the order in which reports list them."""
    built_in = [columns[name] for name in ROLES if name in columns]
    return [column for column in built_in if column.role is not NO_ROLE]


def headlines(columns: Mapping[str, Column], *kinds: HeadlineKind) -> dict[str, Headline]:
    """Return the headlines of the given kinds among the columns, by column name."""
    found = {}
    for column in with_roles(columns):
        headline = column.role.headline
        if headline and headline.kind in kinds:
            found[column.name] = headline
    return found


def unit_column(table: Table, name: str, title: str, direction: Direction, **more: Any) -> Column:
    """Make a column that runs from 0 to 1, unless it is given other `bounds`."""
    more = {"bounds": (0.0, 1.0)} | more
    return Column(name=name, title=title, direction=direction, table=table, **more)
