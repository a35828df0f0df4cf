"""Standing on published records in place of computing them again."""

from dataclasses import dataclass

from bench.engine.recording import method, unlike
from bench.engine.rows import Row
from bench.errors import InputError
from bench.results.records import Conditions
from bench.results.store import GameFolder


@dataclass(frozen=True)
class Baselines:
    folder: GameFolder

    def lacking(self, rows: list[Row], precision: str) -> list[Row]:
        """The rows left to compute. None may take the name of a published row that it is not."""
        published = {r.explainer.casefold(): r.identity.explainer for r in self.folder.records()}
        for row in rows:
            theirs = published.get(row.label.casefold())
            if theirs and not row.control and theirs != method(row, precision):
                raise InputError(
                    f"{row.label} is published with other code, options or precision. Give yours "
                    "a name of its own, as in other=SPEC, or leave it out of --explainers."
                )
        return [row for row in rows if row.label.casefold() not in published]

    def require(self, conditions: Conditions) -> None:
        if differences := unlike(self.folder, conditions):
            raise InputError(
                f"The published records of {self.folder.path.name} have another {differences}. "
                "Leave out the flag that changes it, or --published."
            )
