import nbformat
from nbclient import NotebookClient

from bench.cli.launch import ROOT


def test_the_example_notebook_runs_in_a_real_kernel(shared_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("BENCH_CACHE", str(shared_cache))
    notebook = nbformat.read(ROOT / "docs/examples/tour.ipynb", as_version=4)
    assert notebook.cells[1].source.startswith("GAME, PRESET =")
    notebook.cells[1].source = 'GAME, PRESET = "toy", "smoke"'

    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "on validation states" in printed and "Blurred gradient" in printed
    assert "failed" not in printed
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 2
    assert not list(tmp_path.iterdir())
