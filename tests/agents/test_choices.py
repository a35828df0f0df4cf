"""Compound actions, continuous ones and Q-values all become a choice among a few actions."""

import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import explainers
from agents import AgentError
from agents.choices import Choice, fitted_temperature
from agents.compound import Combinations, Parts
from agents.continuous import TypicalActions
from explainers.contract import Case
from explainers.targets import is_masked


def test_the_temperature_of_one_gap_is_the_gap_over_ln_3():
    # The last two states have no choice: the best actions tie, or only one is legal.
    values = torch.tensor([[5, 3, -1e8], [1, 3, -1e4], [2, 2, 0], [-1e8, 4, -1e8]])
    assert fitted_temperature(values) == pytest.approx(2 / math.log(3))


@given(st.floats(-4, 3), st.floats(-100, 100), st.integers(2, 64))
def test_the_temperature_follows_the_scale_and_ignores_the_offset(power, offset, actions):
    values = torch.tensor(np.random.RandomState(0).randn(20, actions))
    changed = values * 10**power / 2 + offset
    found = (changed / fitted_temperature(changed)).softmax(1)
    torch.testing.assert_close(found, (values / fitted_temperature(values)).softmax(1))
    assert found.amax(1).mean() == pytest.approx(0.75)


def test_q_values_that_always_tie_are_refused():
    with pytest.raises(AgentError, match="tie in every state"):
        fitted_temperature(torch.ones(3, 4))


@pytest.mark.parametrize("clumps", [2, 3, 5])
def test_there_is_one_typical_action_for_each_clump(clumps):
    centres = np.linspace(-0.6, 0.6, clumps)
    actions = np.random.RandomState(0).normal(np.tile(centres, 40), 0.01)[:, None]
    typical = TypicalActions.of(actions, Box(-1, 1, (1,)))
    np.testing.assert_allclose(np.ravel(typical.centres), centres, atol=0.01)


def test_of_many_combinations_the_greedy_and_then_the_commonest_are_kept():
    every = np.array(list(np.ndindex(10, 10)))
    played = np.repeat(every, np.arange(100), axis=0)
    found = Combinations.of(Parts((10, 10)), every[:2], played, held_out=every[:4])
    assert found.actions == every[[0, 1, *range(38, 100)]].tolist()
    assert (found.greedy_share, found.names[1]) == (0.5, "(0, 1)")
    with pytest.raises(AgentError, match="no choice"):
        Combinations.of(Parts((10, 10)), every[:1], every[:1], every)


def test_a_combination_with_a_masked_part_is_masked():
    outputs = np.float32([[0, -1e8, 1, -1e8, 3]])
    choice = Choice.of(Parts((2, 3)), outputs, np.zeros((1, 2)), outputs)
    logits = choice.head(nn.Identity())(torch.tensor(outputs))
    assert is_masked(logits).tolist() == [[False, True, False, True, True, True]]
    assert logits.min() == -1e8 and choice.labels(outputs) == [2]


@pytest.mark.parametrize("parts", [Parts((2, 3)), Parts((2,) * 5, one_logit=True)])
def test_deeplift_shares_out_a_combinations_change(parts):
    case = Case.synthetic()
    case.policy.append(nn.Linear(3, 5).requires_grad_(False))
    state = case.states[0]
    outputs = case.policy(case.states).numpy()
    policy = Choice.of(parts, outputs, outputs, outputs).head(case.policy)
    found = explainers.create("deeplift", policy, case.reference, frames=True).explain(state, 4)
    logits = policy(torch.stack([state, case.reference(state)]))
    before, after = logits[:, 4] - logits.mean(1)
    assert found.sum().item() == pytest.approx((before - after).item(), abs=1e-4)
