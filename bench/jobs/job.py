"""A unit of work."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from bench.files import Arrays
from bench.identity import digest
from explainers.loading.digests import module_digest

if TYPE_CHECKING:
    from bench.jobs.cache import Cache

STAGES = ("collect", "fit", "explain", "score", "time")


class Job(ABC):
    """Computes arrays from those of the jobs that it needs."""

    stage: ClassVar[str]
    """One of STAGES. Of the jobs that are ready, those of earlier stages run first."""
    repeatable: ClassVar[bool] = True
    """False if another CPU gives another result, as training does. Work that rests on the result
    is then cached under that very result."""
    runs_alone: ClassVar[bool] = False
    """Whether it must have this machine to itself."""

    @property
    def needs(self) -> Sequence["Job"]:
        return ()

    @property
    def owner(self) -> str | None:
        """Who fails if this does, and whose other jobs are then dropped. None stops the run."""
        return None

    @property
    def part(self) -> str:
        """If it has one, a failure drops only the owner's jobs of the same part."""
        return ""

    @property
    def size(self) -> int:
        """How many items it works on."""
        return 1

    @property
    def runs_plugin(self) -> bool:
        """Whether it runs code that may crash, and so never runs in the main process."""
        return False

    @property
    def order(self) -> int:
        """Within a stage, lower ones run first."""
        return 0

    @abstractmethod
    def identity(self) -> Any:
        """JSON of all that the result depends on, besides this class's source and `needs`."""

    @abstractmethod
    def compute(self, cache: "Cache") -> Arrays: ...

    @cached_property
    def source(self) -> str:
        return module_digest(type(self).__module__)

    @cached_property
    def key(self) -> str:
        needs = [need.key for need in self.needs]
        return digest(type(self).__name__, self.source, self.identity(), needs)

    @cached_property
    def unrepeatable_needs(self) -> dict[str, "Job"]:
        """By key, at any depth."""
        found: dict[str, Job] = {}
        for need in self.needs:
            found |= need.unrepeatable_needs | ({} if need.repeatable else {need.key: need})
        return found


@dataclass(frozen=True)
class Failure:
    reason: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:400] + notes
        return cls(reason, "".join(traceback.format_exception(error)))
