import math
from itertools import combinations

import pytest
import torch
from torch import nn

import explainers
from explainers.contract import Case
from explainers.methods.fastshap import FastShap

PLAYERS = [(1, 1), (1, 6), (6, 1), (6, 6), (3, 4)]
"""These are the lit pixels of the hand-made game's 8×8 state."""
QUICK = {"min_cell": 1, "max_cell": 1, "stride": 1, "width": 8, "batch": 32, "masks": 2}


class Game(nn.Module):
    """Action 0 gains 0.8 if the first three players are all lit, and loses 0.1 by the fourth.

    The fifth is a decoy. The agent looks only at the last frame, and has no gradients.
    """

    def forward(self, states):
        lit = [(states[:, -1, row, column] > 0.5).float() for row, column in PLAYERS]
        first = 0.15 + 0.8 * lit[0] * lit[1] * lit[2] - 0.1 * lit[3]
        return torch.stack([first, 1 - first], dim=1).log()


def state_of(players, frames=1):
    state = torch.zeros(frames, 8, 8)
    for row, column in players:
        state[:, row, column] = 1
    return state


def exact_map(values):
    """Return action 0's values, from each player's gain on every subset of the others."""

    def worth(players):
        return Game()(state_of(players)[None]).softmax(1)[0, 0].item()

    count = len(PLAYERS)
    exact = torch.zeros(8, 8, dtype=torch.float64)
    for player in PLAYERS:
        others = [other for other in PLAYERS if other != player]
        for size in range(count):
            if values == "shapley":
                weight = 1 / (count * math.comb(count - 1, size))
            else:
                weight = 1 / 2 ** (count - 1)
            for subset in combinations(others, size):
                exact[player] += weight * (worth([*subset, player]) - worth(subset))
    return exact


def fitted(state, **options):
    options = QUICK | {"steps": 120, "learning_rate": 0.1} | options
    explainer = FastShap(Game(), torch.zeros_like, options=options)
    explainer.fit([(state, 0)] * 4000, [(state, 0)] * 4)
    return explainer


@pytest.mark.parametrize(("values", "share"), [("banzhaf", 0.8 / 4), ("shapley", 0.8 / 3)])
def test_the_maps_of_a_small_game_are_its_exact_values(values, share):
    exact = exact_map(values)
    by_player = [exact[player].item() for player in PLAYERS]
    assert by_player == pytest.approx([share, share, share, -0.1, 0], abs=1e-6)

    state = state_of(PLAYERS)
    explainer = fitted(state, values=values)
    torch.testing.assert_close(explainer.explain(state, 0), exact, rtol=0, atol=0.02)
    torch.testing.assert_close(explainer.explain(state, 1), -exact, rtol=0, atol=0.02)
    assert not explainer.explain(state, 0)[state[0] == 0].any()


def test_the_number_of_cells_kept_has_shapleys_weights():
    options = QUICK | {"values": "shapley", "masks": 256}
    explainer = FastShap(Game(), torch.zeros_like, options=options)
    live = state_of(PLAYERS).bool().expand(8, 1, 8, 8)
    torch.manual_seed(0)
    sizes = explainer._draw_masks(live).sum((2, 3, 4)).flatten().long()
    shares = sizes.bincount(minlength=6) / len(sizes)
    assert shares.tolist() == pytest.approx([0, 0.3, 0.2, 0.2, 0.3, 0], abs=0.025)


def test_with_frames_only_the_frame_that_the_agent_heeds_gets_the_values():
    state = state_of(PLAYERS, frames=2)
    found = fitted(state, values="banzhaf", frames=True).explain(state, 0)
    exact = torch.stack([torch.zeros(8, 8), exact_map("banzhaf")])
    torch.testing.assert_close(found, exact, rtol=0, atol=0.02)


def test_a_colour_state_is_one_frame_whose_channels_share_its_values():
    state = state_of(PLAYERS, frames=3)
    whole = fitted(state, steps=3).explain(state, 0)
    by_channel = fitted(state, steps=3, frames=True).explain(state, 0)
    assert whole.any()
    assert torch.equal(by_channel, whole.expand(3, 8, 8) / 3)


@pytest.mark.parametrize("values", ["banzhaf", "shapley"])
def test_a_state_that_equals_its_reference_has_a_map_of_zeros(values):
    state = state_of([])
    assert not fitted(state, steps=2, values=values).explain(state, 0).any()


@pytest.mark.parametrize("values", ["banzhaf", "shapley"])
@pytest.mark.parametrize(("frames", "channels"), [(False, 4), (True, 4), (True, 3)])
def test_the_contract_holds_with_and_without_frames(frames, channels, values):
    options = {"frames": frames, "values": values, "width": 8}
    explainers.check(FastShap, Case.synthetic(channels), **options)


def test_every_epoch_is_validated_on_the_same_masks():
    state = state_of(PLAYERS)
    explainer = fitted(state, steps=2)
    valid = explainer.prepare([(state, 0)] * 4)
    assert explainer.validation_loss(valid) == explainer.validation_loss(valid)


def test_the_narrowest_cell_may_not_exceed_the_widest():
    with pytest.raises(explainers.ExplainerError, match="min_cell must not exceed max_cell"):
        FastShap(Game(), torch.zeros_like, options={"min_cell": 9, "max_cell": 8})
