"""Joining a run's rows to the stored ones, in memory. Nothing here touches a file.

A row is continued only by the same explainer, and then each new measurement takes the place of the
old one. Scores never join two results. They can only show that a user's code has changed.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from bench.store.folders import Result, Rows, StoredRow, find_row
from bench.store.records import FIRST_OWN_POSITION, Measurement, overall_provenance
from bench.store.sameness import same, same_across_envs
from bench.store.tables import KEYS

CLOSE = 1e-3
MAX_APART = 0.05
"""The share of a metric's scores that may be further apart, as near ties are on another CPU."""
DESCRIPTION = (
    "explainer",
    "title",
    "env_title",
    "position",
    "identity",
    "set_by_game",
    "citation",
    "package",
)
"""The fields of a record that all the seeds of a row share."""


def merged(stored: Rows, new: list[StoredRow], started: str) -> Rows:
    """Return the rows after a run that began at the time `started`."""
    rows = dict(stored)
    for row in _placed(new, stored):
        old = find_row(rows, row.record.explainer)
        if old is not None and old.is_finished:
            row = _continued_or_replaced(old, row, started)
        if old is not None:
            del rows[old.record.explainer]
        rows[row.record.explainer] = row
    return rows


def losses(old: StoredRow, new: StoredRow | None) -> str:
    """Say which finished results of `old` are lacking or changed in `new`, or "" if none is."""
    label = old.record.explainer
    if not old.is_finished:
        return ""
    if new is None or not new.is_finished or new.record.explainer != label:
        return label
    if not same(new.record.identity.explainer, old.record.identity.explainer):
        return f"{label} (its code, options or inputs changed)"
    if not set(old.by_seed) <= set(new.by_seed):
        return label
    metrics = []
    for seed, before in old.by_seed.items():
        for name in before.record.measurements:
            if not _is_kept(name, before, new.by_seed[seed]):
                metrics.append(name)
    return f"{label}'s {' and '.join(dict.fromkeys(metrics))}" if metrics else ""


def joined_rows(old: StoredRow, new: StoredRow) -> StoredRow:
    """Join two rows of one explainer. Seeds that were not run again take its new description."""
    description = {name: getattr(new.record, name) for name in DESCRIPTION}
    results = {seed: result.updated(**description) for seed, result in old.by_seed.items()}
    pictures = dict(old.pictures)
    for seed, result in new.by_seed.items():
        if seed not in results:
            results[seed] = result.updated(changed_unseen=old.record.changed_unseen)
            continue
        for name, measured in results[seed].record.measurements.items():
            if _is_of_another_fit(measured, result):
                pictures.pop(name, None)
        results[seed] = _joined_results(results[seed], result)
    for name, arrays in new.pictures.items():
        if not set(arrays) < set(pictures.get(name, ())):  # A gallery without curves is poorer.
            pictures[name] = arrays
    return StoredRow([results[seed] for seed in sorted(results, key=lambda s: s or 0)], pictures)


def _continued_or_replaced(old: StoredRow, new: StoredRow, started: str) -> StoredRow:
    """Continue a finished row, or else replace it. A failure replaces only other code's results."""
    before = old.record.identity.explainer
    after = new.record.identity.explainer
    if not new.is_finished:
        return old if new.record.status == "skipped" or same(after, before) else new
    if same(after, before) and not _contradicts(old, new):
        return joined_rows(old, new)
    if not after.is_file and same_across_envs(after, before):
        # The row's results on other envs may be stale too, and nothing in them would show it.
        return replace(new, results=[r.updated(changed_unseen=started) for r in new.results])
    return new


def _contradicts(old: StoredRow, new: StoredRow) -> bool:
    """Tell whether a user's explainer now scores otherwise, where its fingerprint did not say."""
    if new.record.identity.explainer.built_in:
        return False
    for seed in old.by_seed.keys() & new.by_seed.keys():
        before, after = old.by_seed[seed], new.by_seed[seed]
        is_same_machine = before.record.provenance.hardware == after.record.provenance.hardware
        for name, measured in after.record.measurements.items():
            earlier = before.record.measurements.get(name)
            if earlier is None or not same(earlier.identity, measured.identity):
                continue
            if earlier.fit != measured.fit or measured.fit is None:
                continue
            gaps = (before.scores[earlier.fields] - after.scores[measured.fields]).abs()
            allowed = 0 if is_same_machine else MAX_APART * gaps.count().sum()
            if (gaps > CLOSE).sum().sum() > allowed:
                return True
    return False


def _joined_results(old: Result, new: Result) -> Result:
    kept = {}
    for name, measured in old.record.measurements.items():
        if not _is_of_another_fit(measured, new):
            kept[name] = measured

    taken = {}
    for name, measured in new.record.measurements.items():
        earlier = kept.get(name)
        if earlier and earlier.shown and not measured.shown:  # It was only required this time.
            if same(earlier.identity, measured.identity):
                kept[name] = earlier.model_copy(update={"time": measured.time})
                continue
            measured = measured.model_copy(update={"shown": True})
        taken[name] = measured

    new_fields = set().union(*(measured.fields for measured in taken.values()))
    measurements = {}
    for name, measured in kept.items():
        if name not in taken and new_fields.isdisjoint(measured.fields):
            measurements[name] = measured
    measurements |= taken

    parts = [new.scores[KEYS].combine_first(old.scores[KEYS])]
    for name in sorted(measurements, key=lambda name: measurements[name].position):
        source = new if name in taken else old
        parts.append(source.scores[measurements[name].fields])
    table = pd.concat(parts, axis=1).sort_index()
    failures = old.record.failures | new.record.failures
    return Result(new.record, table).updated(
        measurements=measurements,
        failures={name: why for name, why in failures.items() if name not in measurements},
        provenance=overall_provenance(measurements.values()) or new.record.provenance,
        lines=len(table),
        changed_unseen=old.record.changed_unseen,
        fit=new.record.fit or old.record.fit,
        fit_notes=new.record.fit_notes if new.record.fit else old.record.fit_notes,
        maps=new.record.maps or old.record.maps,
    )


def _is_of_another_fit(measured: Measurement, new: Result) -> bool:
    return bool(new.record.fit) and measured.fit not in (None, new.record.fit)


def _is_kept(name: str, before: Result, after: Result) -> bool:
    """Tell whether every number of one metric in `before` is in `after` too."""
    measured = before.record.measurements[name]
    if not measured.fields:
        return measured.details in ({}, after.record.details(name))
    values = before.scores[measured.fields]
    kept = after.scores.reindex_like(values).to_numpy(float)
    is_defined = values.notna().to_numpy()
    return bool(np.isclose(kept, values.to_numpy(float), rtol=1e-6, atol=0)[is_defined].all())


def _placed(new: list[StoredRow], stored: Rows) -> list[StoredRow]:
    """Give a user's rows the places that they had and then the next free ones, in the new order."""
    own = [row for row in new if row.record.position >= FIRST_OWN_POSITION]
    places_had = set()
    for row in own:
        old = find_row(stored, row.record.explainer)
        if old and old.record.position >= FIRST_OWN_POSITION:
            places_had.add(old.record.position)
    first_free = max([FIRST_OWN_POSITION, *(row.record.position + 1 for row in stored.values())])
    places = iter([*sorted(places_had), *range(first_free, first_free + len(own))])

    placed = []
    for row in new:
        if row.record.position >= FIRST_OWN_POSITION:
            place = next(places)
            row = replace(row, results=[result.updated(position=place) for result in row.results])
        placed.append(row)
    return placed
