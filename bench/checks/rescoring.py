"""Computing a sample of one record's scores again, with no cached map, and judging the gaps."""

import copy
import math
import shutil
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from scipy.stats import ttest_1samp
from torch import Tensor, nn

from bench.datasets.agent import AgentSpec
from bench.files import Arrays
from bench.identity import digest
from bench.jobs.cache import Cache
from bench.jobs.job import Job, with_needs
from bench.jobs.scheduler import Scheduler
from bench.maps.explaining import SHARD, Explain
from bench.maps.trial import Fit, Trial
from bench.metrics.base import Metric
from bench.metrics.prediction import Prediction
from bench.metrics.selection import MetricSet
from bench.metrics.truth import ScoreQuestions
from bench.settings import Audit, Settings, Timing
from bench.store.folders import Result
from bench.store.tables import with_mean_of_real

ROUNDING = 2e-3
"""Another CPU moves a score by less than this, unless it settles a near tie otherwise."""
JITTER, JITTERS = 1e-5, 16
"""A score rests on a near tie if it moves when the weights and the maps move by this share."""
NEW_EDITS_STATES = 30
NEW_EDITS_LEVEL = 1e-4
"""An honest row's `prediction` fails under new edits by chance this often."""
MAX_TIMED_STATES = 20


class UncheckableError(Exception):
    """A metric cannot be computed again. The message goes on from the metric's name."""


@dataclass
class Finding:
    """What was found of one row on one env."""

    env: str
    label: str
    checked: int = 0
    """How many stored scores were computed again."""
    wrong: list[str] = field(default_factory=list)
    """A line for each column that is not what the code gives."""
    left_out: list[str] = field(default_factory=list)
    """A line for each part that could not be checked."""

    @property
    def holds(self) -> bool:
        return self.checked > 0 and not self.wrong

    def lines(self) -> list[str]:
        if self.wrong:
            verdict = "FAIL: the stored scores are not what the code gives"
        elif self.checked:
            verdict = f"ok: {self.checked:,} stored scores are what the code gives"
        else:
            verdict = "FAIL: nothing could be checked"
        details = [*self.wrong, *(f"Not checked: {line}" for line in dict.fromkeys(self.left_out))]
        return [f"{self.env}, {self.label}: {verdict}.", *(f"  {line}." for line in details)]


@dataclass(frozen=True)
class JitteredAgent(AgentSpec):
    """This agent settles near ties otherwise, as it might on another CPU."""

    draw: int = 0

    @lru_cache(maxsize=1)  # noqa: B019
    def policy(self, device: str = "cpu") -> nn.Module:
        policy = copy.deepcopy(super().policy(device))
        _jitter(policy.parameters(), self.draw)
        return policy


