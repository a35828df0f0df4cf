"""Where a result came from, without any user name or absolute path."""

import os
import platform
import re
import shlex
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from bench.launch import ROOT
from bench.results.records import Provenance

PACKAGES = {
    "rl-saliency-bench",
    "ale-py",
    "captum",
    "gym-super-mario-bros",
    "gymnasium",
    "lime",
    "numpy",
    "opencv-python-headless",
    "scikit-image",
    "scikit-learn",
    "scipy",
    "stable-baselines3",
    "torch",
    "torchray",
    "torchvision",
}
LOCAL_FLAGS = ("--out", "--cache", "--weights", "--jobs", "--scheduler")
"""They say where and how fast the work is done, not what it is."""


def provenance(arguments: Sequence[str], device: str) -> Provenance:
    versions = {"python": platform.python_version()}
    for package in sorted(PACKAGES):
        with suppress(metadata.PackageNotFoundError):  # An extra.
            versions[package] = metadata.version(package)
    return Provenance(
        command=command_line(arguments),
        commit=_commit(),
        packages=versions,
        hardware=hardware(device),
    )


def command_line(arguments: Sequence[str]) -> str:
    kept = [
        without_folders(argument)
        for argument, before in zip(arguments, ["", *arguments], strict=False)
        if argument.partition("=")[0] not in (*LOCAL_FLAGS, "--overwrite")
        and before not in LOCAL_FLAGS
    ]
    return shlex.join(["python", "-m", "bench", *kept])


def hardware(device: str) -> str:
    """The processor, exactly enough that a timing is not reused on another."""
    name = platform.processor() or platform.machine()
    if (info := Path("/proc/cpuinfo")).exists():
        fields = dict(
            re.findall(r"^(model name|cpu family|model)\s*: (.+)", info.read_text(), re.M)
        )
        if len(fields) == 3:
            name = "{model name} (family {cpu family}, model {model})".format_map(fields)
    gpu = f", {torch.cuda.get_device_name(device)}" if device != "cpu" else ""
    return f"{name}, {os.cpu_count()} cores, {platform.system()}{gpu}"


def without_folders(value: Any) -> Any:
    """JSON in which each absolute path is cut down to its last part."""
    if isinstance(value, dict):
        return {key: without_folders(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [without_folders(item) for item in value]
    if isinstance(value, str):
        return re.sub(r"""(?:^|(?<=[\s=,'"(]))(?:[A-Z]:|~)?[/\\]\w[^=,'":]*[/\\]""", "", value)
    return value


def _commit() -> str | None:
    if not (ROOT / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except OSError:
        return None
