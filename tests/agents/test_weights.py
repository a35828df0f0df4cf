"""A file of weights loads in the forms that training code leaves, or is named for what it is."""

import argparse
import gzip
import io
import pickle
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

from agents import AgentError, load_agent
from agents.policies.digests import agent_digest
from agents.policies.networks import from_state_dict
from agents.policies.weights import read_tensors

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
STATES = torch.rand(3, 4, 84, 84, generator=torch.Generator().manual_seed(0))


def cleanrl_features():
    convs = nn.Conv2d(4, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3, 1)
    layers = [layer for conv in convs for layer in (conv, nn.ReLU())]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(3136, 512), nn.ReLU())


def cleanrl_dqn():
    return nn.ModuleDict({"network": cleanrl_features().append(nn.Linear(512, 18))})


@pytest.fixture(scope="module")
def dqn():
    return cleanrl_dqn()


def saved(value, **options):
    torch.save(value, content := io.BytesIO(), **options)
    return content.getvalue()


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


def written(write):
    write(content := io.BytesIO())
    return content.getvalue()


def test_cleanrl_ppo_and_dqn_state_dicts(dqn, tmp_path):
    heads = {"actor": nn.Linear(512, 18), "critic": nn.Linear(512, 1)}
    ppo = nn.ModuleDict({"network": cleanrl_features(), **heads})
    for module, expected in ((ppo, ppo.actor(ppo.network(STATES))), (dqn, dqn.network(STATES))):
        torch.save(module.state_dict(), tmp_path / "agent.zip")  # The suffix does not count.
        policy = load_agent("seaquest", tmp_path / "agent.zip")
        torch.testing.assert_close(policy(STATES), expected)
        assert policy.outputs_q_values == (module is dqn)
        assert not policy.training
        assert not any(parameter.requires_grad for parameter in policy.parameters())


def prefixed(prefix, module):
    return {prefix + key: value for key, value in module.state_dict().items()}


def training_checkpoint(net):
    return {
        "model_state_dict": net.state_dict(),
        "optimizer": torch.optim.Adam(net.parameters()).state_dict(),
        "step": 5,
        "best": np.float64(3.5),
        "returns": np.arange(3),
        "args": argparse.Namespace(folder=Path("runs")),
        "loss": nn.MSELoss(),
    }


FORMS = {
    "parallel": lambda net: saved(nn.DataParallel(net).state_dict()),
    "compiled": lambda net: saved(prefixed("_orig_mod.", net)),
    "both": lambda net: saved(prefixed("_orig_mod.module.", net)),
    "a parallel part": lambda net: saved(prefixed("network.module.", net.network)),
    "checkpoint": lambda net: saved(training_checkpoint(net)),
    "with a target": lambda net: saved(
        {"target": cleanrl_dqn().state_dict(), "online": net.state_dict()}
    ),
    "lightning": lambda net: saved({"state_dict": prefixed("net.", net), "epoch": 1}),
    "in a tuple": lambda net: saved((7, net.state_dict())),
    "before torch 1.6": lambda net: saved(net.state_dict(), _use_new_zipfile_serialization=False),
    "safetensors": lambda net: safetensors.torch.save(prefixed("module.", net)),
}


@pytest.mark.parametrize("form", FORMS)
def test_wrapped_weights_are_the_same_agent(dqn, form):
    policy = from_state_dict(read_tensors(FORMS[form](dqn), "a"), "a")
    torch.testing.assert_close(policy(STATES), dqn.network(STATES))
    assert agent_digest(policy) == agent_digest(from_state_dict(dqn.state_dict(), "a"))


def test_a_checkpoints_objects_are_never_built(dqn, tmp_path):
    class CallsNumpy:
        def __reduce__(self):
            return np.save, (str(tmp_path / "made"), 1)

    assert read_tensors(saved({"model": dqn.state_dict(), "x": CallsNumpy()}), "a")
    assert not list(tmp_path.iterdir())


