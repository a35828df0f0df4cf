"""Any sequence of runs, dry runs, edits, crashes, recomputes, overwrites and kills, on fake rows.

A model says what each cell should show, and knows nothing of the store's rules. Every score spells
out the explainer and the metric that made it, so a stale or mixed one cannot pass for a fresh one.
"""

import os
import shutil
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from bench.identity import Fingerprint, Identity
from bench.store.columns import Column
from bench.store.current import can_be_pooled
from bench.store.folders import GameFolder, Result, StoredRow
from bench.store.reading import read_envs
from bench.store.records import (
    AgentScores,
    Conditions,
    Experiment,
    Measurement,
    Method,
    Provenance,
    Record,
)
from bench.store.updating import EnvStore, now

CONDITIONS = Conditions(
    agent="a", testset="t", states=1, reference="black", reference_digest="r", max_points=0
)
AGENT = AgentScores(name="a", score=1, random_score=0, beats_random=True, action_names=["0", "1"])
ORIGIN = Provenance(command="run", commit=None, packages={}, hardware="here")
CONTROL = (0, 0, 0, 0)
REVISIONS = [CONTROL, CONTROL, (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1)]


def method(label, revision, recomputed):
    """`revision` has the source, the option, the hidden input and a change to some states alone.

    Each is 0 or 1, and the last shows in no fingerprint.
    """
    if label == "ones":
        return Method(name=label, built_in=True)
    source, option, hidden, _ = revision
    fingerprint = Fingerprint(common=((hidden,),), on_env=((hidden,),))
    known = {"source": f"s{source}", "options": {"o": option}, "fingerprint": fingerprint}
    return Method(name="mine", recomputed=recomputed, **known)


def measurement(name, revision):
    """`auc` is built in, and `own` is a user's metric with a source and a hidden input."""
    identity = Identity(name=name, built_in=True)
    if name == "own":
        source, hidden = revision
        fingerprint = Fingerprint(common=((hidden,),))
        identity = Identity(name=name, source=f"m{source}", fingerprint=fingerprint)
    column = Column(name=name, title=name, direction="higher", table="custom")
    return Measurement(
        identity=identity, fit="", position=0, columns=[column], fields=[name], provenance=[ORIGIN]
    )


def score(revision, metric_revision):
    return int("".join(map(str, [1, *revision, *metric_revision])), base=4)


def row(env, label, revision, seeds, metrics, recomputed=""):
    """A row without seeds has failed. `metrics` has each one's revision."""
    shared = {
        "env": env,
        "explainer": label,
        "control": label == "ones",
        "position": 0 if label == "ones" else 100,
        "identity": Experiment(
            conditions=CONDITIONS, explainer=method(label, revision, recomputed)
        ),
        "agent": AGENT,
        "provenance": ORIGIN,
    }
    if not seeds:
        return StoredRow([Result(Record(seed=None, status="failed", **shared), None)])
    values = {name: score(revision, each) for name, each in metrics.items()}
    table = pd.DataFrame([{"episode": 0, "action": 0} | values], dtype=float).rename_axis("state")
    measured = {name: measurement(name, each) for name, each in metrics.items()}
    records = [Record(seed=s, status="ok", lines=1, measurements=measured, **shared) for s in seeds]
    return StoredRow([Result(record, table) for record in records])


def cells(results):
    found = {}
    for result in results:
        record = result.record
        for name in record.measurements:
            found[record.env, record.explainer, record.seed, name] = result.table[name][0]
    return found


def shown(results):
    """Return the results that a report would show."""
    found = []
    if any(results.glob("[!.]*/*.seed-*.json")) or (results / ".pending/renames.json").exists():
        for env in read_envs(results):
            for seeds in env.rows:
                found += seeds
    return found


def on_disk(folders):
    found = set()
    for folder in folders:
        for seeds in GameFolder(folder).results().values():
            found.update(cells(seeds).items())
    return found


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step):
    """From the `step`th change to a file on, no change is made, as after `kill -9`."""
    steps = count()

    def guarded(function):
        def call(*arguments, **keywords):
            if next(steps) >= step:
                raise Killed
            return function(*arguments, **keywords)

        return call

    with pytest.MonkeyPatch.context() as patch:
        for name in ("write_bytes", "replace", "unlink"):
            patch.setattr(Path, name, guarded(getattr(Path, name)))
        patch.setattr(shutil, "rmtree", guarded(shutil.rmtree))
        yield


class Model:
    """What the store should hold."""

    def __init__(self):
        self.rows = {}
        """For each env and label: the revision, and for each seed and metric (revision, time)."""
        self.clock = count()

    def run(self, env, rows, overwrite, recomputed):
        time = next(self.clock)
        for label, revision, _, _ in rows:
            if label == recomputed or self.rows.get((env, label), [None])[0] != revision:
                self.rows.pop((env, label), None)
        if overwrite:
            failed = [label for label, _, seeds, _ in rows if not seeds]
            self.rows = {k: v for k, v in self.rows.items() if k[0] != env or k[1] in failed}
        for label, revision, seeds, metrics in rows:
            if seeds and (env, label) not in self.rows:
                self.rows[env, label] = revision, {}
            for seed in seeds:
                for name, metric_revision in metrics.items():
                    self.rows[env, label][1][seed, name] = metric_revision, time

    def cells(self):
        """Return (score, time) for each cell whose metric is the newest on its env."""
        everything = {}
        for (env, label), (revision, measured) in self.rows.items():
            for (seed, name), (metric_revision, time) in measured.items():
                everything[env, label, seed, name] = revision, metric_revision, time
        current = {}
        for key, (revision, metric_revision, time) in everything.items():
            rivals = [v for k, v in everything.items() if (k[0], k[3]) == (key[0], key[3])]
            if max(rivals, key=lambda rival: rival[2])[1] == metric_revision:
                current[key] = score(revision, metric_revision), time
        return current


