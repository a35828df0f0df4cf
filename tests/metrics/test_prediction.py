import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from torch import nn

import bench
import explainers
from bench.metrics.prediction import edits_of, scores
from explainers import edits
from explainers.contract import Case


def as_bytes(image):
    return (255 * image).round().byte().numpy()


def predicted(saliency, policy, state, reference, action=0, seed=0):
    drawn = edits_of(as_bytes(state), as_bytes(reference), seed)
    falls = edits.falls(drawn, policy, state, reference, action)
    return scores(np.asarray(saliency, float), drawn, falls)


def slowly(saliency, policy, state, reference, action):
    """Return each family's correlation, from one forward pass in float64 for each edit."""

    def log_odds(image):
        p = policy(image[None].double())[0].softmax(0)[action].item()
        return math.log(p / (1 - p))

    found = {}
    for family in edits_of(as_bytes(state), as_bytes(reference), 0):
        sums, falls = [], []
        for edit in family.hidden:
            hidden = np.isin(family.cells, np.flatnonzero(edit))
            sums.append(math.fsum(saliency[hidden]))
            edited = torch.where(torch.tensor(hidden), reference, state)
            falls.append(log_odds(state) - log_odds(edited))
        found[family.size, family.amount] = spearmanr(sums, np.round(falls, 9)).statistic
    return found


def linear_agent(height, width, seed=0):
    """Return an agent whose log-odds are linear, a state, its reference and the exact map."""
    torch.manual_seed(seed)
    policy = nn.Sequential(nn.Flatten(), nn.Linear(2 * height * width, 2)).requires_grad_(False)
    state = torch.randint(1, 256, (2, height, width)) / 255 * (torch.rand(height, width) < 0.7)
    slopes = (policy[1].weight[0] - policy[1].weight[1]).view_as(state)
    return policy, state, torch.zeros_like(state), (slopes * state).sum(0).double().numpy()


def test_a_run_gives_the_scores_of_a_slow_loop_with_scipy(shared_cache, tmp_path):
    keywords = {"preset": "smoke", "cache": shared_cache, "jobs": 1}
    few = bench.load_states("seaquest", **keywords)
    maps = np.random.RandomState(0).rand(12, 84, 84) * (few.states - few.references).sum(1).numpy()
    np.savez(tmp_path / "mine.npz", maps=maps, digest=few.digest)
    results = bench.evaluate("seaquest", tmp_path / "mine.npz", metrics="prediction", **keywords)
    fullest = np.count_nonzero(maps, axis=(1, 2)).argmax()
    found = results.per_state().set_index(["explainer", "state"]).loc["mine", fullest]

    state = few.states[fullest], few.references[fullest], int(few.actions[fullest])
    wanted = slowly(maps[fullest], few.policy(fullest).double(), *state)
    assert len(wanted) == 9
    assert found["prediction"] == pytest.approx(np.mean(list(wanted.values())), abs=1e-3)
    for part in ("small", "medium", "large", "one", "few", "half"):
        mean = np.mean([value for family, value in wanted.items() if part in family])
        assert found[f"prediction@{part}"] == pytest.approx(mean, abs=1e-3)


@pytest.mark.parametrize("frame", [(84, 84), (7, 7), (30, 50)])
def test_the_exact_map_of_a_linear_agent_gets_one_and_its_negation_minus_one(frame):
    *agent, exact = linear_agent(*frame)
    assert list(predicted(exact, *agent).values()) == pytest.approx([1] * 7, abs=1e-4)
    assert list(predicted(-exact, *agent).values()) == pytest.approx([-1] * 7, abs=1e-4)


@given(st.floats(-100, 100), st.floats(1e-3, 1e6), st.sampled_from([1, 2, 5, 10**6]))
def test_an_offset_or_a_positive_scale_changes_no_score(offset, scale, levels):
    *agent, _ = linear_agent(40, 40)
    saliency = np.random.RandomState(0).randint(levels, size=(40, 40)) / levels
    plain = predicted(saliency, *agent)
    assert predicted(scale * (saliency + offset), *agent) == pytest.approx(plain, abs=1e-9)
    assert (plain["prediction"] == 0) == (levels == 1)


def test_an_agent_that_ignores_the_state_or_has_no_choice_gives_zero():
    policy, *images, exact = linear_agent(40, 40)
    policy[1].bias[1] = -math.inf
    assert predicted(exact, policy, *images)["prediction"] == 0
    policy[1].bias[1] = 0
    policy[1].weight[1] = policy[1].weight[0]
    assert predicted(exact, policy, *images)["prediction"] == 0


def test_a_family_with_under_four_edits_is_left_out():
    policy, state, reference, exact = linear_agent(84, 84)
    assert math.isnan(predicted(exact, policy, reference, reference)["prediction"])
    reference = state.clone()
    reference[:, 40:42, 30:50] += 1 / 255  # At most three large cells fit in a row of this.
    drawn = edits_of(as_bytes(state), as_bytes(reference), 0)
    assert {family.size for family in drawn} == {"small", "medium"}


