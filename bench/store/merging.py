"""Joining a run's rows to the stored ones, in memory. Nothing here touches a file.

Work is joined only if it is of one explainer, one fit and one definition of each metric. Our own
source changes with every release, so a digest alone would part too much: where only that differs,
the scores that both sides hold decide.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bench.store.folders import KEYS, Result, StoredRow
from bench.store.records import FIRST_OWN_POSITION, Measurement, overall_provenance

Rows = dict[str, StoredRow]
"""By label."""

CLOSE = 1e-3
MAX_APART = 0.05
"""The share of a metric's scores that may be further apart, as near ties are on another CPU."""


def merged(stored: Rows, new: list[StoredRow], trusted: bool = False) -> Rows:
    """The rows after a run. If `trusted`, what differs only in our own source is the same."""
    rows = dict(stored)
    for row in _placed(_with_stored_definitions(new, stored, trusted), stored):
        label = row.record.explainer
        old = find_row(rows, label)
        if old and old.is_finished and not row.is_finished:
            continue
        if old:
            del rows[old.record.explainer]
        is_continued = old and old.is_finished and _is_one_explainer(old, row, trusted)
        rows[label] = _joined_rows(old, row) if old and is_continued else row
    return rows


def find_row(rows: Rows, label: str) -> StoredRow | None:
    """Case does not tell labels apart, since it does not tell files apart everywhere."""
    return next((row for name, row in rows.items() if name.casefold() == label.casefold()), None)


def loses(old: StoredRow, new: StoredRow | None) -> bool:
    """Whether `old` has a finished result that `new` lacks or changes."""
    if not old.is_finished:
        return False
    if new is None or not new.is_finished or new.record.explainer != old.record.explainer:
        return True
    if not new.record.identity.explainer.may_be_revision_of(old.record.identity.explainer):
        return True
    for seed, before in old.by_seed.items():
        after = new.by_seed.get(seed)
        if after is None or before.record.timing not in (None, after.record.timing):
            return True
        values = _table(before).to_numpy(float)
        kept = _table(after).reindex_like(_table(before)).to_numpy(float)
        if not np.isclose(kept, values, rtol=1e-6, atol=0)[~np.isnan(values)].all():
            return True
    return False


def _with_stored_definitions(new: list[StoredRow], stored: Rows, trusted: bool) -> list[StoredRow]:
    measurements = {name: m for row in new for name, m in _measurements(row)}
    definitions = {n: _definition(n, m, new, stored, trusted) for n, m in measurements.items()}

    def redefined(result: Result) -> Result:
        update = {
            name: m.model_copy(update={"definition": definitions[name]})
            for name, m in result.record.measurements.items()
        }
        return _updated(result, measurements=update)

    return [replace(row, results=list(map(redefined, row.results))) for row in new]


def _definition(
    name: str, measured: Measurement, new: list[StoredRow], stored: Rows, trusted: bool
) -> str:
    """A stored one, if the metric is that one, or a revision under which the controls hold."""
    rows = sorted(stored.values(), key=lambda row: not row.record.control)
    earlier = [old for row in rows for other, old in _measurements(row) if other == name]
    for old in earlier:
        if old.identity == measured.identity:
            return old.definition
    if not (earlier and measured.identity.may_be_revision_of(earlier[0].identity)):
        return measured.definition
    for row in (row for row in new if row.record.control and not trusted):
        for before, after in _shared_seeds(find_row(stored, row.record.explainer), row):
            if _agree(before, after, measured.fields) is False:
                return measured.definition
    return earlier[0].definition


def _placed(new: list[StoredRow], stored: Rows) -> list[StoredRow]:
    """A user's rows take the places that they had and then the next free ones, in the new order."""
    own = [row for row in new if row.record.position >= FIRST_OWN_POSITION]
    found = [find_row(stored, row.record.explainer) for row in own]
    had = {row.record.position for row in found if row} - set(range(FIRST_OWN_POSITION))
    free = max([FIRST_OWN_POSITION, *(row.record.position + 1 for row in stored.values())])
    places = [*sorted(had), *range(free, free + len(own))]
    moved = {
        row.record.explainer: replace(row, results=[_updated(r, position=p) for r in row.results])
        for row, p in zip(own, places, strict=False)
    }
    return [moved.get(row.record.explainer, row) for row in new]


def _is_one_explainer(old: StoredRow, new: StoredRow, trusted: bool) -> bool:
    before, after = old.record.identity.explainer, new.record.identity.explainer
    if not after.may_be_revision_of(before):
        return False
    pairs = [pair for pair in _shared_seeds(old, new) if _is_one_fit(*pair)]
    evidence = [found for pair in pairs if (found := _reproduces(*pair)) is not None]
    if evidence:
        return all(evidence)
    # Format 1 had no digest of a built-in, whose version was raised with each change instead.
    return before == after or trusted or (before.built_in and before.is_of_format_1)


