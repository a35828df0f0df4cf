"""A unit of work."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

from bench.files import Arrays
from bench.identity import digest
from explainers.errors import UnsupportedAgentError
from explainers.loading.digests import our_digest

if TYPE_CHECKING:
    from bench.jobs.cache import Cache

STAGES = ("collect", "fit", "explain", "score", "time")
TAG = 12
"""An address starts with two tags of this length, by which a row's or a metric's work is found."""
NO_TAG = "0" * TAG


class Job(ABC):
    """A job computes arrays from those of the jobs that it needs."""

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
    def row(self) -> str | None:
        """The label of the row that it works for. If it has none, its failure stops the run."""
        return None

    @property
    def metric_name(self) -> str:
        """The metric that it works for. If it has none, its failure drops all of its row's jobs."""
        return ""

    @property
    def kind(self) -> tuple[str, str | None, str]:
        """Jobs of one kind take about equally long for each item."""
        return type(self).__name__, self.row, self.metric_name

    @property
    def size(self) -> int:
        """How many items it works on."""
        return 1

    @property
    def users_code(self) -> str:
        """The name of the user's explainer or metric that it runs, which must then run apart."""
        return ""

    @property
    def tags(self) -> tuple[str, str]:
        """Short digests of the explainer and of the user's metric that it works for, on its env."""
        return NO_TAG, NO_TAG

    @property
    def order(self) -> int:
        """Within a stage, lower ones run first."""
        return 0

    @abstractmethod
    def identity(self) -> Any:
        """Return JSON of all that the result depends on, besides our code and its needs."""

    @abstractmethod
    def compute(self, cache: "Cache") -> Arrays:
        """Do the work. The results of `needs` are in the cache."""

    def warm_up(self, cache: "Cache") -> None:  # noqa: B027
        """Load what a process loads only once, so that it does not count as this job's time."""

    def forecast(self, cache: "Cache") -> float:
        """Estimate the seconds of a job that trains, without doing it. NaN means not known."""
        return float("nan")

    def cut_down(self) -> "Job":
        """Return a job of the same work on one item, whose time says how long this one takes."""
        return self

    def report(self, cache: "Cache", text: str) -> None:
        """Say how a long job is going, for the progress line of whichever process shows it."""
        cache.write_note(digest("report", self.key), text)

    def last_report(self, cache: "Cache") -> str:
        return cache.read_note(digest("report", self.key)) or ""

    @property
    def keyed_needs(self) -> Sequence["Job"]:
        """The needs whose keys are part of its own."""
        return self.needs

    @cached_property
    def key(self) -> str:
        needs = [need.key for need in self.keyed_needs]
        return self.tagged(digest(type(self).__name__, our_digest(), self.identity(), needs))

    def tagged(self, address: str) -> str:
        """Return an address with the job's tags in place of its first digits."""
        return "".join(self.tags) + address[2 * TAG :]

    @cached_property
    def unrepeatable_needs(self) -> dict[str, "Job"]:
        """The unrepeatable jobs that it rests on at any depth, by key."""
        found: dict[str, Job] = {}
        for need in self.needs:
            found |= need.unrepeatable_needs
            if not need.repeatable:
                found[need.key] = need
        return found


def with_needs(targets: Iterable[Job]) -> list[Job]:
    """Return the jobs and all that they need at any depth, each once."""
    found: dict[str, Job] = {}
    pending = list(targets)
    for job in pending:  # The list grows as needs are found.
        if job.key not in found:
            found[job.key] = job
            pending.extend(job.needs)
    return list(found.values())


@dataclass(frozen=True)
class Failure:
    """Why some work could not be done."""

    reason: str
    traceback: str
    is_unsupported: bool = False
    """True if nothing is broken: the explainer cannot apply to such an agent."""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        if isinstance(error, UnsupportedAgentError):
            return cls(str(error), f"{error}\n", is_unsupported=True)
        notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
        reason = " ".join(f"{type(error).__name__}: {error}".split())[:400] + notes
        return cls(reason, "".join(traceback.format_exception(error)))

    @classmethod
    def without_traceback(cls, reason: object) -> "Failure":
        return cls(str(reason), f"{reason}\n")
