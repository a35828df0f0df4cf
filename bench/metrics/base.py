"""The interface of a metric, and the job that applies one to maps."""

import copy
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cache as remembered
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch

from agents.contexts import contexts_of, in_contexts
from bench.files import Arrays
from bench.identity import Identity
from bench.jobs.cache import Cache
from bench.jobs.job import Job
from bench.maps.answers import sharing_on
from bench.maps.explaining import Explain, shards
from bench.maps.trial import Trial, seed_globals, tag_of
from bench.metrics.case import Case
from bench.settings import Settings
from bench.store.columns import Column
from explainers.fast.layouts import with_channels_last
from explainers.masking import images_at_once
from explainers.options import resolve_options


@dataclass(frozen=True)
class Measured:
    """What one metric found for one explainer and seed."""

    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    """It is indexed by the state's place in its split."""
    details: dict[str, Any] = field(default_factory=dict)
    """JSON for the record."""
    pictures: Arrays | None = None
    """They are stored as LABEL.METRIC.npz, for a figure."""
    inputs: str = ""
    """A digest of anything that the scores rest on and that another CPU may make otherwise."""


class Metric:
    """Scores one map of one state. Define `columns` and `measure`."""

    columns: Mapping[str, str] | Sequence[Column] = ()
    """Each column's name, with the better direction: "higher", "lower" or "none"."""
    version: ClassVar[int] = 1
    """Raise it when the scores change for a reason outside your source files."""

    @dataclass(frozen=True)
    class Options:
        """JSON values with defaults, which `--set name.option=value` overrides."""

    def __init__(self, options: Any = None) -> None:
        is_resolved = isinstance(options, self.Options)
        self.options: Any = options if is_resolved else resolve_options(type(self), options or {})

    def measure(self, case: Case) -> Mapping[str, Any]:
        """Return a number for each column, or NaN where it is undefined."""
        raise NotImplementedError(f"{type(self).__name__} must define measure(case).")

    # The rest is for the built-in metrics.

    name: str = ""
    """What `--metrics` calls it."""
    sections: ClassVar[tuple[str, ...]] = ()
    """The sections of the settings that hold its options."""
    every_seed: ClassVar[bool] = True
    """False if it is measured on the first seed alone."""
    calls_explainer: ClassVar[bool] = False
    """True if a file of maps cannot have it."""
    uses_fit: ClassVar[bool] = True
    """False if a learned explainer's fit to the intact agent does not decide its scores."""
    requires: ClassVar[tuple[str, ...]] = ("fidelity", "gallery")
    """What is measured with it. These two check and picture the maps of the scored states."""

    @cached_property
    def identity(self) -> Identity:
        return Identity.of(
            asdict(self.options), name=self.name, version=self.version, built_in=True
        )

    def measure_each(self, cases: Iterable[Case]) -> Iterator[Mapping[str, Any]]:
        """Measure the cases of a shard in turn."""
        for case in cases:
            seed_globals(zlib.crc32(case.pixels.tobytes()))
            yield self.measure(case)

    def jobs(self, trial: Trial, settings: Settings) -> Sequence[Job]:
        """Return the work for one explainer and seed."""
        return [Score(self, Explain(trial, shard)) for shard in shards(settings.states)]

    def collect(self, jobs: Sequence[Any], cache: Cache) -> Measured:
        """Gather what those jobs found."""
        return Measured(joined(job.table(cache) for job in jobs))


