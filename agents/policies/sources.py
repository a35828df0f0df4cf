"""Finding published weights: in the user's folder, then in the cache, then by download."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from agents.errors import AgentError

BUNDLED = Path(__file__).parent.parent / "bundled"
MARIO_HASHES = Path(__file__).with_name("mario.sha256")
MARIO_URL = (
    "https://raw.githubusercontent.com/uvipen/Super-mario-bros-PPO-pytorch/"
    "ab4248d715346c6adc33c2157455e2b98c130bcc/trained_models/"
)


@dataclass(frozen=True)
class HubAgent:
    """Names one of the study's Atari agents, with the mean score that its model card gives."""

    repo: str
    revision: str
    score: float


HUB = {
    "seaquest": HubAgent(
        "sb3/ppo-SeaquestNoFrameskip-v4", "8a948e719aae62e86753d8da0d1c2a45b4ee8ef4", 1782
    ),
    "enduro": HubAgent(
        "sb3/ppo-EnduroNoFrameskip-v4", "e92eae1aa7b6fdaeca84abdf8b1a2d27e531236f", 877
    ),
    "mspacman": HubAgent(
        "sb3/ppo-MsPacmanNoFrameskip-v4", "4dd9c31630df6155d57d1b4bbab373fc8dc4c96a", 1659
    ),
}


def default_cache() -> Path:
    """Return the folder that BENCH_CACHE names, or else the user's usual cache."""
    return Path(os.environ.get("BENCH_CACHE") or user_cache_path("rl-saliency-bench"))


@dataclass(frozen=True)
class Sources:
    """Finds weights in the user's `folder`, if there is one, or downloads them to `downloads`."""

    folder: Path | None
    downloads: Path

    @classmethod
    def of(cls, weights: str | Path | None, cache: str | Path | None) -> "Sources":
        """Return the sources for the values of `--weights` and `--cache`."""
        folder = weights or os.environ.get("BENCH_WEIGHTS")
        downloads = Path(cache or default_cache()).expanduser() / "downloads"
        return cls(Path(folder).expanduser() if folder else None, downloads)

    def mario(self, world: int, stage: int) -> Path:
        """Return the study's weights for a stage of Mario, checked by their hash."""
        name = f"ppo_super_mario_bros_{world}_{stage}"
        hashes = {}
        for line in MARIO_HASHES.read_text().splitlines():
            sha256, file = line.split()
            hashes[file] = sha256
        if name not in hashes:
            raise AgentError(
                f"The study has no agent for Mario {world}-{stage}. "
                "Choose another stage, or pass your own with --agent."
            )
        if path := self._supplied(name, f"*/{name}"):
            from agents.policies.weights import refuse_other_formats

            refuse_other_formats(path)
            if hashlib.sha256(path.read_bytes()).hexdigest() != hashes[name]:
                raise AgentError(
                    f"{path} has the wrong SHA-256 hash for the study's agent. Replace it with "
                    f"{MARIO_URL}{name}, or pass it as --agent if it is your own."
                )
            return path

        import pooch

        pooch.get_logger().setLevel("WARNING")
        try:
            return Path(pooch.retrieve(MARIO_URL + name, hashes[name], name, self.downloads))
        except ValueError as error:
            raise self._download_error(MARIO_URL + name, name, "wrong SHA-256 hash") from error
        except OSError as error:
            raise self._download_error(MARIO_URL + name, name, type(error).__name__) from error

    def study_agent(self, game: str) -> Path:
        """Return the zip of the study's agent for an Atari game."""
        if game not in HUB:
            raise AgentError(
                f"The study has no hub agent for {game}, only for {', '.join(HUB)}. "
                "Pass --agent hf:owner/repo or a file."
            )
        agent = HUB[game]
        supplied = self._supplied(f"{agent.repo.partition('/')[2]}.zip", f"{agent.repo}.zip")
        return supplied or self.hub(agent.repo, agent.revision)

    def hub(self, repo: str, revision: str) -> Path:
        """Return the zip in a Hugging Face repository. Owners reuse names, so the owner counts."""
        by_hand = f"{repo}.zip" if revision == "main" else f"{repo}@{revision}.zip"
        if path := self._supplied(by_hand):
            return path
        folder = self.downloads / repo / revision
        if cached := sorted(folder.glob("*.zip")):
            return cached[0]

        from huggingface_hub import HfApi, constants
        from huggingface_hub.errors import RemoteEntryNotFoundError

        hub = HfApi(os.environ.get("HF_ENDPOINT"))
        name = f"{repo.partition('/')[2]}.zip"
        try:
            try:
                return Path(hub.hf_hub_download(repo, name, revision=revision, local_dir=folder))
            except RemoteEntryNotFoundError:
                other = _agents_zip(hub.list_repo_files(repo, revision=revision), name)
                if other is None:
                    raise
                return Path(hub.hf_hub_download(repo, other, revision=revision, local_dir=folder))
        except Exception as error:  # The client's HTTP errors share no base class.
            if path := _in_hub_cache(repo, revision, name):
                return path
            cause = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else type(error).__name__
            url = f"https://huggingface.co/{repo}/resolve/{revision}/{name}"
            raise self._download_error(url, by_hand, cause) from error

    def downloaded(self) -> list[Path]:
        """Return the files that were downloaded. The folder may hold a user's own as well."""
        files = list(self.downloads.glob("ppo_super_mario_bros_[1-8]_[1-4]"))
        # The hub's client keeps a note of each file that it fetched.
        for notes in self.downloads.glob("*/*/*/.cache/huggingface"):
            fetched = [notes.parents[1] / note.stem for note in notes.glob("download/*.metadata")]
            files += filter(Path.is_file, [*fetched, *notes.rglob("*")])
        return files

    def _supplied(self, *patterns: str) -> Path | None:
        """Return the first file in the user's folder that matches one of the patterns."""
        if self.folder is None:
            return None
        for pattern in patterns:
            if matches := sorted(self.folder.glob(pattern)):
                return matches[0]
        return None

    def _download_error(self, url: str, name: str, cause: str) -> AgentError:
        place = self.folder / name if self.folder else f"FOLDER/{name} and pass --weights FOLDER"
        return AgentError(f"Could not download {url} ({cause}). Save that file as {place}.")


def _agents_zip(files: Iterable[str], name: str) -> str | None:
    """Return the zip called `name` among a repository's files, or else its only zip."""
    zips = {file for file in files if file.endswith(".zip") and "/" not in file}
    zips -= {"train_eval_metrics.zip"}
    if name in zips:
        return name
    return zips.pop() if len(zips) == 1 else None


def _in_hub_cache(repo: str, revision: str, name: str) -> Path | None:
    """Return the zip, if another program has downloaded it to the usual Hugging Face cache."""
    from huggingface_hub import CacheNotFound, constants, scan_cache_dir

    try:
        cached = scan_cache_dir(constants.HF_HUB_CACHE).repos
    except CacheNotFound:
        return None
    for model in cached:
        if (model.repo_type, model.repo_id) != ("model", repo):
            continue
        for commit in model.revisions:
            if revision in (commit.commit_hash, *commit.refs):
                file = _agents_zip((path.name for path in commit.snapshot_path.iterdir()), name)
                return commit.snapshot_path / file if file else None
    return None
