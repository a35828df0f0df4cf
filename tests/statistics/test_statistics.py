import numpy as np
import pytest
from scipy.stats import ttest_1samp

from bench.statistics.estimates import average_of_independent, estimate_mean, holm


@pytest.mark.parametrize("episodes", [5, 20])
def test_intervals_cover_95_percent_when_states_are_correlated_within_episodes(episodes):
    random, covered, naive = np.random.RandomState(0), [], []
    for _ in range(1500):
        groups = np.repeat(np.arange(episodes), random.randint(8, 13, episodes))
        values = random.randn(episodes)[groups] + random.randn(len(groups))
        low, high = estimate_mean(values, groups).interval()
        covered.append(low < 0 < high)
        naive.append(abs(values.mean()) < 1.96 * values.std() / np.sqrt(len(values)))
    assert 0.93 < np.mean(covered) < 0.97
    assert np.mean(naive) < 0.7


def test_with_equal_episodes_it_is_a_t_test_on_their_means():
    values = np.random.RandomState(1).randn(12, 7) + 0.2
    expected = ttest_1samp(values.mean(1), 0)
    found = estimate_mean(values.ravel(), np.repeat(np.arange(12), 7))
    assert found.interval() == pytest.approx(tuple(expected.confidence_interval()), abs=0.02)
    assert found.p_value() == pytest.approx(expected.pvalue, rel=0.3)


def test_pairing_finds_a_small_gap_between_noisy_scores():
    random, groups = np.random.RandomState(0), np.arange(100) // 10
    scores = random.randn(100)
    gap = estimate_mean(scores + 0.01 + 0.001 * random.randn(100), groups)
    assert (gap - estimate_mean(scores, groups)).p_value() < 1e-6
    assert (gap - gap).p_value() == 1


def test_four_games_that_vary_alike_halve_the_interval():
    one = estimate_mean(np.random.RandomState(0).randn(100), np.arange(100) // 5)
    four = average_of_independent([one] * 4)
    assert four.mean == pytest.approx(one.mean)
    assert np.ptp(four.interval()) == pytest.approx(np.ptp(one.interval()) / 2, rel=0.1)


def test_four_episodes_give_no_interval():
    found = estimate_mean(np.arange(8.0), np.arange(8) // 2)
    assert found.mean == 3.5
    assert np.isnan([*found.interval(), found.p_value()]).all()


def test_holm_by_hand():
    found = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.6]))
    np.testing.assert_allclose(found, [0.09, np.nan, 0.04, 0.09, 0.6])
