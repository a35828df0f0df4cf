"""A fit that is killed goes on, to the very weights of one that was not."""

import itertools
import json
import re

import pytest
import torch

import bench
import explainers
from bench.jobs.job import Job
from bench.maps.checkpoints import CachedCheckpoint
from bench.settings import resolve_settings
from explainers.methods.training import NetworkExplainer

FLAGS = "--metrics", "fidelity", "--states", 1
PLUGIN = """import os, pathlib, random, numpy as np, torch, explainers
from bench.maps import checkpoints
checkpoints.SAVE_SECONDS = 0
HERE = pathlib.Path(__file__).parent
class Walks(explainers.LearnedExplainer):
    def fit(self, train, valid):
        state = self.checkpoint.load() or {"step": 0, "map": torch.zeros(48, 48)}
        while state["step"] < 6:
            if len(train) > 100:
                with (HERE / "steps").open("a") as file:
                    file.write(str(state["step"]))
                if (trap := HERE / f"kill-{state['step']}").exists():
                    trap.unlink()
                    os.kill(os.getpid(), 9)
            state["map"] += torch.rand(48, 48) * random.random() * np.random.rand()
            state["step"] += 1
            self.checkpoint.save(state)
        self.map = state["map"]
        self.fit_notes = {"steps": 6}
    def state_dict(self): return {"map": self.map}
    def load_state_dict(self, state): self.map = state["map"]
    def explain(self, state, action): return self.map
"""


def record(cli, label):
    return json.loads((cli.results() / f"toy/{label}.seed-42.json").read_text())


def checkpoints(cache):
    """torch saves a zip, whereas a finished job's file has a line of provenance first."""
    return [path for path in cache.glob("units/*/*") if path.read_bytes()[32:34] == b"PK"]


@pytest.mark.parametrize("name", ["visionmask", "fastshap"])
def test_a_fit_that_is_stopped_twice_gives_the_same_weights(
    cli, new_bench, name, tmp_path, monkeypatch
):
    options = ["steps=9", "batch=50", "width=4", *["masks=1"] * (name == "fastshap")]
    flags = [*FLAGS, *(f"--set={name}.{option}" for option in options)]
    (whole := new_bench()).run(name, *flags)
    cli.cache = tmp_path
    monkeypatch.setattr("bench.maps.checkpoints.SAVE_SECONDS", 0)
    monkeypatch.setattr("bench.maps.checkpoints.REPORT_SECONDS", 0)
    take_step, calls, said = NetworkExplainer._take_step, itertools.count(), []

    def stopped(*arguments):
        if next(calls) in (2, 5):  # That is within the first epoch of four steps, and at its end.
            raise KeyboardInterrupt
        take_step(*arguments)

    monkeypatch.setattr(NetworkExplainer, "_take_step", stopped)
    monkeypatch.setattr(Job, "report", lambda self, cache, text: said.append(text))
    for _ in range(2):
        cli.run(name, *flags, status=130)
        assert len(checkpoints(tmp_path)) == 1
    cli.run(name, *flags)

    assert next(calls) == 9 + 2 and not checkpoints(tmp_path)
    assert record(cli, name)["fit"] == record(whole, name)["fit"]
    notes = record(cli, name)["fit_notes"]
    assert (notes["epochs"], notes["dtype"]) == (3, "float32")
    loss = f"{notes['validation_losses'][0]:.4f}"
    assert re.fullmatch(rf"epoch 2, validation loss {loss}, at most 0:\d\d:\d\d left", said[4])


def test_a_plugin_resumes_through_the_hook_and_pruning_knows_its_checkpoint(cli, tmp_path):
    (tmp_path / "walks.py").write_text(PLUGIN)
    spec, cli.cache = f"{tmp_path}/walks.py:Walks", tmp_path / "cache"
    (tmp_path / "kill-1").touch()
    cli.run(spec, *FLAGS, status=1)
    assert checkpoints(cli.cache)
    cli("cache", "--prune", 0, "--cache", cli.cache)
    assert not checkpoints(cli.cache)
    cli.run(spec, *FLAGS)
    whole = record(cli, "walks")

    (tmp_path / "steps").unlink()
    for step in (2, 4):
        (tmp_path / f"kill-{step}").touch()
    cli.run(spec, *FLAGS, "--recompute", "walks", status=1)
    cli.run(spec, *FLAGS, status=1)
    cli.run(spec, *FLAGS)
    assert (tmp_path / "steps").read_text() == "012" + "234" + "45"
    assert (record(cli, "walks")["fit"], whole["fit_notes"]) == (whole["fit"], {"steps": 6})


