"""The results of a run, for use from Python. Reading scores imports no torch."""

from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from agents.policies.sources import default_cache
from bench.errors import InputError, unknown
from bench.jobs.cache import Cache
from bench.report.chosen import ForPapers
from bench.report.dataframes import comparison_frame, table_frame
from bench.statistics.scores import EnvScores, read_results
from bench.store.folders import game_folders
from bench.store.published import RUNS, published_folder
from bench.store.records import Record

if TYPE_CHECKING:
    from bench.maps.trial import Trial
    from explainers import Explainer


@dataclass(frozen=True, repr=False)
class Results(ForPapers):
    """What `evaluate` and `load_results` return."""

    folder: Path
    """The folder of the records. Without a `name`, it lasts only as long as this object."""
    _games: list[EnvScores]
    _cache: Path
    problems: list[str] = field(default_factory=list)
    """A line for each explainer, metric or game that failed in the run."""
    _trials: "dict[str, list[Trial]]" = field(default_factory=dict)
    _scratch: TemporaryDirectory | None = None

    def __repr__(self) -> str:
        rows = dict.fromkeys(row.label for game in self._games for row in game.rows)
        return f"Results(envs={[game.name for game in self._games]}, explainers={list(rows)})"

    def table(self) -> pd.DataFrame:
        """Return a line for each env, explainer and score, as in the reports' CSV files."""
        return table_frame(self._games)

    def comparisons(self) -> pd.DataFrame:
        """Return the paired tests, as in `comparisons.csv`."""
        return comparison_frame(self._games)

    def per_state(self) -> pd.DataFrame:
        """Return a line for each env, explainer, seed and state. Not every row has a seed."""
        results = []
        for game in self._games:
            for row in game.rows:
                results += [result for result in row.results if result.table is not None]
        tables = []
        for result in results:
            record = result.record
            names = {"env": record.env, "explainer": record.explainer, "seed": record.seed}
            lines = result.scores.copy().reset_index()
            tables.append(pd.concat([pd.DataFrame(names, lines.index), lines], axis=1))
        whole = {"seed": "Int64", "state": int, "episode": int, "action": int}
        if not tables:
            return pd.DataFrame(columns=["env", "explainer", *whole])
        return pd.concat(tables, ignore_index=True).astype(whole)

    def maps(
        self, label: str, env: str | None = None, seed: int | None = None, *, frames: bool = False
    ) -> np.ndarray:
        """Return an explainer's (n,H,W) maps as they were scored.

        Args:
            label: The row's label.
            env: The env, if the results have several.
            seed: The seed, if the row has several.
            frames: Whether to return an (n,F,H,W) array, with a map for each frame.
        """
        record = self._record(label, env, seed)
        if "fidelity" not in record.measurements:
            raise InputError(
                f"{label} was measured only on {' and '.join(record.measurements)}, for which no "
                "map of the scored states is made. Evaluate it with the metric `fidelity` too."
            )
        addresses = record.maps
        cache = Cache(self._cache)
        cache.mark_used(addresses)
        if not (addresses and all(map(cache.has, addresses))):
            raise InputError(
                f"The cache in {self._cache} does not have the maps of {label}. Give the `cache` "
                "that made them, or evaluate that explainer again."
            )
        shards = [cache.read(address) for address in addresses]
        if not frames:
            return np.concatenate([shard["maps"] for shard in shards])
        by_frame = []
        for shard in shards:
            the_same_for_each = shard["maps"][:, None].repeat(shard["frames"], axis=1)
            by_frame.append(shard.get("frame_maps", the_same_for_each))
        return np.concatenate(by_frame)

    def explainer(
        self,
        label: str,
        env: str | None = None,
        seed: int | None = None,
        *,
        state: int | None = None,
    ) -> "Explainer":
        """Return an explainer as it was scored, with its agent, reference, options and fit.

        Args:
            label: The row's label.
            env: The env, if the results have several.
            seed: The seed, if the row has several.
            state: An agent with a memory, or with its game's masks, is as it was in this state.
        """
        from bench.maps.restoring import restored_explainer

        record = self._record(label, env, seed)
        trials = self._trials.get(record.env, [])
        return restored_explainer(record, trials, self.folder, self._cache, state)

    def _record(self, label: str, env: str | None, seed: int | None) -> Record:
        games = {game.name: game for game in self._games}
        if env is None and len(games) != 1:
            raise InputError(f"These results have the envs {list(games)}. Choose one with env=.")
        if env is not None and env not in games:
            raise unknown("env", env, games)
        rows = {row.label.casefold(): row for row in games[env or next(iter(games))].rows}
        if (row := rows.get(label.casefold())) is None:
            raise unknown("explainer", label, [row.label for row in rows.values()])
        if row.record.status != "ok":
            raise InputError(f"{label} has no results: {row.record.reason}")
        records = {result.record.seed: result.record for result in row.results}
        if None in records or (seed is None and len(records) == 1):
            return row.record
        if seed not in records:
            raise InputError(f"{label} has the seeds {list(records)}. Choose one with seed=.")
        return records[seed]


def load_results(folder: str | Path, *, cache: str | Path | None = None) -> Results:
    """Read stored results, and return them as `evaluate` does.

    Args:
        folder: A folder `results/NAME`. Without one, "standard" or "agents" is the published run.
        cache: The cache that made them, which has their maps and fits. By default, the usual one.
    """
    folder = Path(folder).expanduser()
    if not game_folders(folder):
        folder = published_instead(folder) or folder
    return Results(folder, read_results(folder), Path(cache or default_cache()).expanduser())


def published_instead(missing: Path) -> Path | None:
    """Return the published run that `NAME` or `results/NAME` means, if any, and say so."""
    if missing.name not in RUNS.values() or missing.parent not in (Path(), Path("results")):
        return None
    print(f"No results here are called {missing.name}, so these are the published records.")
    return published_folder(missing.name)
