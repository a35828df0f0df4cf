import pytest

import explainers
from explainers import registry
from explainers.contract import Case, outcomes


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("name", [name for name, *_ in registry.BUILT_IN])
def test_every_built_in_keeps_the_contract(name, channels):
    results = dict(outcomes(registry.find(name).load(), Case.synthetic(channels), {}))
    assert len(results) >= 7
    assert not any(results.values()), results


@pytest.mark.parametrize(
    ("plugin", "check", "cure"),
    [
        ("Raises", "valid_map", "no such thing"),
        ("GivesNan", "valid_map", "NaN"),
        ("GivesNothing", "valid_map", "Return a tensor"),
        ("WrongShape", "valid_map", "Return (32, 40)"),
        ("NotAMask", "valid_map", "outputs_mask = False"),
        ("GreedyOnly", "every_action", "Accept every action"),
        ("SeededByInstance", "repeatable", "self.seed"),
        ("SecretlyStochastic", "repeatable", "stochastic = True"),
        ("Remembers", "order_independent", "Keep nothing"),
        ("ScalesBatch", "batch_agrees", "each state by itself"),
        ("WritesState", "state_untouched", "state.clone()"),
        ("WritesPolicy", "policy_untouched", "copy.deepcopy"),
        ("WorksUnfitted", "error_before_fit", "Raise an error"),
        ("Forgets", "round_trip", "state_dict"),
    ],
)
def test_each_check_catches_a_plugin_broken_in_just_that_way(plugins, plugin, check, cure):
    with pytest.raises(explainers.ContractError) as caught:
        explainers.check(registry.find(f"{plugins}/broken.py:{plugin}").load())
    failures = dict(line.split(": ", 1) for line in str(caught.value).splitlines())
    assert cure in failures[check]
    assert plugin == "SeededByInstance" or list(failures) == [check]


def test_the_check_command_names_each_check(cli, plugins):
    good, bad = (
        cli("check", f"{plugins}/simple.py:Average"),
        cli("check", f"{plugins}/broken.py:Forgets"),
    )
    assert (good.status, good.out.count("ok  ")) == (0, 9)
    assert (bad.status, bad.out.count("FAIL  round_trip")) == (1, 1)