@given(st.integers(5, 130), st.integers(5, 130), st.floats(0.01, 1), st.integers(0, 99))
def test_edits_hide_equal_numbers_of_whole_live_cells(height, width, share, seed):
    live = np.random.RandomState(seed).rand(height, width) < share
    for family in edits.families(live, [seed]):
        edit_count, count = family.hidden.shape
        for cell in (0, count - 1):
            rows, columns = np.nonzero(family.cells == cell)
            assert len(rows) == (np.ptp(rows) + 1) ** 2 == (np.ptp(columns) + 1) ** 2
            assert live[rows, columns].any()
        hidden_each = {"one": 1, "few": max(1, round(0.15 * count)), "half": round(count / 2)}
        assert set(family.hidden.sum(1)) == {hidden_each[family.amount]}
        if family.amount == "one":
            assert len(np.unique(family.hidden, axis=0)) == edit_count == min(64, count)
        else:
            assert edit_count == 64


def test_cells_are_three_six_and_twelve_pixels_wide_and_scale_with_the_frame():
    for side, widths in [(84, [3, 6, 12]), (168, [6, 12, 24]), (14, [1, 1, 2])]:
        drawn = edits.families(np.ones((side, side), bool), [0])
        assert [math.isqrt((family.cells == 0).sum()) for family in drawn[::3]] == widths


def test_the_seed_and_the_state_decide_the_edits():
    _, state, reference, _ = linear_agent(40, 40)
    pixels, hidden = as_bytes(state), as_bytes(reference)

    def drawn(image, seed):
        return [family.hidden.tobytes() for family in edits_of(image, hidden, seed)]

    assert drawn(pixels, 0) == drawn(pixels.copy(), 0) != drawn(pixels, 1)
    assert drawn(pixels, 0) != drawn(np.where(pixels, 7, pixels), 0)


def test_fitted_is_scikit_learns_ridge_regression():
    policy, state, reference, _ = linear_agent(10, 10)
    live = (state != reference).any(0).numpy()
    drawn = edits.families(live, [5, 0, 1])
    rows, targets = [], []
    for family, falls in zip(drawn, edits.falls(drawn, policy, state, reference, 0), strict=True):
        hidden = np.array([np.isin(family.cells[live], np.flatnonzero(e)) for e in family.hidden])
        rows.append((hidden - hidden.mean(0)) / np.linalg.norm(falls - falls.mean()))
        targets.append(edits.standard_ranks(falls))
    rows = np.concatenate(rows)
    ridge = Ridge(0.3 * np.square(rows).sum(0).mean(), fit_intercept=False)
    wanted = ridge.fit(rows, np.concatenate(targets)).coef_

    found = explainers.create("fitted", policy, reference, seed=5, draws=1).explain(state, 0)

    np.testing.assert_allclose(found[live], wanted, atol=2e-3 * np.abs(wanted).max())
    assert not found[~live].any()


@pytest.mark.parametrize("name", ["masked-gradients", "input-x-gradient"])
def test_the_gradient_rows_give_a_linear_agents_exact_map(name):
    policy, state, reference, exact = linear_agent(30, 50)
    found = explainers.create(name, policy, reference).explain(state, 0)
    np.testing.assert_allclose(2 * found, exact, atol=1e-7)  # A map is a mean over the channels.


def test_masked_gradients_averages_over_cells_that_are_dimmed_ever_more_often():
    case = Case.synthetic()
    seen = []
    case.policy.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0].detach()))
    state = torch.ones_like(case.states[0])
    method = explainers.create("masked-gradients", case.policy, case.reference, samples=70, power=2)
    found = method.explain(state, 1)

    copies = torch.stack(seen).requires_grad_()
    dimmed = (copies < 1).float().mean((1, 2, 3))
    np.testing.assert_allclose(
        dimmed.view(7, 10).mean(1), ((np.arange(7) + 0.5) / 7) ** 2, atol=0.1
    )
    assert copies[copies < 1].mean().item() == pytest.approx(0.5, abs=0.03)
    odds = case.policy(copies).softmax(1)[:, 1].logit()
    (slopes,) = torch.autograd.grad(odds.sum(), copies)
    torch.testing.assert_close(found.float(), slopes.mean((0, 1)))


@pytest.mark.parametrize(
    ("target", "value"),
    [
        ("log_probability", lambda logits: logits.log_softmax(0)[1]),
        ("log_odds", lambda logits: logits.softmax(0)[1].logit()),
        ("logit", lambda logits: logits[1] - logits.mean()),
    ],
)
def test_integrated_gradients_sums_to_the_change_in_its_target(target, value):
    case = Case.synthetic()
    case.policy[-1].weight *= 30
    state = case.states[0]
    options = {"target": target, "steps": 400, "frames": True}
    method = explainers.create("integrated-gradients", case.policy, case.reference, **options)
    on, off = case.policy(torch.stack([state, 0 * state]))
    change = (value(on) - value(off)).item()
    assert method.explain(state, 1).sum().item() == pytest.approx(change, rel=0.01)
