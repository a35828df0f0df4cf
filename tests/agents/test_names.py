import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from agents import AgentError, find_game, load_agent
from agents.notes import preprocessing_note, replay_mismatch_cause
from agents.policies.digests import agent_digest
from agents.policies.names import describe_agent
from agents.policies.sources import BUNDLED


def test_bundled_is_the_default_agent_and_strong_is_another():
    for agent, file in ((None, "enduro"), ("strong", "enduro-strong")):
        stored = load_file(BUNDLED / f"{file}.safetensors")["actor.weight"]
        assert torch.equal(load_agent("enduro", agent)[-1].weight, stored.float())
    assert agent_digest(load_agent("toy", "bundled")) == agent_digest(load_agent("toy"))
    with pytest.raises(AgentError, match="No strong agent is bundled for toy"):
        load_agent("toy", "strong")


@pytest.mark.parametrize(
    ("game", "agent", "name"),
    [
        ("seaquest", None, "bundled"),
        ("seaquest", "strong", "strong"),
        ("mario", "bundled", "study"),
        ("pong", "hf:me/mine", "hf:me/mine"),
        ("pong", "runs/1/best.zip", "best.zip"),
        ("pong", nn.Linear(1, 1), "Linear"),
    ],
)
def test_agents_names_in_reports(game, agent, name):
    assert describe_agent(find_game(game), agent) == name


def test_games_titles():
    names = "seaquest", "mspacman", "mario", "mario-1-2", "ALE/SpaceInvaders-v5"
    titles = ["Seaquest", "Ms. Pac-Man", "Mario", "Mario 1-2", "Space Invaders"]
    assert [find_game(name).title for name in names] == titles


def test_only_a_users_agent_gets_a_note_on_preprocessing():
    seaquest = find_game("seaquest")
    assert {preprocessing_note(seaquest, agent) for agent in (None, "strong", "hub")} == {""}
    for agent in ("mine.zip", "hf:me/mine", nn.Linear(1, 1)):
        note = preprocessing_note(seaquest, agent)
        assert "84×84 grey" in note and "should match its training score" in note


def test_a_name_that_promises_sticky_actions_is_told_that_there_are_none():
    assert "without sticky actions" in preprocessing_note(find_game("ALE/Seaquest-v5"), None)
    assert preprocessing_note(find_game("SeaquestNoFrameskip-v4"), None) == ""


def test_a_mismatch_blames_the_seed_only_in_a_users_game(tmp_path):
    (tmp_path / "mine.py").touch()
    assert "reset(seed" in replay_mismatch_cause(find_game(f"{tmp_path}/mine.py:game"))
    assert "reset(seed" not in replay_mismatch_cause(find_game("pong"))
    assert "ale-py" in replay_mismatch_cause(find_game("pong"))
