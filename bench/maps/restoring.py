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
from bench.maps.rows import RequestedRow
from bench.maps.spec import specify
from bench.maps.trial import Trial
from bench.settings import Settings
from bench.store.folders import TRACE
from bench.store.provenance import stamped_cache
from bench.store.records import Record
from bench.store.sameness import same
from explainers import Explainer, registry
from explainers.loading.files import forget_files

AGAIN = "Call `evaluate` as for that run, which reuses the cache, and ask what it returns."


def restored_explainer(
    record: Record, trials: list[Trial], results: Path, cache_folder: Path, state: int | None
) -> Explainer:
    """Make an explainer from the run's own `trials` if it is there, or else from its record."""
    forget_files()
    cache = stamped_cache(cache_folder)
    label = record.explainer
    own = [t for t in trials if t.spec.label == label and t.seed == (record.seed or 0)]
    trial = own[0] if own else _trial_from(record, results, cache)
    if trial.spec.imported:
        raise InputError(f"{label} is a file of maps, and cannot be called. Use `maps`.")
    if not same(trial.spec.stored_identity(trial.precision), record.identity.explainer):
        raise InputError(f"{label} has changed since it was scored. Evaluate it again.")
    if trial.fit and not record.fit:
        raise InputError(f"No score of {label} rests on a fit. Evaluate `fidelity` too.")
    if trial.fit and not (cache.has(trial.fit) and trial.fit.weights_digest(cache) == record.fit):
        raise InputError(f"The cache in {cache_folder} does not have the fit of {label}. {AGAIN}")
    data = trial.data
    if state is None and data.agent.needs_context:
        raise InputError(
            f"{data.agent.name} has another memory or other legal actions in each state. Say "
            f"which is to be explained, as in explainer({label!r}, state=0)."
        )
    count = getattr(data.trace.collect, data.split)
    if state is not None and not 0 <= state < count:
        raise InputError(f"States run from 0 to {count - 1}, not {state}.")
    Scheduler(cache).run([data.background, *data.recalls[data.split]], record.env)
    return trial.explainer_at(cache, state or 0)


def _trial_from(record: Record, results: Path, cache: Cache) -> Trial:
    """Make a trial from names, since records hold no paths: our agent, an installed explainer."""
    conditions = record.identity.conditions
    stored = record.identity.explainer
    entry = registry.entries().get(stored.name)
    if entry is None or entry.built_in != stored.built_in:
        raise InputError(f"The records do not say where the code of {stored.name} is. {AGAIN}")
    if conditions.target == "value":
        raise InputError(f"These results are of the agent's value. {AGAIN}")
    try:
        game = find_game(record.env.partition("@")[0])
        name = None if record.agent.name == "study" else record.agent.name
        with Workers(1) as workers:
            agent = AgentSpec.load(game, name, None, cache, workers)
    except AgentError as error:
        raise InputError(f"The records do not say where the agent is. {AGAIN}") from error
    if agent.digest != conditions.agent:
        raise InputError(f"{agent.name} is not the agent that was scored. {AGAIN}")
    data = Dataset(agent, read_trace(results / record.env / TRACE), conditions.reference)
    options = {record.explainer: stored.options}
    with Workers(1) as workers:
        row = RequestedRow(record.explainer, entry)
        spec = specify(row, game.name, Settings(), options, workers)
    if spec.scales_with_frame and stored.inputs:
        spec = spec.with_identity(inputs=stored.inputs)
    spec = spec.with_identity(fingerprint=stored.fingerprint, recomputed=stored.recomputed)
    return Trial(data, spec, record.seed or 0, precision=stored.precision)
