"""Whole runs on a GPU, beside the same runs on the CPU."""

from pathlib import Path

import numpy as np
import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
FILE = Path(__file__).parents[1] / "plugins/kinds.py"
KINDS = {
    "remembering": "lamps",
    "masked": "masking",
    "driver": "steered",
    "dialled": "with_dial",
    "in_parts": "two_parts",
}
"""Each agent's game."""


def on_both(cli, explainers, *flags, env="toy"):
    cli.run(explainers, "--name", "cpu", *flags, env=env)
    cli.run(explainers, "--device", "cuda", *flags, env=env)


def assert_alike(cli, table, atol):
    on_gpu, on_cpu = cli.table(table), cli.table(table, name="cpu")
    assert on_cpu.notna().any(axis=None)
    np.testing.assert_allclose(on_gpu, on_cpu, atol=atol)


def test_a_gpu_gives_the_scores_of_the_cpu(cli):
    on_both(cli, "all,fitted", "--metrics", "prediction,auc,audit")
    assert_alike(cli, "auc", 0.03)
    assert_alike(cli, "prediction", 0.03)


@pytest.mark.parametrize("agent", KINDS)
def test_a_gpu_gives_them_for_every_kind_of_agent(cli, agent):
    flags = "--agent", f"{FILE}:{agent}", "--metrics", "auc,audit", "--states", 4
    on_both(cli, "all", *flags, "--set=audit.states=2", env=f"{FILE}:{KINDS[agent]}")
    assert_alike(cli, "auc", 0.03)
