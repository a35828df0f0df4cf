"""Works out which units are missing from the cache, and runs them with progress bars."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, field

from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

from bench.engine.cache import Cache
from bench.engine.unit import STAGES, Failure, Outcome, Unit, execute
from bench.errors import RunError


@dataclass
class Scheduler:
    cache: Cache
    console: Console = field(default_factory=lambda: Console(quiet=True))
    computed: Counter[str] = field(default_factory=Counter)
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))

    def missing(self, targets: Iterable[Unit]) -> list[Unit]:
        """What must be computed for `targets`. What only a finished unit needs is not."""
        seen, found, pending = set(), [], list(targets)
        for unit in pending:
            if unit.key not in seen:
                seen.add(unit.key)
                if not self.cache.has(unit.key):
                    found.append(unit)
                    pending.extend(unit.needs)
        # Taking turns shows a broken explainer at once, and keeps the time left honest.
        return sorted(found, key=lambda unit: (STAGES.index(unit.stage), unit.turn))

    def run(self, targets: Iterable[Unit], title: str) -> dict[str, Failure]:
        """Fill the cache. Returns the first failure of each explainer that had one."""
        waiting = {unit.key: unit for unit in self.missing(targets)}
        failures: dict[str, Failure] = {}
        with self._progress() as progress:
            bars = {
                stage: progress.add_task(f"{title}: {stage}", total=count)
                for stage, count in Counter(unit.stage for unit in waiting.values()).items()
            }
            while ready := _ready(waiting, failures):
                for outcome in self._execute(ready, failures):
                    unit = waiting[outcome.key]
                    progress.advance(bars[unit.stage])
                    self.seconds[unit.stage] += outcome.seconds
                    if outcome.failure is None:
                        self.computed[unit.stage] += 1
                        del waiting[outcome.key]
                    elif unit.owner and unit.owner not in failures:
                        failures[unit.owner] = outcome.failure
                        self.console.print(f"{unit.owner} failed: {outcome.failure.reason}")
        return failures

    def _execute(self, units: list[Unit], failures: dict[str, Failure]) -> Iterator[Outcome]:
        shared = [unit for unit in units if unit.stage != "time"]
        wanted = (unit for unit in shared or units if unit.owner not in failures)
        if not shared:  # Timing comes last, in this process, while nothing else runs.
            yield from (execute(unit, self.cache) for unit in wanted)
            return
        try:
            parallel = Parallel(return_as="generator_unordered", batch_size=1)
            yield from parallel(delayed(execute)(unit, self.cache) for unit in wanted)
        except BrokenExecutor as error:
            raise RunError(
                "A worker process died, perhaps for lack of memory. Run the same command again "
                "to resume, with fewer --jobs if it recurs."
            ) from error

    def _progress(self) -> Progress:
        return Progress(
            "{task.description}",
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            console=self.console,
            speed_estimate_period=600,
        )


def _ready(waiting: dict[str, Unit], failures: dict[str, Failure]) -> list[Unit]:
    ready = [
        unit
        for unit in waiting.values()
        if unit.owner not in failures and not any(need.key in waiting for need in unit.needs)
    ]
    # A long fit should start beside the other explainers, so the data that it needs comes first.
    return [unit for unit in ready if unit.stage == "collect"] or ready
