"""The one rule for what is current: each measurement has the time of its run, and the newest wins.

Records of formats 1 and 2 have no times. Every run scored the deterministic controls again, so
among those records theirs count as the newest.
"""

from collections.abc import Sequence
from itertools import product

from bench.store.folders import Result
from bench.store.records import Measurement, Record
from bench.store.sameness import same, same_across_envs

Newest = dict[str, Measurement]
"""The newest measurement of one env for each metric's name, and for each column's."""


def newest_measurements(records: Sequence[Record]) -> Newest:
    """Find what each metric and each column means now, among the records of one env."""
    dated = []
    for record in records:
        is_always_scored = record.control and record.seed is None
        for measured in record.measurements.values():
            dated.append(((measured.time, is_always_scored), measured))
    newest: Newest = {}
    for _, measured in sorted(dated, key=lambda pair: pair[0]):
        newest.update(dict.fromkeys(_names_taken(measured), measured))
    return newest


def without_outdated(result: Result, newest: Newest) -> Result:
    """Leave out the measurements that a newer one of another definition has overtaken."""
    kept = {}
    outdated = []
    dropped_fields = []
    for name, measured in result.record.measurements.items():
        rivals = [newest[taken] for taken in _names_taken(measured)]
        if all(same(measured.identity, rival.identity) for rival in rivals):
            kept[name] = measured
            continue
        dropped_fields += measured.fields
        if measured.shown:
            outdated.append(name)
    if len(kept) == len(result.record.measurements):
        return result
    record = result.record.model_copy(update={"measurements": kept, "outdated": outdated})
    return Result(record, result.scores.drop(columns=dropped_fields))


def can_be_pooled(scores: Sequence[tuple[Record, Measurement]]) -> list[bool]:
    """Tell which of one row's measurements of one metric, each on its own env, are current.

    They are those of the same explainer and the same metric as the newest.
    """
    if not scores:
        return []
    newest_record, newest = max(scores, key=_age)
    changed = max(_last_change(record, measured) for record, measured in scores)
    current = []
    for record, measured in scores:
        is_same_metric = same_across_envs(measured.identity, newest.identity)
        is_alike = is_same_metric and _is_same_explainer(record, newest_record)
        current.append(is_alike and measured.time >= changed)
    return current


def is_overtaken(record: Record, others: Sequence[Record]) -> bool:
    """Tell whether any of a record would be left out for the sake of a newer one, on any env."""
    for other in others:
        is_same_row = other.explainer == record.explainer
        if is_same_row and other.time > record.time and not _is_same_explainer(record, other):
            return True
        for theirs, ours in product(other.measurements.values(), record.measurements.values()):
            if is_same_row and _last_change(other, theirs) > ours.time:
                return True
            if theirs.time > ours.time and _clash(ours, theirs, other.env == record.env):
                return True
    return False


def _last_change(record: Record, measured: Measurement) -> str:
    """Return when the explainer or the metric last changed in a way that other envs cannot show."""
    explainer = record.identity.explainer
    return max(record.changed_unseen, explainer.recomputed, measured.identity.recomputed)


def _clash(ours: Measurement, theirs: Measurement, on_one_env: bool) -> bool:
    if set(_names_taken(ours)).isdisjoint(_names_taken(theirs)):
        return False
    if on_one_env:
        return not same(ours.identity, theirs.identity)
    return not same_across_envs(ours.identity, theirs.identity)


def _is_same_explainer(record: Record, other: Record) -> bool:
    set_by_game = set(record.set_by_game) & set(other.set_by_game)
    return same_across_envs(record.identity.explainer, other.identity.explainer, set_by_game)


def _age(score: tuple[Record, Measurement]) -> tuple[str, int]:
    """Order measurements from the oldest. Without times, the higher versions are the newer."""
    record, measured = score
    return measured.time, record.identity.explainer.version + measured.identity.version


def _names_taken(measured: Measurement) -> list[str]:
    """Return its metric's and its columns' names, either of which an edit may have kept."""
    return [f"metric {measured.identity.name}", *(f"column {name}" for name in measured.fields)]