def test_a_state_that_could_not_be_loaded_is_refused_when_it_is_saved(monkeypatch):
    monkeypatch.setattr("bench.maps.checkpoints.SAVE_SECONDS", 0)
    checkpoint = CachedCheckpoint(None, None, "cpu", "here")
    monkeypatch.setattr(checkpoint, "cache", type("", (), {"checkpoint_of": lambda *_: ""})())
    checkpoint.cache.write_bytes = lambda address, content: None
    checkpoint.save({"weights": torch.nn.Linear(1, 1).state_dict()})
    with pytest.raises(explainers.ContractError, match="state_dict"):
        checkpoint.save({"module": torch.nn.Linear(1, 1)})


def test_resnet50_stops_after_five_epochs_without_a_gain_of_a_thousandth(toy, monkeypatch):
    policy, data = toy
    explainer = explainers.create("visionmask-resnet50", policy, data.reference)
    # The third loss is the last to gain 0.001 on an earlier gain. The seventh is the lowest.
    losses = iter([0.5, 0.4995, 0.4985, 0.498, 0.4978, 0.499, 0.4976, 0.4977, 0.1])
    explainer.new_network = lambda *_: torch.nn.Linear(1, 1)
    explainer.loss = lambda *_: explainer.network.bias.sum()
    biases = []

    def scripted(valid):
        biases.append(explainer.network.bias.item())
        return next(losses)

    explainer.validation_loss = scripted
    samples = list(zip(data.states[:2], [0, 0], strict=True))
    explainer.fit(samples, samples)
    assert explainer.fit_notes["epochs"] == 8
    assert explainer.network.bias.item() == biases[6] != biases[7]


@pytest.mark.parametrize("preset", ["quick", "standard", "paper"])
def test_the_presets_have_the_papers_caps_on_epochs(preset):
    name = "visionmask-resnet50"
    caps = {}
    for game in ("mario", "enduro", "seaquest", "mspacman"):
        options = resolve_settings(preset).options_of(name, name, game)
        caps[game] = explainers.create(name, None, torch.zeros_like, **options).options.epochs
    assert caps == {"mario": 50, "enduro": 36, "seaquest": 52, "mspacman": 136}


def test_resnet50_trains_in_bfloat16_where_the_cpu_can_and_explains_in_float32(toy, monkeypatch):
    policy, data = toy
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    options = {"pretrained": False, "epochs": 1, "batch": 2}
    explainer = explainers.create("visionmask-resnet50", policy, data.reference, **options)
    explainer.policy = lambda states: states.mean((2, 3))  # It accepts the small states below.
    explainer.reference = torch.zeros_like
    samples = [(state[:, :8, :8], 0) for state in torch.rand(2, 4, 8, 8)]
    dtypes = []

    def note(module, inputs, outputs):
        if getattr(module, "kernel_size", None) == (7, 7):
            dtypes.append(outputs.dtype)

    with torch.nn.modules.module.register_module_forward_hook(note):
        explainer.fit(samples, samples)
        explainer.explain(*samples[0])
    assert dtypes == [torch.bfloat16, torch.float32, torch.float32]
    assert explainer.fit_notes["dtype"] == "bfloat16"
    assert {each.dtype for each in explainer.network.parameters()} == {torch.float32}


def test_resnet50_fits_on_its_number_of_threads_and_then_gives_them_back(toy):
    policy, data = toy
    before = torch.get_num_threads()
    options = {"epochs": 1, "threads": before + 1}
    explainer = explainers.create("visionmask-resnet50", policy, data.reference, **options)
    explainer.new_network = lambda *_: torch.nn.Linear(1, 1)
    counts = set()

    def loss(*_):
        counts.add(torch.get_num_threads())
        return explainer.network.bias.sum()

    explainer.loss = loss
    samples = list(zip(data.states[:2], [0, 0], strict=True))
    explainer.fit(samples, samples)
    assert counts == {before + 1}
    assert torch.get_num_threads() == before


def test_the_paper_preset_runs_the_studys_own_methods_and_writes_its_tables(cli):
    small = ["visionmask.pretrained=false", "visionmask.epochs=1", "visionmask.batch=2"]
    small += ["rise.masks=20", "lime.samples=20", "collect.max_steps=60"]
    small += [f"collect.{split}=2" for split in ("train", "valid", "test")]
    small += [f"collect.{split}_episodes=1" for split in ("train", "valid", "test")]
    flags = "--preset", "paper", "--agent", "bundled", "--states", 2, "--seeds", 42
    cli.run("paper", *flags, *(f"--set={each}" for each in small), env="seaquest")

    records = {p.name.split(".")[0]: p for p in cli.results("paper").glob("seaquest/*.seed*.json")}
    assert {"visionmask-resnet50", "lime-stock", "rise", "greydanus", "sarfa"} < set(records)
    assert {"visionmask", "lime"}.isdisjoint(records)
    assert bench.load_results(cli.results("paper")).per_state()["insertion@1.0"].notna().all()
    for number in (2, 3, 5):
        assert "ResNet-50" in (cli.reports("paper") / f"paper/table{number}.tex").read_text()
