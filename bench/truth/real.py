"""Real causes: which of two parts of a real state matters more to the real agent.

The question is asked only where the usual ways of sharing credit among those parts agree.
docs/truth.md explains the windows, the certificate and the two questions.
"""

import zlib
from itertools import permutations
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn

from agents.references import to_float
from bench.truth.marks import Place, scale_of
from explainers import Overlays
from explainers.fast.chains import plain_chain
from explainers.maps import FRAME
from explainers.wrappers import sharing_weights

SIDES = {"object": 12, "fine": 5}
"""The side of each rule's windows, in a FRAME×FRAME state."""
REAL_RULES = tuple(SIDES)
MAX_WINDOWS = 8
LEAST_LIVE = 3
"""A neighbouring window of the rule `fine` needs this many live pixels."""
MARGIN = 0.02
"""The probability that removing a cause must cost, both in all and beyond removing its decoy."""


class Certificate(NamedTuple):
    """Window `x` outweighs `y` for the greedy action `a`, and `y` outweighs `x` for `b`."""

    a: int
    b: int
    x: Place
    y: Place


def window_side(rule: str, shape: tuple[int, ...]) -> int:
    """Return a window's side. It grows as marks do, and shrinks in frames too small to hold it."""
    shortest = min(shape[-2:])
    if shortest < FRAME / 2:
        return max(1, round(SIDES[rule] * shortest / (FRAME / 2)))
    return SIDES[rule] * scale_of(shape)


def certify(
    policy: nn.Module, state: np.ndarray, reference: np.ndarray, rule: str
) -> Certificate | None:
    """Return a uint8 state's certificate under a rule, or None if it has no real cause."""
    overlays = Overlays(policy, to_float(state), to_float(reference))
    live = (state != reference).any(0)
    side = window_side(rule, state.shape)
    if rule == "object":
        windows = object_windows(live, side)
    else:
        windows = fine_windows(overlays, live, side, _random(state, 4))
    if len(windows) < 2:
        return None
    subsets = (np.arange(2 ** len(windows))[:, None] >> np.arange(len(windows))) & 1 == 1
    found = best_pair(_probabilities(overlays, live.shape, windows, side, subsets))
    if found is None:
        return None
    a, b, x, y = found
    return Certificate(a, b, windows[x], windows[y])


def object_windows(live: np.ndarray, side: int) -> list[Place]:
    """Place windows one after another where they cover the most live pixels, centred on those."""
    ones = np.ones(side, int)
    offsets = 2 * np.arange(side) - (side - 1)
    covered = _window_sums(live, ones, ones)
    off_centre = _window_sums(live, offsets, ones) ** 2 + _window_sums(live, ones, offsets) ** 2
    windows: list[Place] = []
    while len(windows) < MAX_WINDOWS and covered.max() > 0:
        best = np.argwhere(covered == covered.max())
        row, column = best[off_centre[best[:, 0], best[:, 1]].argmin()].tolist()
        windows.append((row, column))
        covered[max(0, row - side + 1) : row + side, max(0, column - side + 1) : column + side] = 0
    return windows


