"""The share of each path's time that goes to the policy's own layers, by torch's profiler."""

import time

from torch.profiler import profile

from bench.engine.unit import isolated
from tests.benchmarks.speed import PATHS, samples

LAYERS = {"aten::conv2d", "aten::baddbmm", "aten::linear", "aten::relu", "aten::relu_"}
"""`baddbmm` is the first convolution, where that is applied to the masks."""


def share(path):
    path(*samples()[0])
    with profile() as profiler:
        start = time.perf_counter()
        for sample in samples():
            path(*sample)
        seconds = time.perf_counter() - start
    inside = sum(event.cpu_time_total for event in profiler.events() if event.name in LAYERS)
    return inside / 1e6 / seconds, seconds / len(samples())


if __name__ == "__main__":
    with isolated():
        for work, paths in PATHS.items():
            print("{}: {:.0%} of {:.3f} s per state".format(work, *share(paths["ours"])))
