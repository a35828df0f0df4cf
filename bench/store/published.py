"""The published records, which `--published` and `--leaderboard` copy and do not compute."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from bench.errors import InputError
from bench.identity import Identity
from bench.store.folders import GameFolder, Result, StoredRow, find_row
from bench.store.records import Conditions, Measurement, Method
from bench.store.sameness import differences, same, same_across_envs, same_definition
from bench.store.tables import KEYS, with_mean_of_real

PACKAGE = Path(__file__).resolve().parents[1]
IN_WHEEL = PACKAGE / "published"
ROOT = IN_WHEEL if IN_WHEEL.is_dir() else PACKAGE.parent / "results"
RUNS = {"published": "standard", "leaderboard": "agents"}
"""The published run that each flag copies from."""

PUBLISHED_TRUTH_STATES = 40


def published_folder(name: str) -> Path:
    """Return the folder of the published run called "standard" or "agents"."""
    return ROOT / name


def published_envs(flag: str) -> list[str]:
    """Return the names of the envs that `--published` or `--leaderboard` has records for."""
    return sorted(path.name for path in published_folder(RUNS[flag]).glob("[!.]*/"))


@dataclass(frozen=True)
class Published:
    """The published results of one env."""

    folder: GameFolder
    flag: str

    @classmethod
    def of(cls, env: str, flag: str = "published") -> Self:
        envs = published_envs(flag)
        if env not in envs:
            others = f"Choose --env from {', '.join(envs)}, or" if envs else "Instead,"
            raise InputError(
                f"This release has no published records for {env}. {others} leave out "
                f"--{flag} and compute the baselines."
            )
        return cls(GameFolder(published_folder(RUNS[flag]) / env), flag)

    @property
    def trace(self) -> Path:
        return self.folder.path / "testset.json"

    def require(self, ours: Conditions) -> None:
        """Refuse conditions under which the records do not hold. They hold for fewer states."""
        theirs = self.folder.records()[0].identity.conditions
        if ours.states < theirs.states:
            theirs = theirs.model_copy(update={"states": ours.states})
        if unlike := differences(theirs, ours):
            raise self.unlike(" and ".join(unlike))

    def unlike(self, what: str) -> InputError:
        return InputError(
            f"The published records of {self.folder.path.name} have another {what}. "
            f"Leave out the flag that changes it, or --{self.flag}."
        )

    def rows(self, states: int, truth_states: int) -> dict[str, StoredRow]:
        """Return the rows as a run on only the first so many states would have made them."""
        rows = {}
        for label, row in self.folder.rows().items():
            pictures = dict(row.pictures)
            if truth_states < PUBLISHED_TRUTH_STATES:  # The worst question may be a later one.
                pictures = {name: pictures[name] for name in pictures.keys() & {"gallery"}}
            if states < row.record.identity.conditions.states:
                pictures.pop("gallery", None)  # It is of states that were drawn from them all.
            results = [_first_states(result, states, truth_states) for result in row.results]
            rows[label] = StoredRow(results, pictures)
        return rows


def protect_published(results: Path) -> None:
    """Refuse to store a run in the folder that it copies from."""
    if results.resolve() in [published_folder(name).resolve() for name in RUNS.values()]:
        raise InputError(f"{results} holds the published records. Choose another --name.")


def taken_label(label: str) -> InputError:
    return InputError(
        f"{label} is published with other code, options or precision. Give yours a name of its "
        "own, as in other=SPEC, or leave it out of --explainers."
    )


def is_current_version(row: StoredRow, label: str, ours: Method) -> bool:
    """Tell whether a published row is of our explainer. One of an older version is not."""
    theirs = row.record.identity.explainer
    if ours.built_in and ours.name == theirs.name and ours.version != theirs.version:
        return False
    is_same = same_across_envs(ours, theirs) if ours.built_in else same_definition(ours, theirs)
    if label != row.record.explainer or not is_same:
        raise taken_label(label)
    return True


def has_measured(row: StoredRow | None, metric: Identity) -> bool:
    """Tell whether a row shows the scores of this very metric."""
    for result in row.results if row else []:
        measured = result.record.measurements.get(metric.name)
        if measured and measured.shown and same_across_envs(measured.identity, metric):
            return True
    return False


def missing_from(
    stored: Mapping[str, StoredRow], row: StoredRow, metrics: Mapping[str, Identity]
) -> StoredRow | None:
    """Return the part of a published row that the stored rows lack, or None if they lack nothing.

    `metrics` are the run's. A stored measurement of one of them must be of that very definition.
    """
    own = find_row(dict(stored), row.record.explainer)
    method = row.record.identity.explainer
    if not (own and own.is_finished and same(own.record.identity.explainer, method)):
        return row
    results = []
    for result in row.results:
        had = own.by_seed.get(result.record.seed)
        missing = [
            name for name in result.record.measurements if _lacks(had, result, name, metrics)
        ]
        if missing:
            results.append(_only(result, missing))
    if not results:
        return None
    copied = set().union(*(result.record.measurements for result in results))
    pictures = {name: arrays for name, arrays in row.pictures.items() if name in copied}
    return replace(row, results=results, pictures=pictures)


def _lacks(own: Result | None, theirs: Result, name: str, metrics: Mapping[str, Identity]) -> bool:
    if own is None:
        return True
    published = theirs.record.measurements[name]
    if own.record.fit and published.fit not in (None, own.record.fit):
        return False  # A row's columns come from one fit, and the user's is the newer.
    measured = own.record.measurements.get(name)
    if measured is None or (published.shown and not measured.shown):
        return True
    wanted = metrics.get(name)
    if wanted is None or same_across_envs(measured.identity, wanted):
        return False
    return same_across_envs(published.identity, wanted)


def _only(result: Result, names: list[str]) -> Result:
    measurements = {name: result.record.measurements[name] for name in names}
    fields = list(KEYS)
    for measured in measurements.values():
        fields += measured.fields
    narrowed = Result(result.record, result.scores[fields]).updated(measurements=measurements)
    if all(measured.fit is None for measured in measurements.values()):
        return narrowed.updated(fit="", fit_notes={}, maps=[])
    return narrowed


def _first_states(result: Result, states: int, truth_states: int) -> Result:
    record = result.record
    if result.table is None:
        return result
    parts = [pd.DataFrame(index=range(states))]
    measurements = {}
    for name, measured in record.measurements.items():
        scores = result.table[measured.fields]
        if "rules" in measured.details:
            measured, scores = _first_of_each_rule(measured, scores, truth_states)
        else:
            scores = scores[scores.index < states]
        measurements[name] = measured
        parts.append(scores)
    scores = pd.concat(parts, axis=1).sort_index()
    table = result.table[KEYS].join(scores, how="right")[list(result.table)].rename_axis("state")

    conditions = record.identity.conditions
    maps = record.maps if states == conditions.states else []
    identity = record.identity.model_copy(
        update={"conditions": conditions.model_copy(update={"states": states})}
    )
    return Result(record, table).updated(
        identity=identity, measurements=measurements, lines=len(table), maps=maps
    )


def _first_of_each_rule(
    measured: Measurement, scores: pd.DataFrame, count: int
) -> tuple[Measurement, pd.DataFrame]:
    """Keep the first `count` certified states of each rule of a test of truth."""
    if count >= measured.identity.options["states"]:
        return measured, scores.dropna(how="all")
    scores = scores.copy()
    rules = {}
    for rule, facts in measured.details["rules"].items():
        own = [field for field in measured.fields if field.endswith(f"@{rule}")]
        scores.loc[scores[own].dropna(how="all").index[count:], own] = np.nan
        rules[rule] = facts | {"states": min(facts["states"], count)}
    by_rule = [field for field in measured.fields if field.rpartition("@")[2] in rules]
    in_means = [field for field in by_rule if not field.endswith("@when")]
    scores.loc[scores[in_means].isna().all(axis=1), scores.columns.difference(by_rule)] = np.nan
    if "real" in scores:  # Both of its rules may have a state, and now perhaps only one.
        scores = with_mean_of_real(scores)
    options = measured.identity.options | {"states": count}
    update = {
        "identity": measured.identity.model_copy(update={"options": options}),
        "details": measured.details | {"rules": rules},
    }
    return measured.model_copy(update=update), scores.dropna(how="all")
