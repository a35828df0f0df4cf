"""CUDA graphs. A GPU runs the NatureCNN's kernels faster than Python can launch them."""

from collections.abc import Callable

import torch

CALLS_BEFORE_RECORDING = 3
"""These pick cuDNN's kernels and create the optimizer's state, which a graph cannot do."""


class Graphed:
    """Calls `work`, which on a GPU is recorded once and then replayed.

    So whatever changes between calls must be in tensors that are written in place.
    """

    def __init__(self, work: Callable[[], None], device: str) -> None:
        self.work, self.device = work, torch.device(device)
        self.calls = 0

    def __call__(self) -> None:
        if self.device.type != "cuda":
            self.work()
            return
        with torch.cuda.device(self.device):
            if self.calls == 0:
                self.stream, self.graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            if self.calls == CALLS_BEFORE_RECORDING:
                with torch.cuda.graph(self.graph, stream=self.stream):
                    self.work()
            if self.calls < CALLS_BEFORE_RECORDING:
                self._rehearse()
            else:
                self.graph.replay()
        self.calls += 1

    def _rehearse(self) -> None:
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            self.work()
        torch.cuda.synchronize()
