"""Downloads, against a server on loopback."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from huggingface_hub import HfApi

from agents import AgentError, load_agent
from agents.policies import sources
from agents.policies.examples import Examples
from agents.policies.sb3_zips import read_zip
from agents.policies.sources import HUB, Sources

MARIO = "ppo_super_mario_bros_1_1"


@pytest.fixture
def served(monkeypatch, tmp_path):
    """Paths to contents. Both hosts' addresses lead here."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(self.path.partition("?")[0])
            self.send_response(404 if content is None else 200)
            self.send_header("X-Error-Code", "EntryNotFound" if content is None else "")
            self.send_header("X-Repo-Commit", HUB["seaquest"].revision)
            self.send_header("ETag", hashlib.sha256(content or b"").hexdigest())
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()
            return content or b""

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HF_ENDPOINT", address)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(sources, "MARIO_URL", f"{address}/")
        yield files
        server.shutdown()


def test_the_hub_agent_is_fetched_at_its_revision_and_then_cached(served, published, tmp_path):
    zipped, agent = published("sb3/ppo-seaquest-sb3-1.5.zip"), HUB["seaquest"]
    path = f"/{agent.repo}/resolve/{agent.revision}/ppo-SeaquestNoFrameskip-v4.zip"
    served[path], states = zipped.read_bytes(), torch.rand(2, 4, 84, 84)
    expected = read_zip(zipped, Examples(states, None, ""))(states)
    for _ in range(2):
        policy = load_agent("seaquest", "hub", weights=tmp_path, cache=tmp_path / "cache")
        torch.testing.assert_close(policy(states), expected)
        served.clear()


def test_a_repository_whose_zip_has_another_name(served, tmp_path):
    listing = [{"type": "file", "path": "model.zip", "size": 3, "oid": "0"}]
    served["/api/models/me/mine/tree/main"] = json.dumps(listing).encode()
    served["/me/mine/resolve/main/model.zip"] = b"abc"
    assert Sources(None, tmp_path).hub("me/mine", "main").read_bytes() == b"abc"


def test_another_owners_agent_is_never_taken_from_a_file_of_the_same_name(served, tmp_path):
    (tmp_path / "ppo-SeaquestNoFrameskip-v4.zip").write_bytes(b"the study's")
    found = Sources(tmp_path, tmp_path / "downloads")
    assert found.study_agent("seaquest").read_bytes() == b"the study's"
    with pytest.raises(AgentError, match=f"Save that file as {tmp_path}/me/ppo-Seaquest"):
        found.hub("me/ppo-SeaquestNoFrameskip-v4", "main")


def test_mario_is_fetched_and_checked_by_hash(served, published, tmp_path):
    found = Sources(None, tmp_path)
    with pytest.raises(AgentError, match=f"Could not download.*FOLDER/{MARIO}.*--weights"):
        found.mario(1, 1)
    served[f"/{MARIO}"] = published("mario/ppo_super_mario_bros_1_2").read_bytes()
    with pytest.raises(AgentError, match="wrong SHA-256"):
        found.mario(1, 1)
    served[f"/{MARIO}"] = published(f"mario/{MARIO}").read_bytes()
    assert found.mario(1, 1).read_bytes() == served[f"/{MARIO}"]


def test_supplied_mario_weights_are_checked_too(tmp_path):
    (tmp_path / MARIO).write_bytes(b"something else")
    with pytest.raises(AgentError, match="wrong SHA-256"):
        Sources(tmp_path, tmp_path).mario(1, 1)
    with pytest.raises(AgentError, match="no agent for Mario 8-4"):
        Sources(tmp_path, tmp_path).mario(8, 4)


@pytest.mark.parametrize("name", ["mine.zip", "model.zip"])
def test_offline_a_zip_in_the_usual_hugging_face_cache_is_found(
    served, tmp_path, monkeypatch, name
):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    served[f"/me/mine/resolve/main/{name}"] = b"abc"
    HfApi(os.environ["HF_ENDPOINT"]).hf_hub_download("me/mine", name)
    served.clear()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    found = Sources(None, tmp_path / "downloads")
    for revision in ("main", HUB["seaquest"].revision):
        assert found.hub("me/mine", revision).read_bytes() == b"abc"
    for repo, revision in (("me/mine", "v2"), ("you/mine", "main")):
        with pytest.raises(AgentError, match="HF_HUB_OFFLINE is set"):
            found.hub(repo, revision)


def test_each_revision_has_its_own_file_and_the_one_that_is_asked_for_is_found(served, tmp_path):
    (tmp_path / "me").mkdir()
    (tmp_path / "me/mine.zip").write_bytes(b"main")
    served["/me/mine/resolve/v1/mine.zip"] = b"one"
    found = Sources(tmp_path, tmp_path / "downloads")
    assert found.hub("me/mine", "main").read_bytes() == b"main"
    assert found.hub("me/mine", "v1").read_bytes() == b"one"
    with pytest.raises(AgentError, match="Save that file as") as refusal:
        found.hub("me/mine", "v2")
    place = str(refusal.value).partition("Save that file as ")[2].removesuffix(".")
    Path(place).write_bytes(b"two")
    assert found.hub("me/mine", "v2").read_bytes() == b"two"
    assert found.hub("me/mine", "main").read_bytes() == b"main"