SMALL = nn.Linear(1, 1)
CONV = {"conv1.weight": torch.zeros(1)}
BAD_FILES = [
    ("git lfs pull", lambda: b"version https://git-lfs.github.com/spec/v1\noid sha256:0"),
    ("web page", lambda: b"\n\n<!DOCTYPE html>\n<html>"),
    ("truncated", lambda: saved({"x": torch.zeros(999)})[:900]),
    ("truncated", lambda: b""),
    ("truncated", lambda: safetensors.torch.save({"x": torch.zeros(99)})[:-9]),
    ("whole model.*not safe to unpickle", lambda: saved(SMALL)),
    ("whole model", lambda: saved({"model": SMALL, "step": torch.tensor(1)})),
    ("not safe to unpickle", lambda: pickle.dumps(SMALL, 2)),
    ("not safe to unpickle", lambda: pickle.dumps({"params": np.ones(1)}, 2)),
    ("no state dict", lambda: saved(torch.zeros(1))),
    ("neither.*file.py:function", lambda: saved(SMALL.state_dict())),
    ("neither.*file.py:function", lambda: saved({"ema": CONV, "model": CONV})),
    ("recurrent", lambda: saved(prefixed("lstm.", nn.LSTM(1, 1)))),
    ("Pass the zip", lambda: saved(prefixed("features_extractor.", SMALL))),
    (
        "TorchScript.*torch.jit.load",
        lambda: written(lambda to: torch.jit.save(torch.jit.trace(SMALL, torch.ones(1)), to)),
    ),
    (
        "torch.export.load",
        lambda: written(
            lambda to: torch.export.save(torch.export.export(SMALL, (torch.ones(1),)), to)
        ),
    ),
    ("JAX.*PyTorch", lambda: b"\x81\xa6params\x81\xa6Conv_0\x80"),
    ("Keras", lambda: b"\x89HDF\r\n\x1a\n"),
    ("NumPy arrays", lambda: written(lambda to: np.save(to, [1]))),
    ("NumPy arrays", lambda: written(lambda to: np.savez(to, maps=[1]))),
    ("Unpack it", lambda: gzip.compress(b"weights")),
    ("TensorFlow", lambda: zipped({"data": "{}", "parameter_list": "[]"})),
    ("the very file", lambda: zipped({"agent/data": "{}", "agent/policy.pth": ""})),
    ("packed again", lambda: zipped({"data": "{}", "policy.pth": ""}, zipfile.ZIP_BZIP2)),
    ("lacks its spaces", lambda: zipped({"data": "{}", "policy.pth": saved(CONV)})),
    ("lacks its spaces", lambda: zipped({"data": "[]", "policy.pth": saved(CONV)})),
    ("truncated", lambda: zipped({"data": b"\xff{", "policy.pth": saved(CONV)})),
    ("16,384 MB, over the limit", lambda: saved({"a.weight": torch.zeros(1).expand(2**32)})),
]


@pytest.mark.parametrize(("cause", "content"), BAD_FILES, ids=[cause for cause, _ in BAD_FILES])
def test_bad_files_name_the_cause(tmp_path, cause, content):
    (tmp_path / "agent.cleanrl_model").write_bytes(content())
    with pytest.raises(AgentError, match=cause):
        load_agent("toy", tmp_path / "agent.cleanrl_model")


def test_a_folder_is_called_a_folder(tmp_path):
    with pytest.raises(AgentError, match="is a folder"):
        load_agent("toy", tmp_path)


def understated(archive):
    """Its directory says that the last member unpacks to 9 bytes."""
    size_at = archive.rindex(b"PK\x01\x02") + 24
    return archive[:size_at] + (9).to_bytes(4, "little") + archive[size_at + 4 :]


@pytest.mark.parametrize(
    ("cause", "content"),
    [
        ("32 MB, over the limit", lambda big: zipped({"data": big, "policy.pth": ""})),
        ("32 MB, over the limit", lambda big: zipped({"data": "{}", "policy.pth": big})),
        ("32 MB, over the limit", lambda big: zipped({"a/data.pkl": "", "a/data/0": big})),
        ("truncated", lambda big: understated(zipped({"data": "{}", "policy.pth": big}))),
    ],
    ids=range(4),
)
def test_an_archive_that_inflates_is_refused_unread(tmp_path, monkeypatch, cause, content):
    monkeypatch.setattr("agents.policies.weights.MAX_BYTES", 2**20)
    (tmp_path / "agent.zip").write_bytes(content(bytes(2**25)))
    load_agent("toy")
    tracemalloc.start()
    with pytest.raises(AgentError, match=cause):
        load_agent("toy", tmp_path / "agent.zip")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22
