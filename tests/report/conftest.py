import io
import re
import shutil
import subprocess
import zlib
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from rich.console import Console

from bench.cli.launch import ROOT
from bench.files import write_whole
from bench.metrics.curves import Auc, FrameCurves
from bench.metrics.prediction import Prediction
from bench.metrics.timing import Timing
from bench.metrics.truth import Planted, Real
from bench.report.build import build_report
from bench.report.terminal import print_summary
from bench.run.results import Results, load_results
from bench.statistics.pooled import leaderboard_of
from bench.statistics.scores import EnvScores, RowScores
from bench.store.folders import GameFolder, Result, StoredRow, read_record

HOSTILE = r"<img src\onerror alert(1)></script>_%&#$x$~^{"
FORMULA = "@SUM(1+1) [é α]"


PUBLISHED = GameFolder(ROOT / "results/standard/seaquest")


@cache
def _published_record(name):
    return read_record(PUBLISHED.path / f"{name}.json")


def published_record(name, *metrics):
    """Return a copy of a published Seaquest record, with only some of its metrics."""
    whole = _published_record(name)
    kept = {metric: whole.measurements[metric] for metric in metrics}
    return whole.model_copy(update={"measurements": kept}).model_copy(deep=True)


def scored(results):
    """Return the envs of some results, without storing them."""
    by_env = {}
    for result in results:
        rows = by_env.setdefault(result.record.env, {})
        rows.setdefault(result.record.explainer, []).append(result)
    nowhere = GameFolder(PUBLISHED.path / "no pictures")
    return [EnvScores([RowScores(s, nowhere) for s in rows.values()]) for rows in by_env.values()]


def copy_published(results, *labels, metrics=None, **changes):
    """Store published Seaquest rows in `results`, with only some metrics or with other fields."""
    for label in labels:
        seeds = []
        for path in sorted(PUBLISHED.path.glob(f"{label}.seed-*.json")):
            whole = PUBLISHED.result(_published_record(path.stem))
            kept = whole.record.measurements
            if metrics is not None:
                kept = {name: kept[name] for name in metrics}
            fields = [field for measured in kept.values() for field in measured.fields]
            table = whole.table[["episode", "action", *fields]] if kept else None
            record = whole.record.model_copy(update={"measurements": kept, **changes})
            seeds.append(Result(record, table))
        names = {name for seed in seeds for name in seed.record.measurements}
        pictures = {name: PUBLISHED.pictures(label, name) for name in names}
        pictures = {name: arrays for name, arrays in pictures.items() if arrays}
        for name, content in StoredRow(seeds, pictures).files().items():
            write_whole(results / "seaquest" / name, content)


def published_files(results, games, labels):
    """Copy the files of some published rows, which is far quicker than reading them all."""
    for game in games:
        (results / game).mkdir(parents=True)
        for label in labels:
            for path in (PUBLISHED.path.parent / game).glob(f"{label}.*"):
                if not re.search(r"seed-(13|62)", path.name):
                    shutil.copy(path, results / game)


@pytest.fixture(scope="session")
def two_games(tmp_path_factory):
    """The folder `results/mine`, with one seed of some published rows on two games."""
    folder = tmp_path_factory.mktemp("two games") / "results/mine"
    rows = "visionmask", "lime", "rise", "greydanus", "sarfa", "integrated-gradients", "gradcam"
    published_files(folder, ["mario", "seaquest"], [*rows, "ones", "contrast"])
    return folder


@pytest.fixture(scope="session")
def results(two_games):
    return load_results(two_games)


def made_up(label, means, *, env="toy", episodes=10, noise=0.02, **more):
    """Return a result with exactly these means, which vary a little from episode to episode."""
    record = published_record("gradient.seed-any", "timing")
    record.env, record.env_title, record.explainer, record.title = env, env, label, label
    record.control = more.get("control", False)
    method = {"name": more.get("name", label), "built_in": more.get("built_in", True)}
    record.identity.explainer = record.identity.explainer.model_copy(update=method)
    record.agent.outside_changes = more.get("outside_changes")
    record.identity.conditions.states = record.lines = 2 * episodes
    model = record.measurements["timing"]
    record.measurements = {}
    for metric in (Prediction, Planted, Real, Auc, FrameCurves, Timing):
        fields = [column.name for column in metric.columns if column.name in means]
        if fields or (metric is Timing and "seconds" in more):
            identity = model.identity.model_copy(update={"name": metric.name})
            changes = {"identity": identity, "columns": list(metric.columns), "fields": fields}
            record.measurements[metric.name] = model.model_copy(update=changes | {"details": {}})
    if "seconds" in more:
        timing = {"seconds_per_state": more["seconds"], "fit_seconds": more.get("fit", 0)}
        timing |= {"hardware": "a CPU", "fit_hardware": more.get("fit_hardware", "")}
        record.measurements["timing"].details = model.details | timing

    random = np.random.RandomState(zlib.crc32(label.encode()))
    columns = {"episode": np.arange(2 * episodes) // 2, "action": 0}
    for name, mean in means.items():
        signs = random.permutation([-1, 1] * (episodes // 2)).repeat(2)
        columns[name] = mean + min(noise, mean, 1 - mean) * signs
    return Result(record, pd.DataFrame(columns).rename_axis("state"))


def board_of(results):
    return leaderboard_of(scored(results))


def loaded(results):
    """Return what `load_results` would, had the results been stored."""
    return Results(Path(), scored(results), Path())


def printed(results):
    """Return the summary that ends a run, on one line."""
    print_summary(scored(results), Console(file=(out := io.StringIO())))
    return " ".join(out.getvalue().split())


@pytest.fixture(scope="session")
def reported(new_bench, plugins):
    """A whole report with awkward names and a failed row, of a toy run and of stored Seaquest."""
    cli = new_bench()
    simple = plugins / "simple.py"
    rows = f"{HOSTILE}={simple}:Bright,{FORMULA}={simple}:Oracle,{plugins}/broken.py:Raises"
    metrics = "prediction,fidelity,auc,timing,references"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bench.report.page.render_page", lambda *_: "")  # It is made once, below.
        cli.run(rows, "--metrics", metrics, "--set", "curve.max_points=8", status=1)
    copy_published(cli.results(), "gradcam", "contrast")
    copy_published(cli.results(), "gradient", explainer=HOSTILE, title="")
    copy_published(cli.results(), "sarfa", metrics=[], status="failed", reason="It raised.")
    build_report(cli.results(), cli.reports())
    return cli


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_page(browser):
    """Opens a page, which must raise no error and ask for nothing outside its own file."""
    trouble = []
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])

    def opened(address, width=1280, height=800):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": height})
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        own = "data:", address.partition("#")[0]
        page.on("request", lambda asked: asked.url.startswith(own) or trouble.append(asked.url))
        page.goto(address)
        return page

    yield opened
    context.close()
    assert trouble == []


@pytest.fixture
def pdflatex(tmp_path):
    """Compiles tables on a page 7 inches wide, and returns the log."""
    if not shutil.which("pdflatex"):
        pytest.skip("pdflatex is not installed")

    def run(tables):
        (tmp_path / "all.tex").write_text(
            r"\documentclass{article}\usepackage{booktabs}\setlength{\textwidth}{7in}"
            rf"\begin{{document}}{tables}\end{{document}}"
        )
        command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
        ran = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
        )
        assert ran.returncode == 0, ran.stdout[-2000:]
        return ran.stdout

    return run
