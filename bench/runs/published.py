"""Standing on the published records in place of computing them again."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from bench.errors import InputError
from bench.metrics.base import Metric
from bench.runs.plan import Request
from bench.runs.recording import method
from bench.store.folders import GameFolder, StoredRow
from bench.store.merging import Rows, find_row
from bench.store.records import Conditions, Method

PACKAGE = Path(__file__).resolve().parents[1]
IN_WHEEL = PACKAGE / "published"
FOLDER = IN_WHEEL if IN_WHEEL.is_dir() else PACKAGE.parent / "results" / "standard"


@dataclass(frozen=True)
class PublishedResults:
    game: str
    rows: Rows

    @classmethod
    def of(cls, game: str) -> Self:
        games = sorted(path.name for path in FOLDER.glob("[!.]*/"))
        if game not in games:
            others = f"Choose --env from {', '.join(games)}, or" if games else "Instead,"
            raise InputError(
                f"This release has no published records for {game}. {others} leave out "
                "--published and compute the baselines."
            )
        return cls(game, GameFolder(FOLDER / game).rows())

    def require(self, conditions: Conditions) -> None:
        theirs = next(iter(self.rows.values())).record.identity.conditions
        if differences := theirs.differences(conditions):
            raise InputError(
                f"The published records of {self.game} have another {' and '.join(differences)}. "
                "Leave out the flag that changes it, or --published."
            )

    def split(self, requests: list[Request], precision: str) -> tuple[Self, list[Request]]:
        """The published rows that still hold, and the work that is left."""
        rows, left = dict(self.rows), []
        for request in requests:
            label, ours = request.spec.label, method(request.spec, precision)
            if (row := find_row(self.rows, label)) is None:
                left.append(request)
                continue
            theirs = row.record.identity.explainer
            if _is_superseded(theirs, ours):
                del rows[row.record.explainer]
                left.append(request)
            elif label != row.record.explainer or not ours.may_be_revision_of(theirs):
                raise InputError(
                    f"{label} is published with other code, options or precision. Give yours a "
                    "name of its own, as in other=SPEC, or leave it out of --explainers."
                )
            elif lacking := _lacking(row, request):
                is_refitted = request.spec.learned and "fidelity" in lacking.selection.metrics
                left.append(request if is_refitted else lacking)
        return replace(self, rows=rows), left


def keep_published(results: Path) -> None:
    if results.resolve() == FOLDER.resolve():
        raise InputError(f"{results} holds the published records. Choose another --name.")


def _is_superseded(theirs: Method, ours: Method) -> bool:
    return ours.built_in and ours.name == theirs.name and ours.version != theirs.version


def _lacking(row: StoredRow, request: Request) -> Request | None:
    selection = request.selection
    names = {name for name in selection.shown if not _has(row, selection.metrics[name])}
    return Request(request.spec, selection.only(names)) if names else None


def _has(row: StoredRow, metric: Metric) -> bool:
    found = [result.record.measurements.get(metric.name) for result in row.results]
    identities = [m.identity.model_copy(update={"inputs": ""}) for m in found if m and m.shown]
    return any(map(metric.identity.may_be_revision_of, identities))
