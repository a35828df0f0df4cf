"""The JSON record of one explainer, with one seed, on one game."""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from bench.identity import Fingerprint, Identity
from bench.store.columns import Column

FIRST_OWN_POSITION = 100
"""Users' rows and metrics follow the built-in ones."""


class Conditions(BaseModel):
    """What must be equal for two records to share a table. A digest not yet known is empty."""

    agent: str
    testset: str
    split: Literal["test", "valid"] = "test"
    target: Literal["action", "value"] = Field(default="action", exclude_if=lambda t: t == "action")
    states: int = Field(ge=1)
    reference: str
    reference_digest: str
    max_points: int
    agent_fingerprint: Fingerprint | None = None
    game_fingerprint: str = ""
    """Only a user's own agent and game have fingerprints."""
    in_format_1: dict[str, str] = {}
    """The digests that format 1 gave a user's own agent and its test set."""


class Method(Identity):
    """All that decides an explainer's maps and masks."""

    outputs_mask: bool = False
    signed: bool = False
    precision: str = "float32"
    is_file: bool = False
    """Whether it is a file of maps, which can be of one env only."""


class Experiment(BaseModel):
    """What a record is of."""

    conditions: Conditions
    explainer: Method


class AgentScores(BaseModel):
    """Scores are means over the test set's episodes, which are capped in length."""

    name: str
    score: float
    random_score: float
    beats_random: bool
    action_names: list[str]
    outside_changes: float | None = None
    """The share of the states whose action changes with what lies outside the masked area."""


class Timing(BaseModel):
    """What an explainer cost on one machine."""

    seconds_per_state: float
    queries_per_state: float
    fit_seconds: float
    states: int
    """How many were timed."""
    threads: int = 1
    hardware: str
    fit_hardware: str = ""
    """The machine that made the fit, which is another if the fit came with the package."""


class Package(BaseModel):
    """The distribution that an installed plugin came in."""

    name: str
    version: str
    url: str
    """Where it was installed from, with the commit if that was a repository, or its home page."""


class Provenance(BaseModel):
    """Where some work was done, and with what."""

    command: str
    commit: str | None
    packages: dict[str, str]
    hardware: str


class Measurement(BaseModel):
    """One metric's part of a record."""

    identity: Identity
    time: str = ""
    """When its run stored it, in ISO 8601 and UTC. It is empty in formats 1 and 2."""
    fit: str | None = None
    """The `fit` behind the maps of the scored states, or None if it does not rest on those."""
    position: int
    shown: bool = True
    """False if it was only measured because another metric requires it."""
    columns: list[Column] = []
    fields: list[str] = []
    """Its columns in the per-state table."""
    details: dict[str, Any] = {}
    provenance: list[Provenance]
    """One for each commit and machine that did some of the work."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def definition(self) -> str:
        """A digest of the metric's name, version, options and inputs, and of a user's source."""
        return self.identity.code_digest


class Record(BaseModel):
    """The JSON file of one explainer and seed on one env."""

    format: Literal[3] = 3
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
    set_by_game: list[str] = []
    """The options that the run's preset gives some game a value of its own for."""
    changed_unseen: str = ""
    """When a run last found that the row's code, though not edited, gave other answers."""
    fit: str = ""
    """The digest of a learned explainer's weights."""
    fit_notes: dict[str, Any] = Field(default={}, exclude_if=lambda notes: not notes)
    """What the explainer says of that fit, such as its epochs and its type of numbers."""
    agent: AgentScores
    citation: str = ""
    package: Package | None = None
    provenance: Provenance
    lines: int = 0
    """How many lines the per-state table has."""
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
        """The columns that were asked for, by name."""
        columns = {}
        for measured in self.in_order():
            if measured.shown:
                columns.update({column.name: column for column in measured.columns})
        return columns

    @property
    def time(self) -> str:
        """When a run last stored any of it."""
        return max((measured.time for measured in self.measurements.values()), default="")

    def in_order(self) -> list[Measurement]:
        """Return the measurements in the order of their columns."""
        return sorted(self.measurements.values(), key=lambda measured: measured.position)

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
        found: list[Provenance] = []
        for measured in self.measurements.values():
            found += measured.provenance
        return distinct(found) or [self.provenance]

    def details(self, metric: str) -> dict[str, Any]:
        """Return what a metric says beyond its columns."""
        return self.measurements[metric].details if metric in self.measurements else {}


def distinct(provenances: Iterable[Provenance]) -> list[Provenance]:
    """Return each provenance once, in the order given."""
    return list({provenance.model_dump_json(): provenance for provenance in provenances}.values())


def overall_provenance(measurements: Iterable[Measurement]) -> Provenance | None:
    """Return that of the latest scores, with every command that it takes to repeat them all."""
    shown = [measured for measured in measurements if measured.shown]
    if not shown:
        return None
    with_scores = [measured for measured in shown if measured.fields]
    latest = with_scores[-1] if with_scores else shown[-1]
    commands = []
    for measured in shown:
        for provenance in measured.provenance:
            commands += provenance.command.splitlines()
    return latest.provenance[-1].model_copy(update={"command": "\n".join(dict.fromkeys(commands))})
