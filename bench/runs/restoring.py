"""Making a scored explainer ready to call again."""

from pathlib import Path

from agents import AgentError, find_game
from bench.datasets.agent import AgentSpec
from bench.datasets.dataset import Dataset
from bench.datasets.trace import read_trace
from bench.errors import InputError
from bench.jobs.cache import Cache
from bench.jobs.scheduler import Scheduler
from bench.jobs.workers import Workers
from bench.maps.choices import Choice
from bench.maps.spec import specify
from bench.maps.trial import Trial
from bench.provenance import stamped_cache
from bench.runs.recording import method
from bench.settings import Settings
from bench.store.folders import TRACE
from bench.store.records import Record
from explainers import Explainer, registry

AGAIN = "Call `evaluate` as for that run, which reuses the cache, and ask what it returns."


def restored_explainer(
    record: Record, trials: list[Trial], results: Path, cache_folder: Path
) -> Explainer:
    """From the run's own `trials` if it is among them, or else from its record."""
    cache, label = stamped_cache(cache_folder), record.explainer
    own = [t for t in trials if t.spec.label == label and t.seed == (record.seed or 0)]
    trial = own[0] if own else _trial_from(record, results, cache)
    if trial.spec.imported:
        raise InputError(f"{label} is a file of maps, and cannot be called. Use `maps`.")
    if not method(trial.spec, trial.precision).may_be_revision_of(record.identity.explainer):
        raise InputError(f"{label} has changed since it was scored. Evaluate it again.")
    if trial.fit and not (cache.has(trial.fit) and trial.fit.weights_digest(cache) == record.fit):
        raise InputError(f"The cache in {cache_folder} does not have the fit of {label}. {AGAIN}")
    Scheduler(cache).run([trial.data.background], record.env)
    return trial.explainer(cache)


def _trial_from(record: Record, results: Path, cache: Cache) -> Trial:
    """Records hold no paths, so this needs names: one of our agents, an installed explainer."""
    conditions, stored = record.identity.conditions, record.identity.explainer
    entry = registry.entries().get(stored.name)
    if entry is None or entry.built_in != stored.built_in:
        raise InputError(f"The records do not say where the code of {stored.name} is. {AGAIN}")
    try:
        game = find_game(record.env.partition("@")[0])
        name = None if record.agent.name == "study" else record.agent.name
        agent = AgentSpec.load(game, name, None, cache.folder)
    except AgentError as error:
        raise InputError(f"The records do not say where the agent is. {AGAIN}") from error
    if agent.digest != conditions.agent:
        raise InputError(f"{agent.name} is not the agent that was scored. {AGAIN}")
    data = Dataset(agent, read_trace(results / record.env / TRACE), conditions.reference)
    options = {record.explainer: stored.options}
    spec = specify(Choice(record.explainer, entry), game.name, Settings(), options, Workers(1))
    return Trial(data, spec, record.seed or 0, precision=stored.precision)
