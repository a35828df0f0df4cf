"""The commands `new-explainer` and `check`."""

import keyword
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from agents import find_game
from bench.cli import shared
from bench.errors import InputError
from explainers import registry

SCAFFOLD = Path(__file__).with_name("scaffold")


def new_explainer(
    name: Annotated[str, Argument(help="Such as my-method.")],
    out: Annotated[Path, Option(help="The folder in which to make the package's own.")] = Path(),
) -> None:
    """Write an installable package with a working explainer, its test and a CI workflow."""
    from string import Template

    from bench.files import require_writable, write_whole
    from bench.settings import SECTIONS

    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([-_ ][A-Za-z0-9]+)*", name) or len(name) > 60:
        raise InputError(f"{name!r} cannot name a package. Use letters, digits and single hyphens.")
    words = re.split(r"[-_ ]", name)
    name, cls = "-".join(words).lower(), "".join(word[0].upper() + word[1:] for word in words)
    if name in (*registry.entries(), *SECTIONS, "all", "paper", "cheap") or keyword.iskeyword(cls):
        raise InputError(f"The name {name!r} is taken. Choose another.")
    folder = out.expanduser() / name
    if folder.exists():
        raise InputError(f"{folder} exists. Choose another name, or another --out.")
    require_writable(folder, "--out")
    module = f"{name.replace('-', '_')}_explainer"  # The suffix keeps it from shadowing another.
    files = {
        "pyproject.toml": "pyproject.toml",
        "explainer.py": f"{module}.py",
        "test.py": f"test_{module}.py",
        "workflow.yml": ".github/workflows/saliency.yml",
    }
    for template, file in files.items():
        text = Template((SCAFFOLD / f"{template}.template").read_text(encoding="utf-8"))
        write_whole(folder / file, text.substitute(name=name, module=module, cls=cls))
    print(
        f"Wrote {folder}. Put your method in {module}.py, then:\n"
        f"  pip install -e {folder if folder.is_absolute() else f'./{folder}'}\n"
        f"  python -m bench check {name}\n"
        f"  python -m bench run --leaderboard --explainers {name} --env seaquest"
    )


def check(
    spec: Annotated[str, Argument(help="An explainer's or a metric's name, or file.py:Class.")],
    env: Annotated[str, Option(help="One game, as for `run`.")] = "toy",
    agent: shared.Agent = None,
    assignments: shared.Set = None,
    cache: shared.CacheFolder = None,
    weights: shared.Weights = None,
) -> None:
    """Test an explainer or a metric against its contract, by default on the toy game."""
    from bench.settings import cache_folder, weights_folder

    options = shared.options(assignments)
    find_game(env)  # A mistake in its name is found before torch is imported.
    folders = weights_folder(weights), cache_folder(cache)

    from bench.checks.checking import check_plugin

    outcomes, remarks = check_plugin(spec, options, env, agent, *folders)
    for name, failure in outcomes:
        print(f"FAIL  {name}: {failure}" if failure else f"ok    {name}")
    for remark in remarks:
        print(f"note  {remark}")
    raise Exit(1 if any(failure for _, failure in outcomes) else 0)
