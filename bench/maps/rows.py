"""From `--explainers` and `--sweep` to the rows of the tables. It imports no explainer."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from bench.errors import InputError
from bench.identity import digest, without_folders
from bench.lists import as_list
from bench.maps.imported import ImportedMaps
from bench.settings import SECTIONS, Options
from explainers import registry
from explainers.loading.sources import Entry

MAX_LABEL_BYTES = 64
MAX_SWEPT_ROWS = 256


@dataclass(frozen=True)
class RequestedRow:
    """One row that was asked for."""

    name: str
    """Its label before any sweep, by which `--set` knows it."""
    source: Entry | ImportedMaps
    by_name: bool = True
    """False if it came with `all` or `paper`."""
    swept: dict[str, Any] = field(default_factory=dict)
    """Its value of each option that is swept."""
    suffix: str = ""
    """What its label says of those values."""

    @property
    def label(self) -> str:
        return self.name + self.suffix


def requested_rows(
    explainers: Any, with_controls: bool = True, stand_ins: Mapping[str, str] | None = None
) -> list[RequestedRow]:
    """Read text with commas, a list of names and classes, or a dict from labels to those."""
    rows: list[RequestedRow] = []
    for item in [explainers] if isinstance(explainers, Mapping) else as_list(explainers):
        rows += [_with_stand_in(row, stand_ins or {}) for row in _expand(item)]
    if not rows:
        raise InputError("--explainers is empty. Give names, `paper` or `all`.")
    if with_controls:
        controls = [entry for entry in registry.built_in() if entry.group == "control"]
        rows += [RequestedRow(entry.name, entry) for entry in controls]
    unique: dict[str, RequestedRow] = {}
    for row in rows:
        first = unique.setdefault(row.name.casefold(), row)
        if first.source != row.source:
            raise InputError(
                f"Two explainers would be called {row.name!r}. Name one, as in other=SPEC."
            )
        if row.by_name and not first.by_name:
            unique[row.name.casefold()] = row
    return list(unique.values())


def with_sweeps(rows: list[RequestedRow], sweeps: Options) -> list[RequestedRow]:
    """Turn each swept row into one for each combination of its options' values."""
    if others := sorted(set(sweeps) - {row.name for row in rows}):
        raise InputError(f"--sweep is for an explainer's options. Give {others[0]}'s to --set.")
    swept: list[RequestedRow] = []
    for row in rows:
        swept += _sweep(row, sweeps.get(row.name, {}))
    labels = [_checked(row.label).casefold() for row in swept]
    for label in labels:
        if labels.count(label) > 1:
            raise InputError(f"Two rows would be called {label!r}. Sweep values that differ.")
    return swept


def _with_stand_in(row: RequestedRow, stand_ins: Mapping[str, str]) -> RequestedRow:
    if row.source.name not in stand_ins or not getattr(row.source, "built_in", False):
        return row
    entry = registry.find(stand_ins[row.source.name])
    return replace(row, source=entry, name=entry.name if row.name == row.source.name else row.name)


def _sweep(row: RequestedRow, sweep: Mapping[str, Any]) -> list[RequestedRow]:
    values = {option: as_list(given) for option, given in sweep.items()}
    count = math.prod(map(len, values.values()))
    if not 1 <= count <= MAX_SWEPT_ROWS:
        raise InputError(f"The sweep of {row.name} has {count} rows. Give 1 to {MAX_SWEPT_ROWS}.")
    combinations = [dict(zip(values, each, strict=True)) for each in product(*values.values())]
    for write in (_in_full, _in_short, _as_digest):
        suffixes = []
        for combination in combinations:
            parts = [f"[{option}={write(value)}]" for option, value in combination.items()]
            suffixes.append("".join(parts))
        are_distinct = len({suffix.casefold() for suffix in suffixes}) == count
        longest = max(len((row.name + suffix).encode()) for suffix in suffixes)
        if are_distinct and longest <= MAX_LABEL_BYTES:
            break
    return [
        replace(row, swept=combination, suffix=suffix)
        for combination, suffix in zip(combinations, suffixes, strict=True)
    ]


def _in_full(value: Any) -> str:
    """Write a value without its folders, and without commas, which separate labels."""
    value = without_folders(value)
    return (value if isinstance(value, str) else json.dumps(value, default=str)).replace(",", "")


def _in_short(value: Any) -> str:
    """Write a path with one folder, a number in four digits, and anything long in part."""
    if isinstance(value, str) and len(Path(value).parts) > 1:
        return "/".join(Path(value).parts[-2:]).lstrip("/").replace(",", "")
    text = f"{value:.4g}" if isinstance(value, float) else _in_full(value)
    return text if len(text) <= 12 else f"{text[:7]}{_as_digest(value)}"


def _as_digest(value: Any) -> str:
    return f"~{digest(repr(value))[:5]}"


def _expand(item: Any) -> list[RequestedRow]:
    if isinstance(item, Mapping):
        return [_row(spec, label) for label, spec in item.items()]
    if not isinstance(item, str):
        return [_row(item)]
    if item.lower() in ("all", "paper", "cheap"):
        entries = [entry for entry in registry.entries().values() if entry.group != "variant"]
        if item.lower() == "paper":
            entries = [entry for entry in entries if entry.group == "paper"]
        if item.lower() == "cheap":
            entries = [
                each for each in entries if each.built_in and each.name not in registry.COSTLY
            ]
        return [RequestedRow(entry.name, entry, by_name=False) for entry in entries]
    is_file = Path(item.partition(".py:")[0] + ".py").is_file() or Path(item).is_file()
    if is_file or "=" not in item:
        return [_row(item)]
    label, _, spec = item.partition("=")
    return [_row(spec.strip(), label.strip())]


def _row(spec: Any, label: str = "") -> RequestedRow:
    spec = str(spec) if isinstance(spec, Path) else spec
    is_file_of_maps = isinstance(spec, str) and spec.lower().endswith((".npz", ".npy"))
    if isinstance(spec, Entry | ImportedMaps):
        source = spec
    else:
        source = ImportedMaps.open(spec) if is_file_of_maps else registry.find(spec)
    label = str(label or source.name)
    if label.lower() in SECTIONS:
        raise InputError(f"{label!r} is a section of the settings. Name the row, as in other=SPEC.")
    return RequestedRow(_checked(label), source)


def _checked(label: str) -> str:
    if len(label.encode()) > MAX_LABEL_BYTES or not label.isprintable() or label.startswith("._"):
        raise InputError(
            f"Shorten the name {label!r} to {MAX_LABEL_BYTES} printable bytes, as in other=SPEC."
        )
    return label
