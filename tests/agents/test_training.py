import json

import pytest
import torch
from safetensors.torch import load_file

from agents import find_game, load_agent, training
from agents.policies.networks import from_state_dict
from agents.policies.sources import BUNDLED


def test_shipped_weights_act_on_plain_frames_as_the_trained_policy_does(seaquest):
    states, model = seaquest[1].states, training._build(training.Recipe("seaquest", 1), seed=0)
    weights = training._weights(model)
    weights["actor.weight"].mul_(100)
    expected = model.policy.get_distribution(255 * states).distribution.logits
    found = from_state_dict(training.fold(weights), "test")(states).log_softmax(1)
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=0)
    torch.testing.assert_close(training.unfold(training.fold(weights)), weights)


def test_bfloat16_changes_the_features_by_rounding_alone(seaquest):
    full, reduced = (
        training._build(training.Recipe("seaquest", 1, bfloat16=flag), seed=0)
        .policy.features_extractor(255 * seaquest[1].states[:2])
        .detach()
        for flag in (False, True)
    )
    assert 0 < (reduced - full).abs().max() < 0.02 * full.max()


def test_a_new_enduro_agent_favours_the_actions_that_accelerate(tmp_path):
    game = find_game("enduro")
    bias = training.train(training.Recipe(game.rom, steps=0), tmp_path / "unused")["actor.bias"]
    with game.make() as env:
        assert (bias > 0).tolist() == ["FIRE" in name for name in game.action_names(env)]


def test_training_continues_from_weights_and_resumes_after_an_interruption(
    cli, tmp_path, monkeypatch
):
    for name, value in (("ENVS", 2), ("STEPS_PER_CHECKPOINT", 128)):
        monkeypatch.setattr(training, name, value)
    start, to = BUNDLED / "seaquest.safetensors", tmp_path / "more.safetensors"
    command = "train-agent", "--steps", 384, "--from", start, "--to", to, "--games", 1
    save = training._save

    def interrupted(model, path):
        save(model, path)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "_save", interrupted)
        assert cli(*command).status == 130
    resumed = cli(*command)

    assert (resumed.status, "128 steps" in resumed.out, "384 steps" in resumed.out) == (
        0,
        False,
        True,
    )
    change = (load_file(to)["actor.weight"] - load_file(start)["actor.weight"]).abs().max()
    assert 0 < change < 0.01
    card, earlier = (json.loads(path.with_suffix(".json").read_text()) for path in (to, start))
    assert card["steps"] == earlier["steps"] + 384
    assert card["commands"][:-1] == earlier["commands"]
    assert not list(tmp_path.glob("*.checkpoint"))


@pytest.mark.parametrize("weights", sorted(BUNDLED.glob("*.safetensors")), ids=lambda p: p.stem)
def test_a_bundled_agent_has_shipped_traces_in_which_it_beats_random_play(weights):
    from agents.policies.loading import agent_digest
    from bench.settings import resolve_settings
    from bench.testsets.trace import SHIPPED, read_trace

    for name, preset in (("smoke", "smoke"), ("full", "standard")):
        trace = read_trace(SHIPPED / f"{weights.stem}-{name}.json")
        assert trace.agent == agent_digest(load_agent(weights.stem))
        assert trace.collect == resolve_settings(preset).collect
        assert trace.beats_random()
