"""Flags and small checks that several commands share."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from agents.policies.sources import default_cache
from bench.errors import InputError

if TYPE_CHECKING:
    from rich.console import Console

Env = Annotated[
    str, Option(help="A game: seaquest, enduro, mspacman, mario-W-S, toy, ALE's, file.py:function.")
]
Agent = Annotated[
    str | None, Option(help="hub, hf:owner/repo, an SB3 zip, a state dict or file.py:function.")
]
Preset = Annotated[str, Option(help="smoke, quick, standard, paper, or a TOML file.")]
States = Annotated[int | None, Option(help="Take the first so many test states.")]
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
Device = Annotated[str, Option(help="cpu, cuda or cuda:N.")]
MAX_JOBS = 256


def console() -> "Console":
    """Prints users' text as it is, never as markup."""
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False, soft_wrap=not sys.stdout.isatty())


def complain(message: object, kind: str = "Error") -> None:
    print(f"{kind}: {' '.join(str(message).split())}", file=sys.stderr)


def cache_folder(given: Path | None) -> Path:
    from bench.files import require_writable

    folder = (given or default_cache()).expanduser().absolute()
    require_writable(folder, "--cache")
    return folder


def weights_folder(given: Path | None) -> Path | None:
    if given and not given.expanduser().is_dir():
        raise InputError(
            f"{given} is not a folder. Point --weights or BENCH_WEIGHTS at a folder of weights; "
            "one agent's file goes to --agent."
        )
    return given and given.expanduser().absolute()


def job_count(given: int | None) -> int:
    from joblib import cpu_count

    if given is not None and not 1 <= given <= MAX_JOBS:
        raise InputError(f"--jobs must be from 1 to {MAX_JOBS}, not {given}.")
    return given or cpu_count()


def target_file(path: Path, *suffixes: str) -> Path:
    """A file to be written, checked before the work that makes it."""
    from bench.files import require_writable

    path = path.expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"--to must name a file that ends in {' or '.join(suffixes)}.")
    require_writable(path.parent, "--to")
    return path
