"""Any sequence of runs, edits, failures and overwrites on the toy game."""

import tempfile
from functools import cache
from pathlib import Path

import pandas as pd
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)

import bench
from bench.store.folders import GameFolder

SOURCE = """from dataclasses import dataclass
import torch
from explainers import Explainer
from helper import SIGN
class Mine(Explainer):
    @dataclass(frozen=True)
    class Options:
        power: int = 1
    def explain(self, state, action):
        assert self.seed != 13
        return SIGN * state**self.options.power + 0.3 * torch.rand(state.shape)
"""


def evaluate(folder, sign, label, power, **more):
    (folder / "mine.py").write_text(SOURCE)
    (folder / "helper.py").write_text(f"SIGN = {sign}")
    usual = {"preset": "smoke", "states": 3, "jobs": 1, "cache": folder / "cache"}
    row = {label: f"{folder}/mine.py:Mine"}
    return bench.evaluate("toy", row, options={f"{label}.power": power}, **usual, **more)


def scores(folder):
    """Each finished result's columns, by label and seed."""
    return {
        (label, result.record.seed): result.table
        for label, results in GameFolder(folder / "toy").results().items()
        for result in results
        if result.table is not None
    }


def holds(table, part):
    return table is not None and set(part) <= set(table) and table[list(part)].equals(part)


def test_every_stored_row_is_fresh_and_no_finished_result_vanishes(cli, tmp_path):
    @cache
    def from_an_empty_cache(sign, power):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        found = evaluate(folder, sign, "a", power, seeds=[1, 2], metrics="auc,fidelity,budgets")
        return scores(found.folder)

    class History(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder = Path(tempfile.mkdtemp(dir=tmp_path))
            self.results = self.folder / "results/history"
            self.sign, self.made_with, self.ever = 1, {}, []

        @rule()
        def edit(self):
            self.sign = -self.sign

        @rule(
            label=st.sampled_from("ab"),
            power=st.sampled_from([1, 3]),
            seeds=st.sampled_from([[1], [2], [1, 2], [1, 13]]),
            metrics=st.sampled_from(["auc", "fidelity", "auc,budgets"]),
            overwrite=st.sampled_from([False, False, True]),
        )
        def run(self, label, power, seeds, **flags):
            flags |= {"seeds": seeds, "name": "history", "out": self.folder}
            before = scores(self.results)
            found = evaluate(self.folder, self.sign, label, power, **flags)
            now = scores(self.results)
            assert bool(found.problems) == (13 in seeds)
            if not found.problems:
                self.made_with[label] = self.sign, power
                assert all((label, seed) in now for seed in seeds)
            for (row, seed), table in before.items():
                may_change = not found.problems if row == label else flags["overwrite"]
                assert may_change or holds(now.get((row, seed)), table)
            self.ever += now.items()

        @invariant()
        def rows_equal_a_run_from_an_empty_cache(self):
            for (label, seed), table in scores(self.results).items():
                if label in self.made_with:
                    expected = from_an_empty_cache(*self.made_with[label])["a", seed]
                    pd.testing.assert_frame_equal(table, expected[list(table)])

        @invariant()
        def every_result_is_stored_or_replaced(self):
            places = [scores(path) for path in (self.results, *self.results.glob(".replaced/*/"))]
            for key, table in self.ever:
                assert any(holds(place.get(key), table) for place in places), key

    run_state_machine_as_test(History, settings=settings(max_examples=4, stateful_step_count=10))
