"""Checking where a command works and writes, before the work."""

import re
from pathlib import Path

from agents.policies.sources import default_cache
from bench.errors import InputError
from bench.files import require_writable


def cache_folder(given: str | Path | None) -> Path:
    folder = Path(given or default_cache()).expanduser().absolute()
    require_writable(folder, "--cache")
    return folder


def weights_folder(given: str | Path | None) -> Path | None:
    if not given:
        return None
    if not (folder := Path(given).expanduser().absolute()).is_dir():
        raise InputError(
            f"{given} is not a folder. Point --weights or BENCH_WEIGHTS at a folder of weights; "
            "one agent's file goes to --agent."
        )
    return folder


def output_folders(out: str | Path, name: str) -> tuple[Path, Path]:
    """`results/NAME` and `reports/NAME`."""
    if re.search(r'[/\\:*?"<>|]', name) or not name.strip(". ") or len(name.encode()) > 100:
        raise InputError(f"{name!r} cannot name a folder. Give --name a short, plain word.")
    results, reports = (Path(out).expanduser() / kind / name for kind in ("results", "reports"))
    require_writable(results, "--out")
    require_writable(reports, "--out")
    return results, reports


def require_device(name: str) -> str:
    import torch

    try:
        device = torch.device(str(name).strip().lower())
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise InputError(f"Unknown device {name!r}. Use cpu, cuda or cuda:N.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"--device {name} is not available: torch sees {torch.cuda.device_count()} CUDA "
            "devices. Use --device cpu."
        )
    return str(device)
