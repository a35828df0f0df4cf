"""Fits that come with the package are used for the very trial that made them, and no other."""

import json
from dataclasses import replace

import pytest

import bench
from agents.games import STUDY
from bench.datasets.agent import AgentSpec
from bench.datasets.dataset import Dataset
from bench.datasets.trace import SHIPPED as TRACES
from bench.datasets.trace import read_trace
from bench.maps import trial as trials
from bench.maps.rows import requested_rows
from bench.maps.spec import specify
from bench.metrics.answers import Twin
from bench.run.envs import find_envs
from bench.settings import resolve_settings
from bench.store.folders import read_record
from bench.store.published import Published
from bench.truth.jobs import Twins, shipped_file

FLAGS = "--metrics", "auc,timing", "--states", 2, "--set", "visionmask.steps=2"


@pytest.fixture
def shipped(cli, tmp_path, monkeypatch):
    """Ship a fit for the toy game, whose time and machine no fresh fit could have."""
    keywords = {"preset": "smoke", "metrics": "auc", "states": 2, "cache": cli.cache, "jobs": 1}
    found = bench.evaluate("toy", "visionmask", options={"visionmask.steps": 2}, **keywords)
    fit = found._trials["toy"][0].fit
    (tmp_path / "fit").write_bytes(trials.Cache(cli.cache).read(fit)["weights"].tobytes())
    entry = trials.ShippedFit(file="fit", made_for=fit.made_for, seconds=1234, hardware="Theirs")
    monkeypatch.setattr(trials, "SHIPPED", tmp_path)
    monkeypatch.setattr(trials, "shipped_fits", lambda: [entry])
    cli.cache = tmp_path / "cache"


def timing(cli):
    (path,) = cli.results().glob("toy/visionmask.seed-*.json")
    return json.loads(path.read_text())["timing"]


def test_a_shipped_fit_is_used_and_said_and_names_its_machine(cli, shipped):
    assert "using the fits of visionmask that come with" in cli.run("visionmask", *FLAGS).out
    assert (timing(cli)["fit_seconds"], timing(cli)["fit_hardware"]) == (1234, "Theirs")


@pytest.mark.parametrize(
    "flag",
    [
        "--recompute=visionmask",
        "--seeds=1",
        "--reference=median",
        "--set=visionmask.area=0.2",
        "--set=collect.train=100",
    ],
)
def test_anything_else_is_fitted_afresh(cli, shipped, flag):
    assert "come with" not in cli.run("visionmask", *FLAGS, flag).out
    assert timing(cli)["fit_hardware"] == timing(cli)["hardware"]


def trial_on(game, label, preset, folder):
    trace = read_trace(TRACES / f"{game}-full.json")
    (env,) = find_envs(game, None)
    agent = AgentSpec(env.game, None, "bundled", None, folder, weights_digest=trace.agent)
    (row,) = requested_rows(label, with_controls=False)
    spec = specify(row, game, resolve_settings(preset), {}, None)
    return trials.Trial(Dataset(agent, trace, "background"), spec, seed=42)


@pytest.mark.parametrize("game", STUDY)
@pytest.mark.parametrize("label", ["visionmask", "fastshap"])
def test_the_default_agents_and_their_twins_need_no_fit(label, game, tmp_path):
    trial = trial_on(game, label, "quick", tmp_path)
    on_twins = [replace(trial, variant=Twin(Twins(trial.data), twin)) for twin in (0, 1)]
    files = {each.fit.shipped.file for each in (trial, *on_twins)}
    assert len(files) == 3 and all((trials.SHIPPED / file).exists() for file in files)


def test_a_twin_with_other_weights_is_fitted_afresh(tmp_path, monkeypatch):
    trial = trial_on("seaquest", "fastshap", "quick", tmp_path)
    monkeypatch.setattr("bench.truth.jobs.shipped_file", lambda game, twin: shipped_file(game, 1))
    assert not replace(trial, variant=Twin(Twins(trial.data), 0)).fit.shipped


@pytest.mark.parametrize("game", STUDY)
@pytest.mark.parametrize("label", ["visionmask", "fastshap"])
def test_the_shipped_fit_is_the_one_that_was_published(label, game, tmp_path):
    fit, cache = trial_on(game, label, "standard", tmp_path).fit, trials.Cache(tmp_path)
    cache.write(fit.key, fit.compute(cache))
    published = read_record(Published.of(game).folder.path / f"{label}.seed-42.json")
    assert fit.weights_digest(cache) == published.fit


def test_the_title_says_when_the_backbone_is_compact():
    def title(label, **options):
        (row,) = requested_rows(label, with_controls=False)
        return specify(row, "toy", resolve_settings("smoke"), {label: options}, None).title

    assert title("visionmask") == "VisionMask (compact)"
    assert title("visionmask", backbone="resnet50") == "VisionMask"
    assert {"visionmask-paper", "lime-stock"}.isdisjoint(row.label for row in requested_rows("all"))