def _jitter(tensors: Iterable[Tensor], draw: int) -> None:
    """Move values a little, in place. Two draws in a row move them opposite ways."""
    generator = torch.Generator().manual_seed(draw // 2)
    for values in filter(torch.is_floating_point, tensors):
        noise = torch.randn(values.shape, generator=generator) * (-1) ** draw
        values.data += JITTER * noise * values.data


def _jittered_fit(fit: Arrays, draw: int) -> Arrays:
    """Return a fit with jittered weights, since a learned map need not depend on the agent's."""
    tensors = safetensors.torch.load(fit["weights"].tobytes())
    _jitter((tensors[name] for name in sorted(tensors)), draw)
    return fit | {"weights": np.frombuffer(safetensors.torch.save(tensors), np.uint8)}


def _jitter_maps(job: Explain, cache: Cache, draw: int) -> None:
    """Move a finished job's maps a little, and keep equal values equal.

    Upsampling leaves pixels apart by its rounding alone, which no jitter of weights reorders.
    """
    if arrays := cache.read(job):
        values, places = np.unique(arrays["maps"], return_inverse=True)
        _jitter([torch.from_numpy(values)], draw)
        cache.write(cache.address(job), arrays | {"maps": values[places]})


@dataclass
class SeedCheck:
    """This checks one record, and adds what it finds to a `Finding`."""

    trial: Trial
    result: Result
    settings: Settings
    scheduler: Scheduler
    finding: Finding

    def run(self, metrics: MetricSet, states: int) -> None:
        """Check at least so many states of each metric."""
        record = self.result.record
        of_seed = "" if record.seed is None else f" of seed {record.seed}"
        with TemporaryDirectory(prefix="bench-") as self.folder:
            for name, measured in record.measurements.items():
                try:
                    if name not in metrics.metrics:
                        raise UncheckableError("which is not installed. Give it with --metrics")
                    if record.timing and name == "timing":
                        self._check_queries(metrics.metrics[name], record.timing)
                    elif measured.fields:
                        self._check_scores(metrics.metrics[name], states)
                except UncheckableError as reason:
                    self.finding.left_out.append(f"{name}{of_seed}, {reason}")

    def _check_queries(self, metric: Metric, stored: Any) -> None:
        self.finding.left_out.append("seconds, which depend on the machine")
        if stored.states > MAX_TIMED_STATES:
            raise UncheckableError(f"whose queries were counted on over {MAX_TIMED_STATES} states")
        settings = self.settings.model_copy(update={"timing": Timing(states=stored.states)})
        jobs = metric.jobs(self.trial, settings)
        queries = metric.collect(jobs, self._computed(metric, jobs)).details["queries_per_state"]
        self.finding.checked += 1
        if not math.isclose(queries, stored.queries_per_state, rel_tol=0.01):
            self.finding.wrong.append(
                f"queries_per_state is stored as {stored.queries_per_state:g}, and the code gives "
                f"{queries:g}"
            )

    def _check_scores(self, metric: Metric, states: int) -> None:
        stored = self.result.scores[self.result.record.measurements[metric.name].fields]
        # A record does not say how many states its deep audit had, so its last score does.
        audited = min(int(stored.last_valid_index() or 0) + 1, self.settings.states)
        settings = self.settings.model_copy(update={"audit": Audit(states=audited)})
        jobs = metric.jobs(self.trial, settings)
        if isinstance(metric, Prediction):
            states = max(states, NEW_EDITS_STATES)
        places = self._draw(metric, jobs, stored, states)
        if not places:
            return

        def table(trial: Trial, metric: Metric = metric) -> pd.DataFrame:
            jobs = metric.jobs(trial, settings)
            sample = [jobs[place] for place in places]
            return self._table(metric, sample, self._computed(metric, sample))

        fresh = table(self.trial)
        fresh = fresh[fresh.columns.intersection(stored.columns)]
        claimed = stored.reindex_like(fresh)
        is_scored = fresh.notna() | claimed.notna()
        gaps = (fresh - claimed).abs().fillna(np.inf).where(is_scored, 0)
        excused = pd.DataFrame(ROUNDING, fresh.index, fresh.columns)
        for draw in range(JITTERS):
            if (gaps > excused).any(axis=None):
                moved = (table(self._jittered(draw)).reindex_like(fresh) - fresh).abs()
                excused = np.fmax(excused, 3 * moved)
        self.finding.checked += int(is_scored.sum().sum())
        for column, is_off in (gaps > excused).items():
            if is_off.any():
                state = gaps[column].where(is_off).idxmax()
                self.finding.wrong.append(
                    f"{column} differs on {is_off.sum()} of {is_scored[column].sum()} states. "
                    f"State {state} has {claimed[column][state]:.4g} stored, and the code gives "
                    f"{fresh[column][state]:.4g}"
                )
        if isinstance(metric, Prediction):
            other_edits = Prediction(replace(metric.options, seed=self._seed))
            self._check_new_edits(fresh[metric.name], table(self.trial, other_edits)[metric.name])

    def _check_new_edits(self, published: pd.Series, new: pd.Series) -> None:
        """Fail a row that has learned the published edits by heart."""
        falls = (published - new).dropna()
        if falls.nunique() < 2:
            return
        if ttest_1samp(falls, 0, alternative="greater").pvalue < NEW_EDITS_LEVEL:
            self.finding.wrong.append(
                f"prediction falls from {published.mean():.2f} to {new.mean():.2f} under new edits "
                f"of {len(falls)} states, which is more than chance allows"
            )

    @property
    def _seed(self) -> int:
        """The stored scores seed every draw, so nobody can know it and then choose the scores."""
        return int(digest(self.result.scores.to_numpy())[:8], 16)

    def _draw(
        self, metric: Metric, jobs: Sequence[Any], stored: pd.DataFrame, states: int
    ) -> list[int]:
        """Return the places of the jobs of some whole shards, and of one more that has a blank.

        Whole shards give the explainer the batches that it got in the run.
        """
        self._require_trained(metric, jobs)
        shards = defaultdict(list)
        with_blanks = []
        for place, job in enumerate(jobs):
            if isinstance(job, ScoreQuestions):
                rule = job.maps.rule
                self.scheduler.run(rule.needs, "questions")
                numbers = job.maps.numbers(self.scheduler.cache)
                shard, cells = (rule.rule, job.order), stored.filter(like=f"@{rule.rule}")
            elif hasattr(job, "metric"):
                numbers, shard, cells = job.maps.shard, ("", job.order), stored
            else:  # It only keeps pictures.
                continue
            if len(numbers) and len(cells.columns):
                shards[shard].append(place)
                if cells.reindex(numbers).isna().any(axis=None):
                    with_blanks.append(shard)
        names = list(shards)
        in_turn = [names[i] for i in np.random.RandomState(self._seed).permutation(len(names))]
        drawn = in_turn[: math.ceil(states / SHARD)]
        drawn += [shard for shard in in_turn if shard in with_blanks][:1]
        return sorted({place for shard in drawn for place in shards[shard]})

    def _require_trained(self, metric: Metric, jobs: Sequence[Job]) -> None:
        """Make sure that all that was trained for a metric is here, with the weights that it had.

        A record has a digest of the fit to the intact agent alone. Any other training is seeded,
        and so gives the scored weights where the kind of machine and the packages are the same.
        """
        cache = self.scheduler.cache
        provenance = self.result.record.measurements[metric.name].provenance
        scored_on = [(each.hardware, each.packages) for each in provenance]
        for job in with_needs(jobs):
            if job.repeatable or job is self.trial.fit:
                continue
            if isinstance(job, Fit) and job.shipped:
                self.scheduler.run([job], "fits")
                is_there = job.is_from_package(cache)
            else:
                origin = cache.provenance_of(job) if cache.has(job) else {}
                is_there = (origin.get("hardware"), origin.get("packages")) in scored_on
            if not is_there:
                raise UncheckableError("whose fit is neither shipped nor cached")

    def _own_fit(self, fit: Fit) -> Arrays:
        if arrays := fit.with_digest(self.result.record.fit, self.scheduler.cache):
            return arrays
        raise UncheckableError("whose fit is neither shipped nor cached")

    def _computed(self, metric: Metric, jobs: Sequence[Any]) -> Cache:
        """Compute some jobs in a cache that is given their states and fits, and nothing else."""
        trial = getattr(jobs[0], "maps", jobs[0]).trial
        draw = getattr(trial.data.agent, "draw", None)
        cache = self.scheduler.cache
        scratch = replace(cache, folder=Path(self.folder) / str(draw))
        own_fit = self.trial.fit
        given: dict[str, Job] = {}
        for job in with_needs(jobs):
            if job.stage in ("explain", "score", "time"):
                needs = [need for need in job.needs if need.stage in ("collect", "fit")]
                given |= {need.key: need for need in needs} | job.unrepeatable_needs
        if own_fit and given.pop(own_fit.key, None) and not scratch.has(own_fit):
            fit = self._own_fit(own_fit)
            scratch.write(own_fit.key, fit if draw is None else _jittered_fit(fit, draw))
        self.scheduler.run(given.values(), "states")
        for address in map(cache.address, given.values()):
            scratch.path(address).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(cache.path(address), scratch.path(address))
        scheduler = Scheduler(scratch, self.scheduler.workers, self.scheduler.console)
        if draw is not None:
            maps = [job for job in with_needs(jobs) if isinstance(job, Explain)]
            new_maps = [job for job in maps if not scratch.has(job)]
            scheduler.run(new_maps, self.finding.label)
            for made in filter(scratch.has, new_maps):
                _jitter_maps(made, scratch, draw)
        for failure in scheduler.run(jobs, self.finding.label).values():
            self.finding.wrong.append(f"{metric.name} now fails: {failure.reason}")
            raise UncheckableError("which failed")
        return scratch

    def _jittered(self, draw: int) -> Trial:
        agent = self.trial.data.agent
        values = {each.name: getattr(agent, each.name) for each in fields(agent)}
        data = replace(self.trial.data, agent=JitteredAgent(**values, draw=draw))
        return replace(self.trial, data=data)

    def _table(self, metric: Metric, jobs: list[Any], cache: Cache) -> pd.DataFrame:
        if not isinstance(jobs[0], ScoreQuestions):
            return metric.collect(jobs, cache).table
        table = pd.concat(job.table(cache) for job in jobs).groupby(level=0).mean()
        if "real" not in table:
            return table
        stored = self.result.scores.filter(like="real@").reindex(table.index)
        return with_mean_of_real(table.combine_first(stored))  # The sample may be of one rule.