class FewMasks(Metric):
    """This metric asks about so few masks of each state that one agent's cases share a batch."""

    def masks(self, case: Case) -> list[np.ndarray]:
        """Return the (H,W) masks to ask about."""
        raise NotImplementedError

    def score(self, case: Case, clean: np.ndarray, masked: np.ndarray) -> Mapping[str, Any]:
        """Return the columns, from the (K,) and the (B,K) probabilities without and with masks."""
        raise NotImplementedError

    def measure(self, case: Case) -> Mapping[str, Any]:
        return next(self.measure_each([case]))

    @torch.no_grad()
    def measure_each(self, cases: Iterable[Case]) -> Iterator[Mapping[str, Any]]:
        waiting = list(cases)
        policy = waiting[0].policy
        stacks = [case.clean_and_masked(self.masks(case)) for case in waiting]
        at_once = max(1, images_at_once(stacks[0][0]) // len(stacks[0]))
        for start in range(0, len(waiting), at_once):
            batch = waiting[start : start + at_once]
            images = torch.cat(stacks[start : start + at_once])
            with in_contexts(policy, [each for case in batch for each in contexts_of(case.policy)]):
                logits = with_channels_last(policy, images, policy)
            for case, own in zip(batch, logits.double().softmax(1).chunk(len(batch)), strict=True):
                probabilities = own.cpu().numpy()
                yield self.score(case, probabilities[0], probabilities[1:])


@dataclass(frozen=True)
class Score(Job):
    """One metric on a shard of maps: an array for each key that `measure` returns."""

    stage = "score"
    metric: Metric
    maps: Explain
    other_maps: tuple[Explain, ...] = ()
    reference_name: str | None = None
    """The reference to score under, if it is not the one that the explainer was given."""

    @cached_property
    def needs(self) -> list[Job]:
        return [self.maps, *self.other_maps, *self.maps.needs]

    @property
    def row(self) -> str:
        return self.maps.row

    @property
    def metric_name(self) -> str:
        return self.metric.name

    @property
    def users_code(self) -> str:
        """A user's metric may call the row's explainer, which may be a user's too."""
        if self.metric.identity.built_in:
            return ""
        return f"{self.metric.name} {self.maps.users_code}".strip()

    @property
    def tags(self) -> tuple[str, str]:
        trial = self.maps.trial
        return trial.tag, tag_of(self.metric.identity, trial.data)

    @property
    def order(self) -> int:
        return self.maps.order

    @property
    def size(self) -> int:
        return self.maps.size

    def identity(self) -> Any:
        reference = self.reference_name or self.maps.trial.data.reference_name
        return self.metric.identity.digest, reference

    def cut_down(self) -> "Score":
        others = tuple(maps.cut_down() for maps in self.other_maps)
        return replace(self, maps=self.maps.cut_down(), other_maps=others)

    def warm_up(self, cache: Cache) -> None:
        self.maps.trial.data.agent.policy()
        self.maps.trial.data.states(cache)

    def compute(self, cache: Cache) -> Arrays:
        rows = []
        measured = self.metric.measure_each(self.cases(cache))
        with sharing_on(self.maps.shard, cache, self.users_code):
            for number in self.maps.shard:
                try:
                    rows.append(next(measured))
                except Exception as error:
                    error.add_note(f"state {number}")
                    raise
        return {name: np.array([row[name] for row in rows]) for name in rows[0]}

    def cases(self, cache: Cache) -> Iterator[Case]:
        """Yield a case for each state of the shard, before the intact agent."""
        trial = self.maps.trial
        explained = cache.read(self.maps)
        split = trial.data.states(cache)
        others = [cache.read(job)["maps"] for job in self.other_maps]
        frame_maps = explained.get("frame_maps", [None] * len(self.maps.shard))
        for run in trial.data.sharing_a_policy(self.maps.shard):
            policy = trial.data.policy(cache, run.start, trial.device)
            if self.users_code:
                policy = copy.deepcopy(policy)
            explainer = remembered(partial(trial.explainer_at, cache, run.start))
            for number in run:
                index = number - self.maps.shard.start
                yield Case(
                    policy,
                    split["states"][number],
                    trial.data.reference(cache, self.reference_name),
                    int(explained["actions"][index]),
                    explained["maps"][index],
                    trial.spec,
                    trial.device,
                    other_maps=[maps[index] for maps in others],
                    explainer=None if trial.spec.imported else explainer,
                    frame_maps=frame_maps[index],
                    episode=int(split["episodes"][number]),
                    step=int(split["steps"][number]),
                )

    def table(self, cache: Cache) -> pd.DataFrame:
        """Return the results that are one number for each state."""
        numbers = {name: values for name, values in cache.read(self).items() if values.ndim == 1}
        values = np.array(list(numbers.values()), float).T
        return pd.DataFrame(values, index=self.maps.shard, columns=list(numbers))


def audited_maps(trial: Trial, settings: Settings) -> list[Explain]:
    """Return the jobs that explain the states of the deep audit."""
    return [Explain(trial, shard) for shard in shards(min(settings.states, settings.audit.states))]


def joined(tables: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Return one line for each state, from tables that each have some states and some columns."""
    return pd.concat(tables).groupby(level=0).first()
