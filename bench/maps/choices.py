"""From `--explainers` and `--sweep` to the rows of the tables. It imports no explainer."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from bench.errors import InputError
from bench.identity import without_folders
from bench.maps.imported import ImportedMaps
from bench.settings import SECTIONS, Options, as_list
from explainers import registry
from explainers.loading.catalog import Entry

MAX_LABEL_BYTES = 64
MAX_SWEPT_ROWS = 256


@dataclass(frozen=True)
class Choice:
    """One row that was asked for."""

    name: str
    """Its label before any sweep, by which `--set` knows it."""
    source: Entry | ImportedMaps
    by_name: bool = True
    """False if it came with `all` or `paper`."""
    swept: dict[str, Any] = field(default_factory=dict)

    @property
    def label(self) -> str:
        values = without_folders(self.swept).items()
        return self.name + "".join(f"[{option}={_text(value)}]" for option, value in values)


def choose(explainers: Any, with_controls: bool = True) -> list[Choice]:
    """From text with commas, a list of names and classes, or a dict from labels to those."""
    if isinstance(explainers, Mapping):
        choices = [_choice(spec, label) for label, spec in explainers.items()]
    else:
        choices = [choice for item in as_list(explainers) for choice in _expand(item)]
    if not choices:
        raise InputError("--explainers is empty. Give names, `paper` or `all`.")
    if with_controls:
        choices += [Choice(e.name, e) for e in registry.built_in() if e.group == "control"]
    unique: dict[str, Choice] = {}
    for choice in choices:
        first = unique.setdefault(choice.name.casefold(), choice)
        if first.source != choice.source:
            raise InputError(
                f"Two explainers would be called {choice.name!r}. Name one, as in other=SPEC."
            )
        if choice.by_name and not first.by_name:
            unique[choice.name.casefold()] = choice
    return list(unique.values())


def with_sweeps(choices: list[Choice], sweeps: Options) -> list[Choice]:
    """A swept choice becomes one for each combination of its options' values."""
    if others := sorted(set(sweeps) - {choice.name for choice in choices}):
        raise InputError(f"--sweep is for an explainer's options. Give {others[0]}'s to --set.")
    rows = []
    for choice in choices:
        values = {option: as_list(given) for option, given in sweeps.get(choice.name, {}).items()}
        if not 1 <= (count := math.prod(map(len, values.values()))) <= MAX_SWEPT_ROWS:
            raise InputError(
                f"The sweep of {choice.name} has {count} rows. Give 1 to {MAX_SWEPT_ROWS}."
            )
        for combination in product(*values.values()):
            rows.append(replace(choice, swept=dict(zip(values, combination, strict=True))))
    labels = [_checked(row.label).casefold() for row in rows]
    for label in labels:
        if labels.count(label) > 1:
            raise InputError(f"Two rows would be called {label!r}. Sweep values that differ.")
    return rows


def _expand(item: Any) -> Iterator[Choice]:
    if isinstance(item, Mapping):
        yield from (_choice(spec, label) for label, spec in item.items())
    elif not isinstance(item, str):
        yield _choice(item)
    elif item.lower() in ("all", "paper"):
        for entry in registry.entries().values():
            if item.lower() in ("all", entry.group):
                yield Choice(entry.name, entry, by_name=False)
    elif (
        "=" not in item or Path(item.partition(".py:")[0] + ".py").is_file() or Path(item).is_file()
    ):
        yield _choice(item)
    else:
        label, _, spec = item.partition("=")
        yield _choice(spec.strip(), label.strip())


def _choice(spec: Any, label: str = "") -> Choice:
    spec = str(spec) if isinstance(spec, Path) else spec
    is_file_of_maps = isinstance(spec, str) and spec.lower().endswith((".npz", ".npy"))
    source = ImportedMaps.open(spec) if is_file_of_maps else registry.find(spec)
    label = str(label or source.name)
    if label.lower() in SECTIONS:
        raise InputError(f"{label!r} is a section of the settings. Name the row, as in other=SPEC.")
    return Choice(_checked(label), source)


def _checked(label: str) -> str:
    if len(label.encode()) > MAX_LABEL_BYTES or not label.isprintable() or label.startswith("._"):
        raise InputError(
            f"Shorten the name {label!r} to {MAX_LABEL_BYTES} printable bytes, as in other=SPEC."
        )
    return label


def _text(value: Any) -> str:
    """Without commas, which separate labels on the command line."""
    return (value if isinstance(value, str) else json.dumps(value, default=str)).replace(",", "")
