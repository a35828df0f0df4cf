"""Turning finished work into records, and keeping unlike records apart."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.digests import digest
from bench.engine.cache import Cache
from bench.engine.plan import Plan
from bench.engine.provenance import without_folders
from bench.engine.rows import Row
from bench.errors import InputError
from bench.metrics import catalog
from bench.results.records import Agent, Conditions, Identity, Method, Provenance, Record, Timing
from bench.results.store import GameFolder, Result, game_folders
from bench.settings import Settings
from bench.testsets.states import StateSet


def conditions(settings: Settings, agent: str, testset: str, reference: str) -> Conditions:
    return Conditions(
        agent=agent,
        testset=testset,
        states=settings.states,
        reference=settings.reference,
        reference_digest=reference,
        metric_version=catalog.VERSION,
        max_points=settings.curve.max_points,
    )


def method(row: Row, precision: str) -> Method:
    return Method(
        name=row.source.name,
        version=row.version,
        source=row.code,
        options=without_folders(row.options),
        outputs_mask=row.outputs_mask,
        precision=precision,
    )


def unlike(folder: GameFolder, new: Conditions, same_game: bool = True) -> str:
    """What keeps `new` out of the folder's tables. A digest not yet known is empty, and matches."""
    old = folder.records()[0].identity.conditions
    known = old.model_copy(update={k: v for k, v in new.model_dump().items() if v != ""})
    return " and ".join(old.differences(known, same_game))


def clashes(results: Path, game: str, new: Conditions, own: bool = True) -> dict[GameFolder, str]:
    """Stored games that `new` cannot share tables with, and why."""
    found = {}
    for folder in game_folders(results):
        same_game = folder.path.name == game
        if (own or not same_game) and (differences := unlike(folder, new, same_game)):
            found[folder] = f"{folder.path} holds results with another {differences}"
    return found


def refuse_clashes(results: Path, game: str, new: Conditions) -> None:
    if found := clashes(results, game, new):
        raise InputError(
            f"{'; '.join(found.values())}. Choose another --name, or replace them with --overwrite."
        )


@dataclass(frozen=True)
class Recorder:
    """Makes the records of one game."""

    data: StateSet
    settings: Settings
    cache: Cache
    provenance: Provenance

    def conditions(self) -> Conditions:
        samples = self.data.states(self.cache)["states"][:10]
        reference = digest(self.data.reference(self.cache).of_pixels(samples))
        subject, trace = self.data.subject, self.data.trace
        return conditions(self.settings, subject.digest, trace.digest, reference)

    def finished(self, plan: Plan) -> Result:
        row, timing = plan.setup.row, None
        if plan.timing:
            measured = {name: x.item() for name, x in self.cache.read(plan.timing.key).items()}
            timing = Timing(**measured, states=plan.timing.count, hardware=plan.timing.hardware)
        seed = plan.setup.seed if row.stochastic else None
        record = self._record(row, status="ok", seed=seed, timing=timing)
        return Result(record, plan.table(self.cache, self.settings.states))

    def unfinished(self, row: Row) -> Result:
        reason = without_folders(row.failure.reason if row.failure else row.skipped)
        status = "failed" if row.failure else "skipped"
        return Result(self._record(row, status=status, seed=None, reason=reason), None)

    def _record(self, row: Row, **outcome: Any) -> Record:
        subject, trace = self.data.subject, self.data.trace
        agent = Agent(
            name=subject.name,
            score=trace.score,
            random_score=float(np.mean(trace.random_scores)),
            beats_random=trace.beats_random(),
            action_names=trace.action_names,
        )
        return Record(
            env=subject.game.name,
            explainer=row.label,
            control=row.control,
            position=row.position,
            tables=sorted(set(self.settings.metrics)),
            identity=Identity(
                conditions=self.conditions(), explainer=method(row, self.settings.precision)
            ),
            agent=agent,
            citation=row.citation,
            provenance=self.provenance,
            **outcome,
        )
