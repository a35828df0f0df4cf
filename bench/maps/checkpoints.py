"""The file in the cache from which a fit that was killed goes on."""

import io
import math
import pickle
import random
import time
from typing import Any

import numpy as np
import torch

from bench.jobs.cache import Cache
from bench.jobs.job import Job
from explainers import ContractError
from explainers.base import Checkpoint

SAVE_SECONDS = 180.0
REPORT_SECONDS = 2.0


class CachedCheckpoint(Checkpoint):
    """This checkpoint also keeps the global generators, and the time and machines used so far."""

    def __init__(self, job: Job, cache: Cache, device: str, hardware: str) -> None:
        self.job = job
        self.cache = cache
        self.device = torch.device(device)
        self.machines = [hardware]
        self._started = time.perf_counter()
        self._saved = self._started
        self._reported = -math.inf

    @property
    def seconds(self) -> float:
        """How long the fit has taken, without the work that kills have lost."""
        return time.perf_counter() - self._started

    def load(self) -> dict[str, Any] | None:
        content = self.cache.read_bytes(self.cache.checkpoint_of(self.job))
        if content is None:
            return None
        saved = torch.load(io.BytesIO(content), weights_only=True)
        self._started = time.perf_counter() - saved["seconds"]
        self.machines = list(dict.fromkeys(saved["machines"] + self.machines))
        self._set_generators(saved["generators"])
        return saved["state"]

    def save(self, state: dict[str, Any], progress: str = "") -> None:
        now = time.perf_counter()
        if progress and now - self._reported >= REPORT_SECONDS:
            self.job.report(self.cache, progress)
            self._reported = now
        if now - self._saved < SAVE_SECONDS:
            return
        saved = {
            "state": state,
            "generators": self._generators(),
            "seconds": self.seconds,
            "machines": self.machines,
        }
        self.cache.write_bytes(self.cache.checkpoint_of(self.job), _as_plain_data(saved))
        self._saved = time.perf_counter()

    def _generators(self) -> dict[str, Any]:
        name, keys, *rest = np.random.get_state()
        return {
            "python": random.getstate(),
            "numpy": (name, np.array(keys).tolist(), *rest),
            "torch": torch.get_rng_state(),
            "cuda": torch.cuda.get_rng_state(self.device) if self.device.type == "cuda" else None,
        }

    def _set_generators(self, states: dict[str, Any]) -> None:
        random.setstate(states["python"])
        np.random.set_state(states["numpy"])
        torch.set_rng_state(states["torch"])
        if states["cuda"] is not None:
            torch.cuda.set_rng_state(states["cuda"], self.device)


def _as_plain_data(saved: dict[str, Any]) -> bytes:
    """Serialise a checkpoint, and refuse one that could not be loaded without running code."""
    buffer = io.BytesIO()
    try:
        torch.save(saved, buffer)
        buffer.seek(0)
        torch.load(buffer, map_location="meta", weights_only=True)
    except (pickle.PickleError, AttributeError, TypeError) as error:
        raise ContractError(
            "checkpoint.save takes tensors, numbers, text, lists and dicts. Give it the "
            "state_dict() of a module or an optimiser, and tensors in place of NumPy arrays."
        ) from error
    return buffer.getvalue()
