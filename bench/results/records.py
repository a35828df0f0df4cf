"""The JSON record of one explainer, with one seed, on one game."""

from typing import Any, Literal

from pydantic import BaseModel

from bench.results import format1
from bench.results.columns import Column


class Conditions(BaseModel):
    """What must be equal for two records to share a table."""

    agent: str
    testset: str
    states: int
    reference: str
    reference_digest: str
    metric_version: int
    max_points: int

    @property
    def split(self) -> Literal["test", "valid"]:
        return "test"

    def differences(self, other: "Conditions", same_game: bool = True) -> list[str]:
        """What is unlike, in words. Two games differ in their digests as a matter of course."""
        plain = {
            "states": "state count",
            "reference": "reference",
            "metric_version": "metric version",
            "max_points": "curve.max_points",
        }
        found = [
            f"{title} ({getattr(self, name)}, not {getattr(other, name)})"
            for name, title in plain.items()
            if getattr(self, name) != getattr(other, name)
        ]
        digests = {"agent": "agent", "testset": "test set", "reference_digest": "reference image"}
        unlike = [t for name, t in digests.items() if getattr(self, name) != getattr(other, name)]
        if same_game and not (found and unlike == ["reference image"]):
            found += unlike[:1]  # Each follows from the one before.
        return found


class Method(BaseModel):
    """What decides an explainer's maps."""

    name: str
    version: int
    source: str
    """A digest of a plugin's code or of a file of maps; empty for a built-in."""
    options: dict[str, Any]
    outputs_mask: bool
    precision: str


class Identity(BaseModel):
    conditions: Conditions
    explainer: Method


class Agent(BaseModel):
    """RowScores are means over the test set's episodes, which are capped in length."""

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


class Record(BaseModel):
    format: Literal[1] = 1
    env: str
    explainer: str
    """The row's label."""
    seed: int | None
    """None if the explainer is deterministic, or did not run."""
    status: Literal["ok", "skipped", "failed"]
    reason: str = ""
    control: bool
    position: int
    """Orders the rows, before the label does."""
    tables: list[str]
    """Which of fidelity, auc, timing and audit were asked for."""
    identity: Identity
    agent: Agent
    timing: Timing | None = None
    citation: str = ""
    provenance: Provenance

    @property
    def columns(self) -> dict[str, Column]:
        """Those that this record holds, by name."""
        return format1.columns_of(self.tables)

    @property
    def title(self) -> str:
        """The row's name for readers; empty if it has only its label."""
        explainer = self.identity.explainer
        built_in = explainer.name == self.explainer and not explainer.source
        return format1.EXPLAINER_TITLES.get(self.explainer, "") if built_in else ""

    @property
    def env_title(self) -> str:
        return format1.GAME_TITLES.get(self.env, "")

    @property
    def failures(self) -> dict[str, str]:
        """The reason for each metric that failed on this row alone."""
        return {}

    @property
    def outdated(self) -> list[str]:
        """Metrics whose columns were left out, since the other rows have another definition."""
        return []

    @property
    def provenances(self) -> list[Provenance]:
        return [self.provenance]

    def details(self, metric: str) -> dict[str, Any]:
        """What a metric says beyond its columns."""
        return {}
