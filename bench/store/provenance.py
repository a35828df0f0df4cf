"""Where a result came from, without any user name or absolute path."""

import json
import os
import platform
import re
import subprocess
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from bench.jobs.cache import Cache
from bench.store.records import Package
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
    """Return a cache that stores the commit, packages and hardware with each finished job."""
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):  # An extra.
            versions[package] = metadata.version(package)
    origin = {"commit": _commit(), "packages": versions, "hardware": hardware(device)}
    return Cache(folder, json.dumps(origin))


def hardware(device: str) -> str:
    """Describe the machine, exactly enough that a timing is not reused on another."""
    description = f"{_processor()}, {os.cpu_count()} cores, {platform.system()}"
    if device == "cpu":
        return description
    import torch

    return f"{description}, {torch.cuda.get_device_name(device)}"


def _processor() -> str:
    if platform.system() == "Darwin":  # Python calls every Apple chip "arm".
        command = ["sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()
    if (info := Path("/proc/cpuinfo")).exists():
        lines = re.findall(r"^(model name|cpu family|model)\s*: (.+)", info.read_text(), re.M)
        if len(fields := dict(lines)) == 3:
            return "{model name} (family {cpu family}, model {model})".format_map(fields)
    return platform.processor() or platform.machine()


def package_of(distribution: str) -> Package:
    """Describe an installed distribution, so that others can install the same."""
    found = metadata.distribution(distribution)
    origin = json.loads(found.read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    if url.startswith("file:"):  # Records hold no folders.
        url = f"file:{url.rstrip('/').rpartition('/')[2]}"
    if repository := origin.get("vcs_info"):
        url = f"{repository['vcs']}+{url}@{repository['commit_id']}"
    pages = [line.partition(",")[2].strip() for line in found.metadata.get_all("Project-URL", [])]
    return Package(name=found.name, version=found.version, url=url or next(iter(pages), ""))


def _commit() -> str | None:
    if not (ROOT / ".git").exists():
        return None
    command = ["git", "describe", "--always", "--dirty", "--abbrev=12"]
    try:
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    except OSError:
        return None
