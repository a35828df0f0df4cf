"""The JSON record of one explainer, with one seed, on one game."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from bench.identity import Identity
from bench.store.columns import Column

FIRST_OWN_POSITION = 100
"""Users' rows and metrics follow the built-in ones."""
SHARED_BY_GAMES = {
    "split": "split",
    "states": "state count",
    "reference": "reference",
    "max_points": "curve.max_points",
}
DIGESTS = {"agent": "agent", "testset": "test set", "reference_digest": "reference image"}


class Conditions(BaseModel):
    """What must be equal for two records to share a table. A digest not yet known is empty."""

    agent: str
    testset: str
    split: Literal["test", "valid"] = "test"
    states: int = Field(ge=1)
    reference: str
    reference_digest: str
    max_points: int
    in_format_1: dict[str, str] = {}
    """The digests that format 1 gave a user's own agent and its test set."""

    def differences(self, other: "Conditions", same_game: bool = True) -> list[str]:
        """What is unlike, in words. Two games differ in their digests as a matter of course."""
        found = [
            f"{title} ({getattr(self, name)}, not {getattr(other, name)})"
            for name, title in SHARED_BY_GAMES.items()
            if getattr(self, name) != getattr(other, name)
        ]
        unlike = [title for name, title in DIGESTS.items() if not self._matches(other, name)]
        if same_game and not (found and unlike == ["reference image"]):
            found += unlike[:1]  # Each follows from the one before.
        return found

    def _matches(self, other: "Conditions", name: str) -> bool:
        ours, theirs = getattr(self, name), getattr(other, name)
        if ours == theirs or not (ours and theirs):
            return True
        return self.in_format_1.get(name) == theirs or other.in_format_1.get(name) == ours


class Method(Identity):
    """All that decides an explainer's maps and masks."""

    outputs_mask: bool = False
    signed: bool = False
    precision: str = "float32"


class Experiment(BaseModel):
    conditions: Conditions
    explainer: Method


class AgentScores(BaseModel):
    """Scores are means over the test set's episodes, which are capped in length."""

    name: str
    score: float
    random_score: float
    beats_random: bool
    action_names: list[str]


class Timing(BaseModel):
    seconds_per_state: float
    queries_per_state: float
    fit_seconds: float
    states: int
    """How many were timed."""
    threads: int = 1
    hardware: str


class Provenance(BaseModel):
    command: str
    commit: str | None
    packages: dict[str, str]
    hardware: str


class Measurement(BaseModel):
    """One metric's part of a record."""

    identity: Identity
    definition: str
    """Equal wherever the metric's scores can be compared, which outlasts a harmless revision."""
    position: int
    shown: bool = True
    """False if it was only measured because another metric requires it."""
    columns: list[Column] = []
    fields: list[str] = []
    """Its columns in the per-state table."""
    details: dict[str, Any] = {}
    provenance: list[Provenance]
    """One for each commit and machine that did some of the work."""


class Record(BaseModel):
    format: Literal[2] = 2
    env: str
    env_title: str = ""
    explainer: str
    """The row's label."""
    title: str = ""
    """The row's name for readers; empty if it has only its label."""
    seed: int | None
    """None if the explainer is deterministic, or did not run."""
    status: Literal["ok", "skipped", "failed"]
    reason: str = ""
    control: bool
    position: int
    """Orders the rows, before the label does."""
    identity: Experiment
    fit: str = ""
    """The digest of a learned explainer's weights."""
    agent: AgentScores
    citation: str = ""
    provenance: Provenance
    lines: int = 0
    """Of the per-state table."""
    measurements: dict[str, Measurement] = {}
    """By metric, the latest last."""
    failures: dict[str, str] = {}
    """The reason for each metric that failed on this row alone."""
    maps: list[str] = []
    """The addresses of its maps in the cache."""
    outdated: list[str] = Field(default=[], exclude=True)
    """Metrics that were left out on reading, since the other rows have another definition."""

    @property
    def columns(self) -> dict[str, Column]:
        """Those that were asked for, by name."""
        ordered = sorted(self.measurements.values(), key=lambda measured: measured.position)
        return {c.name: c for measured in ordered if measured.shown for c in measured.columns}

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tables(self) -> list[str]:
        return sorted({column.table for column in self.columns.values()})

    @computed_field  # type: ignore[prop-decorator]
    @property
    def timing(self) -> Timing | None:
        return Timing(**details) if (details := self.details("timing")) else None

    @property
    def provenances(self) -> list[Provenance]:
        found = distinct(p for m in self.measurements.values() for p in m.provenance)
        return found or [self.provenance]

    def details(self, metric: str) -> dict[str, Any]:
        """What a metric says beyond its columns."""
        return self.measurements[metric].details if metric in self.measurements else {}


def distinct(provenances: Iterable[Provenance]) -> list[Provenance]:
    return list({provenance.model_dump_json(): provenance for provenance in provenances}.values())


def overall_provenance(measurements: Iterable[Measurement]) -> Provenance | None:
    """That of the latest scores, with a line for each command that it takes to repeat them all."""
    shown = [measured for measured in measurements if measured.shown]
    if not shown:
        return None
    latest = ([measured for measured in shown if measured.fields] or shown)[-1]
    commands = [line for m in shown for p in m.provenance for line in p.command.splitlines()]
    return latest.provenance[-1].model_copy(update={"command": "\n".join(dict.fromkeys(commands))})
