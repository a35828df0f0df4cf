"""Where a result came from, without any user name or absolute path."""

import json
import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from bench.jobs.cache import Cache
from explainers.loading.modules import ROOT

PACKAGES = (
    "ale-py",
    "captum",
    "gym-super-mario-bros",
    "gymnasium",
    "lime",
    "numpy",
    "opencv-python-headless",
    "rl-saliency-bench",
    "scikit-image",
    "scikit-learn",
    "scipy",
    "stable-baselines3",
    "torch",
    "torchray",
    "torchvision",
)


def stamped_cache(folder: Path, device: str = "cpu") -> Cache:
    """A cache that stores the commit, the packages and the hardware with each finished job."""
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # An extra.
            versions[package] = metadata.version(package)
    origin = {"commit": _commit(), "packages": versions, "hardware": hardware(device)}
    return Cache(folder, json.dumps(origin))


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


def _commit() -> str | None:
    if not (ROOT / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except OSError:
        return None
