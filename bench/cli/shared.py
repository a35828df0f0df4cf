"""Flags and small checks that several commands share."""

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from bench.errors import InputError, unknown

Env = Annotated[
    str,
    Option(
        help="A game: seaquest, enduro, mspacman, mario-W-S, toy, ALE's, a Gymnasium id, or "
        "file.py:function."
    ),
]
Agent = Annotated[
    str | None,
    Option(help="bundled, strong, hub, hf:owner/repo, an SB3 zip, weights or file.py:function."),
]
Preset = Annotated[str, Option(help="smoke, quick, standard, paper, or a TOML file.")]
Split = Annotated[str | None, Option(help="test, or valid for trying options.")]
Target = Annotated[str | None, Option(help="action, or value for what the agent expects.")]
States = Annotated[int | None, Option(help="Take the first so many states.")]
Reference = Annotated[str | None, Option(help="background, median, black, blur or noise.")]
Set = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="As in rise.masks=500 or curve.max_points=0."),
]
Out = Annotated[Path, Option(help="The folder that holds results/ and reports/.")]
CacheFolder = Annotated[
    Path | None,
    Option("--cache", help="Where finished work is kept; or set BENCH_CACHE."),
]
Weights = Annotated[
    Path | None, Option(envvar="BENCH_WEIGHTS", help="A folder to look in before any download.")
]
Jobs = Annotated[int | None, Option(help="Worker processes; by default, one for each core.")]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace what is stored under this name for these games.")
]
Name = Annotated[str | None, Option(help="The results' name; by default, the preset's.")]
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]


def complain(message: object, kind: str = "Error") -> None:
    print(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)


def joined(texts: list[str] | None) -> str | None:
    """Join the values of a flag that was repeated, as if they had been given with commas."""
    return None if texts is None else ",".join(texts)


def agents(texts: list[str] | None) -> list[str] | None:
    """Read every `--agent`."""
    from bench.run.envs import split_agents

    found: list[str] = []
    for text in texts or []:
        found += split_agents(text)
    return found or None


def pairs(assignments: list[str] | None, flag: str, example: str) -> dict[str, str]:
    """Read a flag's `KEY=VALUE` texts. For a key that is repeated, the last counts."""
    return dict(_pair(text, flag, example) for text in assignments or [])


def options(assignments: list[str] | None) -> dict[str, Any]:
    """Read `--set`."""
    given = pairs(assignments, "--set", "rise.masks=500")
    return {target: _value(text) for target, text in given.items()}


def sweeps(assignments: list[str] | None) -> dict[str, list[Any]]:
    """Read `--sweep`. A value that is a list keeps its commas, as in [1,2],[3,4]."""
    found: dict[str, list[Any]] = {}
    spellings: dict[str, str] = {}
    for assignment in assignments or []:
        target, text = _pair(assignment, "--sweep", "rise.cells=4,7,12")
        try:
            values = json.loads(f"[{text}]")
        except ValueError:
            values = [_value(item.strip()) for item in text.split(",") if item.strip()]
        target = spellings.setdefault(target.lower().replace("-", "_"), target)
        found.setdefault(target, []).extend(values)
    return found


def _pair(text: str, flag: str, example: str) -> tuple[str, str]:
    """Split `KEY=VALUE`. A key may hold an equals sign between square brackets."""
    has_brackets = "[" in text.partition("=")[0]
    sign = text.find("=", text.find("]=") + 1 if has_brackets else 0)
    if sign < 1:
        raise InputError(f"Write {flag} {text} as NAME=VALUE, like {example}.")
    return text[:sign].strip(), text[sign + 1 :].strip()


def _value(text: str) -> Any:
    """Return the JSON value that `text` is, or else the text itself."""
    try:
        return json.loads(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        return text


def stored_results(out: Path, name: str | None) -> list[Path]:
    """Return `results/NAME` under `out`, or the folder that `name` is, or without a name all."""
    results = out.expanduser() / "results"
    stored = sorted({path.parts[-3] for path in results.glob("*/[!.]*/*.seed-*.json")})
    if name:
        path = Path(name).expanduser()
        if str(path) in stored and not name.startswith("./"):
            return [results / path]
        for folder in (path, out.expanduser() / path):
            if any(folder.glob("[!.]*/*.seed-*.json")):
                return [folder.resolve()]
        if len(path.parts) > 1:
            raise InputError(f"There are no results in {name}. Give a folder that `run` wrote.")
    if not stored:
        raise InputError(f"There are no results in {results}. Use `run` first, or --out.")
    if name:
        raise unknown("name of results", name, stored)
    return [results / each for each in stored]


def target_file(path: Path, *suffixes: str) -> Path:
    """Check a file that is to be written, before the work that makes it."""
    from bench.files import require_writable

    path = path.expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"--to must name a file that ends in {' or '.join(suffixes)}.")
    require_writable(path.parent, "--to")
    return path
