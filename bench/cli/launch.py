"""Start-up: make sure that `agents` and `explainers` are ours, then run the command."""

import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def require_our_packages() -> None:
    """Raise an ImportError if another `agents` or `explainers` hides ours."""
    for name in ("agents", "explainers"):
        spec = find_spec(name)
        origin = Path(spec.origin).resolve() if spec and spec.origin else None
        beside = origin == ROOT / name / "__init__.py"
        # Another distribution may have written its own __init__.py over ours.
        if not (origin and beside and f"from {name}.errors import".encode() in origin.read_bytes()):
            raise ImportError(
                f"The package `{name}` is not rl-saliency-bench's: Python finds {origin}. Install "
                f"into a virtual environment of its own, and keep other `{name}` folders off "
                "Python's path."
            )


def main() -> None:
    # `python -m` searches the current folder first, and researchers' repositories often have an
    # `agents/` or `explainers/` of their own.
    if Path.cwd().resolve() != ROOT:
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path.cwd().resolve()]
    try:
        require_our_packages()
    except ImportError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    from bench.cli.commands import run_command
    from bench.jobs import origin
    from bench.output import plain_output

    origin.is_untouched = True
    with plain_output():
        sys.exit(run_command(sys.argv[1:]))
