"""The command line that repeats a call of `evaluate`, without any folder."""

import json
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bench.identity import without_folders
from bench.settings import as_list


def command_line(
    flags: Mapping[str, Any], options: Mapping[str, Any], sweep: Mapping[str, Any]
) -> str:
    """Flags that are None or False are left out. A class or a module appears by its name."""
    words = ["python", "-m", "bench", "run"]
    for flag, value in flags.items():
        if value is True:
            words.append(f"--{flag}")
        elif value is not None and value is not False:
            words += [f"--{flag}", _items(value)]
    for target, value in options.items():
        words += ["--set", f"{target}={_value(value)}"]
    for target, values in sweep.items():
        words += ["--sweep", f"{target}={','.join(map(_value, as_list(values)))}"]
    return shlex.join(without_folders(words))


def _items(value: Any) -> str:
    if isinstance(value, Mapping):
        return ",".join(f"{label}={_items(item)}" for label, item in value.items())
    if isinstance(value, str | Path):
        return str(value)
    if (items := as_list(value)) and items[0] is not value:
        return ",".join(map(_items, items))
    is_object = callable(value) and not isinstance(value, type)
    return getattr(type(value) if is_object else value, "__name__", str(value))


def _value(value: Any) -> str:
    return str(value) if isinstance(value, str | Path) else json.dumps(value, default=_listed)


def _listed(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
