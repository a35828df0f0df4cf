import copy

import pytest
import torch
from torch import nn

from bench.jobs.cache import Cache
from bench.maps.answers import CachedAnswers
from explainers import Overlays
from explainers.fast.patterns import PatternChain
from explainers.fast.sharing import sharing_answers
from explainers.fast.sparse import SparseChain

GROUPS = torch.arange(64).view(8, 8) % 5


class Query:
    """A small chain, a state, and 40 masks of five groups of pixels."""

    def __init__(self):
        torch.manual_seed(0)
        hidden = nn.Conv2d(2, 3, 3, padding=1), nn.ReLU(), nn.Flatten(), nn.Linear(192, 6)
        self.policy = nn.Sequential(*hidden, nn.ReLU(), nn.Linear(6, 4)).requires_grad_(False)
        self.state, self.reference = torch.rand(2, 2, 8, 8)
        self.groups = GROUPS.clone()
        self.shown = torch.rand(40, 5) < 0.5

    def by_the_formula(self):
        masks = self.shown[:, None, self.groups]
        return self.policy(torch.where(masks, self.state, self.reference))

    def as_masks(self):
        return Overlays(self.policy, self.state, self.reference).logits(self.shown[:, self.groups])

    def as_groups(self):
        overlays = Overlays(self.policy, self.state, self.reference)
        return overlays.group_logits(self.groups, self.shown)


both_paths = pytest.mark.parametrize("ask", [Query.as_masks, Query.as_groups])


@pytest.fixture
def passes(monkeypatch):
    """A list that grows whenever either path sends a batch through the network."""
    calls = []

    def counted(method):
        def call(*arguments):
            calls.append(method)
            return method(*arguments)

        return call

    monkeypatch.setattr(SparseChain, "_sparse_pass", counted(SparseChain._sparse_pass))
    monkeypatch.setattr(PatternChain, "_run", counted(PatternChain._run))
    return calls


@both_paths
def test_a_chain_with_reordered_outputs_gets_its_own_answers_from_one_pass(ask, passes):
    first = Query()
    second = copy.deepcopy(first)
    for weights in second.policy[-1].parameters():
        weights.copy_(weights[[2, 0, 3, 1]])
    with sharing_answers({}):
        for query in (first, second, first):
            outputs = ask(query)
            torch.testing.assert_close(outputs, query.by_the_formula())
            outputs.zero_()  # What a caller does with its outputs must reach no other.
    assert len(passes) == 1


CHANGES = {
    "a first weight": lambda query: query.policy[0].weight[0, 0, 0].add_(1),
    "a hidden bias": lambda query: query.policy[3].bias.add_(1),
    "a last weight": lambda query: query.policy[5].weight[1].add_(1),
    "the order of the biases alone": lambda query: query.policy[5].bias.copy_(
        query.policy[5].bias.flip(0)
    ),
    "a ReLU": lambda query: query.policy.pop(1),
    "the geometry": lambda query: vars(query.policy[0]).update(dilation=(2, 2), padding=(2, 2)),
    "the state": lambda query: query.state[0].mul_(0.5),
    "the reference": lambda query: query.reference[0].mul_(0.5),
    "the groups": lambda query: query.groups[0].zero_(),
    "a mask": lambda query: query.shown[-1].logical_not_(),
}


@both_paths
@pytest.mark.parametrize("change", CHANGES)
def test_any_other_change_is_computed_afresh(ask, change):
    query = Query()
    with sharing_answers({}):
        before = ask(query)
        CHANGES[change](query)
        after = ask(query)
    torch.testing.assert_close(after, query.by_the_formula())
    assert not torch.allclose(before, after)


@both_paths
def test_nothing_is_kept_after_the_block_so_timing_is_unaffected(ask, passes):
    query = Query()
    with sharing_answers({}):
        ask(query)
    ask(query)
    ask(query)
    assert len(passes) == 3


def test_a_job_keeps_only_a_few_batches_and_a_plugin_shares_none_with_others(passes, tmp_path):
    first, second = Query(), Query()
    second.shown.logical_not_()
    for users_code, computed in [("", 2), ("", 1), ("mine", 2), ("", 0)]:
        passes.clear()
        with sharing_answers(CachedAnswers(Cache(tmp_path), users_code, room=1)):
            for query in (first, second, first):
                torch.testing.assert_close(query.as_masks(), query.by_the_formula())
        assert len(passes) == computed


@both_paths
def test_the_order_of_the_outputs_changes_no_digit_so_sharing_changes_none(ask):
    first, order = Query(), [2, 0, 3, 1]
    second = copy.deepcopy(first)
    for weights in second.policy[-1].parameters():
        weights.copy_(weights[order])
    assert torch.equal(ask(second), ask(first)[:, order])


@both_paths
def test_a_state_without_a_live_pixel_is_answered(ask):
    query = Query()
    query.reference = query.state
    with sharing_answers({}):
        torch.testing.assert_close(ask(query), query.by_the_formula())
