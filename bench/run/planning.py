"""From what a run was asked for to the jobs of each env."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from bench.datasets.agent import AgentSpec
from bench.datasets.preparing import as_format_1_named_it, known_trace, prepare
from bench.datasets.trace import Trace
from bench.errors import unknown
from bench.identity import digest
from bench.jobs.scheduler import Scheduler
from bench.maps.spec import specify
from bench.maps.trial import Trial, tag_of
from bench.metrics.plugin import PluginMetric
from bench.metrics.selection import load_metrics
from bench.run import copying
from bench.run.arguments import Setup
from bench.run.envs import Env
from bench.run.fingerprints import Fingerprinter
from bench.run.plan import EnvPlan, RowPlan, SeedPlan
from bench.run.rechecking import discard_changed
from bench.store.folders import TRACE, find_row
from bench.store.published import Published
from bench.store.records import Conditions
from bench.store.updating import EnvStore, now
from explainers import registry


@dataclass
class Planner:
    """Each env is checked, then prepared, and then rid of its outdated work."""

    setup: Setup
    scheduler: Scheduler
    device: str
    started: str = field(default_factory=now)

    def __post_init__(self) -> None:
        setup = self.setup
        self.cache = self.scheduler.cache
        self.fingerprinter = Fingerprinter(self.scheduler, self.device)
        self.metrics = load_metrics(
            setup.metrics, setup.settings, setup.assigned, self.scheduler.workers
        )
        self.settings = setup.settings.model_copy(update={"metrics": list(self.metrics.metrics)})

    def unused_options(self) -> list[str]:
        """Return a line for each explainer that the preset has options for, but nobody knows."""
        known = set(registry.entries())
        for row in self.setup.rows:
            known |= {row.name, row.source.name}
        named = set(self.settings.explainers).union(*self.settings.games.values())
        kind = "explainer in the preset, whose options are unused:"
        return [str(unknown(kind, name, known)) for name in sorted(named - known)]

    def check(self, env: Env) -> EnvPlan:
        """Load an env's explainers and agent, and refuse what could not join its stored results."""
        setup, workers = self.setup, self.scheduler.workers
        published = copying.published_rows(setup, env.name)
        rows = []
        for row in copying.with_published(setup.rows, published):
            spec = specify(row, env.game.name, self.settings, setup.assigned, workers)
            rows.append(RowPlan(row, spec, self.metrics))

        load = partial(AgentSpec.load, env.game, env.agent, setup.weights, self.cache, workers)
        agent = load()
        critic = load(critic=True) if self.settings.target == "value" else None
        store = EnvStore(
            results=setup.results,
            env=env.name,
            overwrite=setup.arguments.overwrite,
            named=[each.name for each in setup.envs],
            started=self.started,
        )
        trace = known_trace(agent, self.settings.collect, self.cache, _stored_trace(store))
        self._require_joinable(store, self._conditions(agent, trace))
        copying.require_test_set(setup, env.name, agent.applied(self.settings.collect))
        plan = EnvPlan(env, agent, store, store.rows(), rows, published, critic)
        copying.leave_to_published(plan, setup, self.metrics)
        return plan

    def prepare(self, plan: EnvPlan) -> None:
        """Put an env's states in the cache, take the fingerprints on them, and list the jobs."""
        stored = _stored_trace(plan.store)
        data = prepare(plan.agent, self.settings, self.scheduler, stored, critic=plan.critic)
        samples = data.states(self.cache)["states"][:10]
        reference = digest(data.reference(self.cache).of_pixels(samples))
        conditions = self._conditions(plan.agent, data.trace)
        plan.data = data
        plan.conditions = conditions.model_copy(update={"reference_digest": reference})
        self._require_joinable(plan.store, plan.conditions)
        for row in plan.rows:
            row.spec = row.spec.on_frames(samples.shape[2:])
            if maps := row.spec.imported:
                maps.require_match(data.exported(self.cache, self.settings.states), plan.name)
        self._take_fingerprints(plan)
        self._list_jobs(plan, recomputed=self._tags_to_recompute(plan))

    def discard_recomputed(self, plan: EnvPlan) -> None:
        """Delete the cached work that `--recompute` names."""
        if tags := self._tags_to_recompute(plan):
            self.cache.discard(tags)

    def set_aside_recomputed(self, plan: EnvPlan) -> None:
        """Have a dry run plan as if that work were gone, by giving the rows new identities."""
        for row in plan.rows:
            if row.spec.label in self.setup.recompute:
                row.spec = row.spec.with_identity(inputs=self.started)
                row.seeds = self._seeds(plan, row)

    def discard_changed(self, plan: EnvPlan) -> None:
        """Delete the cached work of any user's code that no longer repeats it."""
        if tags := discard_changed(plan.jobs(), self.scheduler):
            self._list_jobs(plan, recomputed=tags)

    def _conditions(self, agent: AgentSpec, trace: Trace | None) -> Conditions:
        """Return the conditions as far as they are known before the states are there."""
        settings = self.settings
        known = trace or Trace(
            game=agent.game.identity, agent=agent.digest, collect=settings.collect
        )
        former = as_format_1_named_it(known, agent)
        in_format_1 = {"agent": former.agent, "testset": former.digest}
        return Conditions(
            agent=agent.digest,
            testset=trace.digest if trace else "",
            split=settings.split,
            target=settings.target,
            states=settings.states,
            reference=settings.reference,
            reference_digest="",
            max_points=settings.curve.max_points,
            agent_fingerprint=agent.fingerprint,
            game_fingerprint=agent.game.fingerprint,
            in_format_1={} if former.digest == known.digest else in_format_1,
        )

    def _require_joinable(self, store: EnvStore, conditions: Conditions) -> None:
        """Refuse conditions unlike those of the results to add to."""
        if flag := self.setup.arguments.copying_flag:
            Published.of(store.env, flag).require(conditions)
        store.check(conditions)

    def _take_fingerprints(self, plan: EnvPlan) -> None:
        """Give the user's code its fingerprint, and the `recomputed` of its stored results."""
        own_metrics = {}
        for name, metric in self.metrics.metrics.items():
            if isinstance(metric, PluginMetric):
                metric = self.fingerprinter.with_fingerprint(metric, plan.data)
                stored = [row.record.measurements.get(name) for row in plan.stored.values()]
                times = [measured.identity.recomputed for measured in filter(None, stored)]
                own_metrics[name] = metric.with_identity(recomputed=max(times, default=""))
        for row in plan.rows:
            metrics = {name: own_metrics.get(name, m) for name, m in row.metrics.metrics.items()}
            row.metrics = replace(row.metrics, metrics=metrics)
            if row.spec.is_plugin and row.spec.can_run:
                row.spec = self.fingerprinter.with_fingerprint(row.spec, plan.data)
            earlier = find_row(plan.stored, row.spec.label)
            if earlier and not row.spec.identity.built_in:
                time = earlier.record.identity.explainer.recomputed
                row.spec = row.spec.with_identity(recomputed=time)

    def _tags_to_recompute(self, plan: EnvPlan) -> set[str]:
        identities = []
        for row in plan.rows:
            if row.spec.label in self.setup.recompute:
                identities.append(row.spec.identity)
            for name in self.setup.recompute & row.metrics.metrics.keys():
                identities.append(row.metrics.metrics[name].identity)
        return {tag_of(identity, plan.data) for identity in identities}

    def _list_jobs(self, plan: EnvPlan, recomputed: Collection[str]) -> None:
        """List each row's jobs. The code that has one of those tags joins no stored result."""
        for row in plan.rows:
            if tag_of(row.spec.identity, plan.data) in recomputed:
                row.spec = row.spec.with_identity(recomputed=self.started)
            metrics = dict(row.metrics.metrics)
            for name, metric in metrics.items():
                is_recomputed = tag_of(metric.identity, plan.data) in recomputed
                if is_recomputed and isinstance(metric, PluginMetric):
                    metrics[name] = metric.with_identity(recomputed=self.started)
            row.metrics = replace(row.metrics, metrics=metrics)
            row.seeds = self._seeds(plan, row)

    def _seeds(self, plan: EnvPlan, row: RowPlan) -> list[SeedPlan]:
        if not row.spec.can_run:
            return []
        seeds = self.settings.seeds if row.spec.stochastic else [0]
        found = []
        for seed in seeds:
            trial = Trial(plan.data, row.spec, seed, self.device, self.settings.precision)
            jobs = {}
            for name, metric in row.metrics.metrics.items():
                can_be_measured = not (metric.calls_explainer and row.spec.imported)
                if can_be_measured and (metric.every_seed or seed == seeds[0]):
                    jobs[name] = list(metric.jobs(trial, self.settings))
            if jobs or seed == seeds[0]:
                found.append(SeedPlan(trial, jobs))
        return found


def _stored_trace(store: EnvStore) -> Path | None:
    return None if store.overwrite else store.folder.path / TRACE