def _is_one_fit(old: Result, new: Result) -> bool:
    """A record of format 1 does not name its fit, and one that only has a timing rests on none."""
    if not new.record.fit or new.record.fit == old.record.fit:
        return True
    return not old.record.fit and _reproduces(old, new) is not False


def _reproduces(old: Result, new: Result) -> bool | None:
    """Whether the metrics that both have agree. None if they have none."""
    found = [
        _agree(old, new, measured.fields)
        for name, measured in new.record.measurements.items()
        if _has_definition(old, name, measured)
    ]
    known = [agrees for agrees in found if agrees is not None]
    return all(known) if known else None


def _agree(old: Result, new: Result, fields: list[str]) -> bool | None:
    apart = (_table(old).reindex(columns=fields) - _table(new).reindex(columns=fields)).abs()
    if not (compared := apart.count().sum()):
        return None
    return bool((apart > CLOSE).sum().sum() <= MAX_APART * compared)


def _joined_rows(old: StoredRow, new: StoredRow) -> StoredRow:
    """Seeds that were not run again stay, under the explainer's present description."""
    shared = "explainer", "title", "env_title", "position", "identity", "citation"
    described = {name: getattr(new.record, name) for name in shared}
    results = {seed: _updated(result, **described) for seed, result in old.by_seed.items()}
    pictures = dict(old.pictures)
    for seed, result in new.by_seed.items():
        if seed in results and _is_one_fit(results[seed], result):
            results[seed] = _joined_results(results[seed], result)
            continue
        for name in results[seed].record.measurements if seed in results else ():
            pictures.pop(name, None)
        results[seed] = result
    for name, arrays in new.pictures.items():
        if not set(arrays) < set(pictures.get(name, ())):  # A gallery without curves is poorer.
            pictures[name] = arrays
    return StoredRow([results[seed] for seed in sorted(results, key=lambda s: s or 0)], pictures)


def _joined_results(old: Result, new: Result) -> Result:
    taken = {}
    for name, measured in new.record.measurements.items():
        before = old.record.measurements.get(name)
        if not (before and _has_definition(old, name, measured) and _is_richer(old, new, name)):
            shown = measured.shown or bool(before and before.shown)
            taken[name] = measured.model_copy(update={"shown": shown})
    fields = {field for measured in taken.values() for field in measured.fields}
    kept = {
        name: measured
        for name, measured in old.record.measurements.items()
        if name not in taken and fields.isdisjoint(measured.fields)
    }
    measurements = kept | taken
    parts = [_table(new)[KEYS].combine_first(_table(old)[KEYS])]
    for name in sorted(measurements, key=lambda name: measurements[name].position):
        parts.append(_table(new if name in taken else old)[measurements[name].fields])
    table = pd.concat(parts, axis=1).sort_index()
    failures = old.record.failures | new.record.failures
    return _updated(
        Result(new.record, table),
        measurements=measurements,
        failures={name: why for name, why in failures.items() if name not in measurements},
        provenance=overall_provenance(measurements.values()) or new.record.provenance,
        lines=len(table),
        fit=new.record.fit or old.record.fit,
        maps=new.record.maps or old.record.maps,
    )


def _is_richer(old: Result, new: Result, name: str) -> bool:
    """Whether the old measurement covers more states, or is the one that was asked for."""
    before, after = old.record.measurements[name], new.record.measurements[name]
    counts = _table(old)[before.fields].count().sum(), _table(new)[after.fields].count().sum()
    return counts[0] > counts[1] or (before.shown and not after.shown)


def _has_definition(result: Result, name: str, measured: Measurement) -> bool:
    own = result.record.measurements.get(name)
    return own is not None and own.definition == measured.definition


def _shared_seeds(old: StoredRow | None, new: StoredRow) -> list[tuple[Result, Result]]:
    if not (old and old.is_finished and new.is_finished):
        return []
    return [
        (old.by_seed[seed], after) for seed, after in new.by_seed.items() if seed in old.by_seed
    ]


def _measurements(row: StoredRow) -> Iterator[tuple[str, Measurement]]:
    for result in row.results:
        yield from result.record.measurements.items()


def _updated(result: Result, **fields: Any) -> Result:
    return Result(result.record.model_copy(update=fields), result.table)


def _table(result: Result) -> pd.DataFrame:
    assert result.table is not None
    return result.table
