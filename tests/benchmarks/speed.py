"""Each of our paths beside its peer, on the same real Seaquest state and one thread.

Each pair must give the same result. Nothing here asserts a time. The floor for RISE is 7 times
TorchRay's speed.
"""

from functools import cache

import numpy as np
import pytest
import torch

import agents
import bench
import explainers
from bench.jobs.process import isolated
from bench.metrics.curves import curves
from explainers.wrappers import LowPrecision
from tests import peers

STATES = 3


@cache
def samples():
    data = bench.load_states("seaquest", states=STATES)
    return list(zip(data.states, data.references, data.actions.tolist(), strict=True))


@cache
def policy(layout=torch.channels_last):
    return agents.load_agent("seaquest").to(memory_format=layout)


def plain():
    """Peers get the network as Stable-Baselines3 holds it."""
    return policy(torch.contiguous_format)


SALIENCY = np.random.RandomState(0).rand(84, 84)
ORDER = np.argsort(-SALIENCY, axis=None)


def our_curves(state, reference, action):
    rank, live = np.argsort(ORDER).reshape(84, 84), (state != reference).any(0).numpy()
    return curves(explainers.Overlays(policy(), state, reference), action, rank, live)[:, 1:]


def ours(name, step=1):
    def explain(state, reference, action):
        saliency = explainers.create(name, policy(), reference).explain(state, action)
        return np.asarray(saliency)[::step, ::step]

    return explain


@cache
def masks():
    return torch.cat([*explainers.create("rise", None, torch.zeros(1)).masks(84, 84)])


def stock_lime(state, reference, action):
    segments = explainers.create("lime", None, reference).segment(state)
    return peers.stock_lime(plain(), state, reference, action, segments, 1000, seed=0)


PATHS = {
    "curves": {
        "ours": our_curves,
        "loop": lambda *sample: peers.looped_curves(plain(), *sample, ORDER),
        "batched loop": lambda *sample: peers.looped_curves(plain(), *sample, ORDER, 128),
    },
    "rise": {
        "ours": ours("rise"),
        "torchray": lambda *sample: peers.torchray_rise(plain(), *sample, masks()),
    },
    "lime": {"ours": ours("lime"), "stock": stock_lime},
    "greydanus": {
        "ours": ours("greydanus", step=5),
        "loop": lambda s, r, a: peers.one_probe_at_a_time(plain(), s, a, peers.greydanus_score),
    },
    "sarfa": {
        "ours": ours("sarfa", step=5),
        "loop": lambda s, r, a: peers.one_probe_at_a_time(plain(), s, a, peers.sarfa_score),
    },
}


@pytest.mark.parametrize(("work", "path"), [(w, path) for w in PATHS for path in PATHS[w]])
def test_path(benchmark, work, path):
    benchmark.group = work
    masks()
    with isolated():
        expected = [PATHS[work]["ours"](*sample) for sample in samples()]
        plain()
        found = benchmark.pedantic(
            lambda: [PATHS[work][path](*sample) for sample in samples()],
            rounds=3 if path == "ours" else 1,
        )
    np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max(), rtol=0)


@pytest.mark.skipif(not torch.cpu._is_avx512_bf16_supported(), reason="this CPU has no bfloat16")
def test_rise_in_bfloat16(benchmark):
    def reduced(state, reference, action):
        rise = explainers.create("rise", LowPrecision(policy(), "bfloat16"), reference)
        return rise.explain(state, action)

    benchmark.group = "rise"
    with isolated():
        found = benchmark.pedantic(lambda: [reduced(*sample) for sample in samples()], rounds=3)
        for sample, saliency in zip(samples(), found, strict=True):
            assert np.corrcoef(saliency.ravel(), ours("rise")(*sample).ravel())[0, 1] > 0.99