def _window_sums(live: np.ndarray, down: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Return the sum in each place of a window, whose rows and columns have these weights."""
    by_row = sliding_window_view(live.astype(int), len(across), axis=1) @ across
    return sliding_window_view(by_row, len(down), axis=0) @ down


def fine_windows(
    overlays: Overlays, live: np.ndarray, side: int, random: np.random.RandomState
) -> list[Place]:
    """Return the cell of a grid whose removal moves the policy most, and its live neighbours."""
    height, width = live.shape
    top, left = random.randint(side, size=2).tolist()
    live_pixels = {}
    for row in range(top, height - side + 1, side):
        for column in range(left, width - side + 1, side):
            if count := int(live[row : row + side, column : column + side].sum()):
                live_pixels[row, column] = count
    cells = list(live_pixels)
    if not cells:
        return []

    whole_then_each_removed = np.vstack(
        [np.ones(len(cells), bool), ~np.eye(len(cells), dtype=bool)]
    )
    whole, *removed = _probabilities(overlays, live.shape, cells, side, whole_then_each_removed)
    centre = cells[np.abs(np.array(removed) - whole).sum(1).argmax()]

    neighbours = []
    for cell in cells:
        distance = max(abs(cell[0] - centre[0]), abs(cell[1] - centre[1]))
        if distance == side and live_pixels[cell] >= min(LEAST_LIVE, side**2):
            neighbours.append(cell)
    neighbours.sort(key=lambda cell: -live_pixels[cell])
    return [centre, *neighbours][:MAX_WINDOWS]


def best_pair(probabilities: np.ndarray) -> tuple[int, int, int, int] | None:
    """Return the (a, b, x, y) whose smaller margin is the largest, or None if there is none.

    `probabilities` is (2ⁿ,K). Bit i of a row's number says whether window i is kept.
    """
    count = len(probabilities).bit_length() - 1
    a = int(probabilities[-1].argmax())
    margins = {pair: _margins(probabilities, *pair) for pair in permutations(range(count), 2)}
    best, best_margin = None, 0.0
    for (x, y), for_x in margins.items():
        smaller = np.minimum(for_x[a], margins[y, x])
        if smaller.max() >= MARGIN and smaller.max() > best_margin:
            best, best_margin = (a, int(smaller.argmax()), x, y), smaller.max()
    return best


def _margins(probabilities: np.ndarray, x: int, y: int) -> np.ndarray:
    """Return for each action by how much window x outweighs y, or 0 if not on every subset."""
    with_x, with_y = 1 << x, 1 << y
    subsets = np.arange(len(probabilities))
    others = subsets[subsets & (with_x | with_y) == 0]
    always_more = (probabilities[others | with_x] > probabilities[others | with_y]).all(0)
    whole = len(probabilities) - 1
    cost_of_x = probabilities[whole] - probabilities[whole ^ with_x]
    cost_of_y = probabilities[whole] - probabilities[whole ^ with_y]
    return np.where(always_more, np.minimum(cost_of_x, cost_of_x - cost_of_y), 0)


def _probabilities(
    overlays: Overlays, shape: tuple[int, ...], windows: list[Place], side: int, kept: np.ndarray
) -> np.ndarray:
    """Return (B,K) probabilities for (B,n) subsets of the windows. The rest is always kept."""
    groups = np.full(shape, len(windows))
    for number, (row, column) in enumerate(windows):
        groups[row : row + side, column : column + side] = number
    shown = np.hstack([kept, np.ones((len(kept), 1), bool)])
    logits = overlays.group_logits(torch.tensor(groups), torch.tensor(shown))
    return logits.double().softmax(1).cpu().numpy()


def output_orders(state: np.ndarray, actions: int, a: int, b: int) -> tuple[int, list[list[int]]]:
    """Return the place that both questions ask about, and each one's order of the outputs.

    The order is seeded by the state. The first has `a` in that place, and the second `b`.
    """
    order = _random(state, 5).permutation(actions).tolist()
    swapped = [{a: b, b: a}.get(action, action) for action in order]
    return order.index(a), [order, swapped]


@torch.no_grad()
def reordered(policy: nn.Module, order: list[int], states: Tensor) -> nn.Module:
    """Return a copy of a policy whose output i is the policy's output `order[i]`.

    Where the rows of one linear layer decide the order, as tried on `states`, they are moved. The
    copy then has the agent's own architecture, and nothing in it shows the order. It shares all the
    other weights with the policy.
    """
    layers = [each for each in policy.modules() if isinstance(each, nn.Linear)]
    own = sharing_weights(policy, but=[each for each in layers if each.out_features == len(order)])
    if last := _last_layer_of_chain(own):  # No trial is needed, and one takes longer than the copy.
        _move_rows(last, order)
        return own
    wanted = own(states)[:, order]
    undo = np.argsort(order).tolist()
    for layer in reversed(list(own.modules())):
        if isinstance(layer, nn.Linear) and layer.out_features == len(order):
            _move_rows(layer, order)
            if torch.allclose(own(states), wanted, rtol=1e-5, atol=1e-5):
                return own
            _move_rows(layer, undo)
    return Reordered(own, order).eval()


class Reordered(nn.Module):
    """This wrapper gives a policy's outputs in another order.

    An explainer that calls the network inside it gets the agent's own order, which `watch` notes.
    """

    wraps = "policy"

    def __init__(self, policy: nn.Module, order: list[int]) -> None:
        super().__init__()
        self.policy = policy
        self.order = order
        self.has_gradients = getattr(policy, "has_gradients", True)
        self.watch = Watch()
        for layer in policy.modules():
            if not isinstance(layer, torch.jit.ScriptModule):  # That takes no hooks.
                layer.register_forward_pre_hook(self.watch)

    def forward(self, states: Tensor) -> Tensor:
        self.watch.is_inside = True
        try:
            return self.policy(states)[:, self.order]
        finally:
            self.watch.is_inside = False


class Watch:
    """This hook notes a call that goes around a `Reordered`. Copies of the policy share it."""

    def __init__(self) -> None:
        self.is_inside = False
        self.was_bypassed = False

    def __call__(self, module: nn.Module, inputs: object) -> None:
        self.was_bypassed |= not self.is_inside

    def __deepcopy__(self, memo: object) -> Self:
        return self


def was_bypassed(policy: nn.Module) -> bool:
    """Tell whether a `reordered` policy's layers were run in a way that misses its order."""
    return isinstance(policy, Reordered) and policy.watch.was_bypassed


def _last_layer_of_chain(policy: nn.Module) -> nn.Linear | None:
    """Return the linear layer that ends a plain chain, if no other layer shares its weights."""
    chain = plain_chain(policy)
    if chain is None:
        return None
    *earlier, last = (stage.layer for stage in chain.stages)
    is_shared = any(layer.weight is last.weight for layer in earlier)
    return last if isinstance(last, nn.Linear) and not is_shared else None


def _move_rows(layer: nn.Linear, order: list[int]) -> None:
    for weights in (layer.weight, layer.bias):
        if weights is not None:
            weights.copy_(weights[order])


def _random(state: np.ndarray, purpose: int) -> np.random.RandomState:
    return np.random.RandomState([zlib.crc32(state.tobytes()), purpose])