class History(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
        self.results = Path(tempfile.mkdtemp(dir=memory))
        self.model = Model()
        self.ever = set()
        self.has_recomputed = False

    def teardown(self):
        try:
            places = [*self.results.glob("[!.]*/"), *self.results.glob(".replaced/*/*/")]
            assert self.ever <= on_disk(places), "A finished result has vanished."
        finally:
            shutil.rmtree(self.results)

    @rule(
        env=st.sampled_from(["a", "b"]),
        label=st.sampled_from(["x", "x", "y"]),
        revision=st.sampled_from(REVISIONS),
        seeds=st.sampled_from([[1], [2], [1, 2], []]),
        names=st.sampled_from([["auc"], ["own"], ["auc", "own"]]),
        own=st.sampled_from([(0, 0), (1, 0), (0, 1)]),
        fails_on_control=st.booleans(),
        overwrite=st.sampled_from([False, False, False, True]),
        recompute=st.sampled_from([False, False, False, True]),
        kill=st.none() | st.integers(0, 40),
    )
    def run(
        self, env, label, revision, seeds, names, own, fails_on_control, overwrite, recompute, kill
    ):
        metrics = {name: own if name == "own" else () for name in names}
        of_control = {"auc": ()} if fails_on_control else metrics
        rows = [(label, revision, seeds, metrics), ("ones", CONTROL, [None], of_control)]

        # A run finds a change to some states when it checks its cached work, and then recomputes.
        earlier = self.model.rows.get((env, label), [revision])[0]
        recompute |= earlier[:3] == revision[:3] and earlier != revision
        self.has_recomputed |= recompute or revision[3]
        stored = EnvStore(self.results, env).rows().get(label)
        mark = stored.record.identity.explainer.recomputed if stored else ""
        mark = now() if recompute else mark

        def save():
            store = EnvStore(self.results, env, overwrite, named=[env])
            store.save(CONDITIONS, "{}", [row(env, *each, mark) for each in rows], {})

        before = self.expected()
        self.model.run(env, rows, overwrite, recompute and label)
        if kill is not None:
            try:
                with killed_at(kill):
                    save()
            except Killed:
                assert cells(shown(self.results)) in (before, self.expected())
        save()

        results = shown(self.results)
        assert cells(results) == self.expected()
        self.ever.update(cells(results).items())
        for name in ("auc", "own"):
            self.check_pooling(results, label, name)

    @rule(env=st.sampled_from(["a", "b"]), overwrite=st.booleans())
    def dry_run(self, env, overwrite):
        """This is all that a dry run asks of the store."""
        store = EnvStore(self.results, env, overwrite, named=[env])
        store.check(CONDITIONS)
        store.rows()
        assert cells(shown(self.results)) == self.expected()

    def expected(self):
        return {key: value for key, (value, _) in self.model.cells().items()}

    def check_pooling(self, results, label, name):
        """The envs that are pooled are those with the very score of the latest run."""
        latest = {}
        for (env, other, _, metric), (value, time) in self.model.cells().items():
            if (other, metric) == (label, name):
                latest[env] = max(latest.get(env, (-1, 0)), (time, value))
        expected = {env for env, (_, value) in latest.items() if value == max(latest.values())[1]}
        newest = {}
        for record in (r.record for r in results if r.record.explainer == label):
            measured = record.measurements.get(name)
            if measured and (
                record.env not in newest or measured.time > newest[record.env][1].time
            ):
                newest[record.env] = record, measured
        flags = can_be_pooled(list(newest.values()))
        pooled = {env for env, flag in zip(newest, flags, strict=True) if flag}
        if not self.has_recomputed:
            assert pooled == expected
        for env in pooled:  # Nothing is pooled from before its row was last recomputed.
            marks = [record.identity.explainer.recomputed for record, _ in newest.values()]
            assert newest[env][1].time >= max(marks)


def test_every_history_shows_the_newest_results_whole_and_loses_none():
    run_state_machine_as_test(
        History, settings=settings(max_examples=80, stateful_step_count=5, phases=[Phase.generate])
    )


def test_a_kill_at_every_write_leaves_the_old_row_or_the_new(tmp_path):
    def save(results, revision, seeds, metrics):
        EnvStore(results, "a").save(CONDITIONS, "{}", [row("a", "x", revision, seeds, metrics)], {})

    for new in [(CONTROL, [1, 2], {"own": (0, 0)}), ((1, 0, 0, 0), [2, 3], {"auc": ()})]:
        seen = []
        for step in count():
            results = Path(tempfile.mkdtemp(dir=tmp_path))
            save(results, CONTROL, [1, 2], {"auc": ()})
            old = cells(shown(results))
            try:
                with killed_at(step):
                    save(results, *new)
                break
            except Killed:
                seen.append(cells(shown(results)))
        whole = cells(shown(results))
        assert all(each in (old, whole) for each in seen)
        assert old in seen and whole in seen and old != whole


def test_scores_that_no_longer_repeat_replace_a_row_that_has_no_mark(tmp_path):
    """Another name, or a cleared cache, leaves a run nothing to check but the stored scores."""
    for revision, seeds in [(CONTROL, [1, 2]), ((0, 0, 0, 1), [1])]:
        EnvStore(tmp_path, "a").save(
            CONDITIONS, "{}", [row("a", "x", revision, seeds, {"auc": ()})], {}
        )
    assert cells(shown(tmp_path)) == {("a", "x", 1, "auc"): score((0, 0, 0, 1), ())}
