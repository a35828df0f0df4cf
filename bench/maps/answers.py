"""The agent's answers to masks, which the jobs of a run leave in the cache for each other."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import safetensors.torch
from torch import Tensor

from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.job import TAG
from explainers.fast.sharing import sharing_answers
from explainers.loading.digests import our_digest

ANSWERS_TAG = "a" * TAG
"""A run discards all that has this tag when it is done with an env."""
SHARED_STATES = 200
"""Answers are kept for so many states, which hold most of the real causes."""


@dataclass
class CachedAnswers:
    """One job's view of the answers. A user's code shares none with any other code."""

    cache: Cache
    users_code: str
    room: int = 256
    """How many more batches the job may add, so that the disk's use is flat in the masks."""

    def get(self, question: str) -> Tensor | None:
        content = self.cache.read_bytes(self._address(question))
        return None if content is None else safetensors.torch.load(content)["outputs"]

    def __setitem__(self, question: str, outputs: Tensor) -> None:
        if self.room:
            self.room -= 1
            content = safetensors.torch.save({"outputs": outputs.contiguous()})
            self.cache.write_bytes(self._address(question), content)

    def _address(self, question: str) -> str:
        origin = our_digest(), self.cache.provenance, self.users_code
        return ANSWERS_TAG + digest(origin, question)[TAG:]


def sharing_on(shard: range, cache: Cache, users_code: str) -> AbstractContextManager[None]:
    """Return the context in which a job on a shard shares its answers, if it is an early one."""
    is_shared = shard.start < SHARED_STATES
    return sharing_answers(CachedAnswers(cache, users_code) if is_shared else None)
