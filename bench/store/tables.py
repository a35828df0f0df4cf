"""Reading a per-state table, as we write it or as a spreadsheet saves it again."""

import csv
import gzip
import io
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from bench.store.records import Record

KEYS = ["episode", "action"]
"""What every per-state table has, after `state`."""
PACKED = ".gz"
"""A per-state table may have been gzipped. It is read if there is no plain one."""
ROUNDING = 1e-5


def table_path(record_path: Path) -> Path:
    plain = record_path.with_suffix(".csv")
    packed = record_path.with_suffix(f".csv{PACKED}")
    return packed if packed.exists() and not plain.exists() else plain


def column_names(path: Path) -> list[str]:
    """Return a table's column names, or none if it cannot be read, as `read_table` will say."""
    with suppress(OSError, ValueError, EOFError, csv.Error, zlib.error):
        return [name.casefold() for name in _parse(path)]
    return []


def read_table(path: Path, record: Record) -> pd.DataFrame:
    """Read a per-state table, or raise a ValueError that says what is wrong with it."""
    wanted = ["state", *KEYS]
    for measured in record.in_order():
        wanted += measured.fields
    table = _parse(path)
    spellings = {name.casefold(): name for name in wanted}
    table.columns = [name if name in wanted else spellings.get(name.casefold()) for name in table]
    if missing := [name for name in wanted if list(table).count(name) != 1]:
        raise ValueError(f"it must have exactly one column {missing[0]!r}")
    values = table[wanted].to_numpy(float)
    values = values[~np.isnan(values).all(1)]  # A spreadsheet may add empty lines.
    keys = values[:, : 1 + len(KEYS)]
    if not (np.isfinite(keys).all() and (keys >= 0).all() and (keys % 1 == 0).all()):
        raise ValueError("a state, episode or action is not a whole number")
    values = values[values[:, 0].argsort()]
    states = pd.Index(values[:, 0].astype(int), name="state")
    table = pd.DataFrame(values[:, 1:], index=states, columns=wanted[1:])
    scored = pd.RangeIndex(record.identity.conditions.states)
    if not table.index.is_unique or len(table) < record.lines or not scored.isin(table.index).all():
        raise ValueError("a state is missing, or is there twice")
    _require_within_bounds(table, record)
    return table


def _parse(path: Path) -> pd.DataFrame:
    content = gzip.decompress(path.read_bytes()) if path.suffix == PACKED else path.read_bytes()
    text = io.StringIO(content.decode("utf-8-sig", errors="replace"), newline=None)
    header, numbers = text.readline(), text.read()
    for separator in ",;\t":
        names = next(csv.reader([header], delimiter=separator, skipinitialspace=True))
        names = [name.strip() for name in names]
        if len(names) > 1 and "state" in map(str.casefold, names):
            break
    else:
        raise ValueError("its first line must be the columns' names, with commas between them")
    if separator != ",":  # A comma may then be the decimal mark.
        # No score has a thousands separator, so a file with both marks has no one reading.
        if "," in numbers and "." in numbers:
            raise ValueError("it has both 0,5 and 0.5, so save it with one decimal mark only")
        numbers = numbers.replace(",", ".")
    lines = csv.reader(numbers.splitlines(), delimiter=separator)
    if any(len(line) not in (0, len(names)) for line in lines):
        raise ValueError("a line is cut short")
    table = pd.read_csv(io.StringIO(numbers), sep=separator, header=None, skipinitialspace=True)
    return table.set_axis(names, axis=1)


def _require_within_bounds(table: pd.DataFrame, record: Record) -> None:
    actions = 0, len(record.agent.action_names) - 1
    limits: dict[str, tuple[float, float]] = {"action": actions, "confidence": (0, 1)}
    for measured in record.measurements.values():
        for column in measured.columns:
            limits[column.source] = actions if column.aggregate == "confusion" else column.limits
    for name, (low, high) in limits.items():
        if name not in table:
            continue
        values = table[name].to_numpy()
        wrong = np.isinf(values) | (values < low - ROUNDING) | (values > high + ROUNDING)
        if wrong.any():
            raise ValueError(
                f"{name} of state {table.index[wrong][0]} is {values[wrong][0]:g}, outside "
                f"{low:g} to {high:g}"
            )


def with_mean_of_real(table: pd.DataFrame) -> pd.DataFrame:
    """Set each state's `real` to its mean under the rules, since both may have certified it."""
    return table.assign(real=table.filter(["real@object", "real@fine"]).mean(axis=1))
