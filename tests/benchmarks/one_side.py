"""Times RISE and the curves on stored states, with whichever release is on Python's path.

python one_side.py GAME STATES.npz RESULTS.npz
"""

import ctypes
import inspect
import sys
import time

import numpy as np
import torch

import agents
import explainers
from bench.metrics.curves import curves
from bench.metrics.ranking import ranks

MAX_POINTS = 512


def timed(work, samples):
    """The results, and the mean seconds after a warm-up."""
    work(*samples[0])
    start = time.process_time()
    results = [np.asarray(work(*sample)) for sample in samples]
    return np.stack(results), (time.process_time() - start) / len(samples)


def main(game, source, target):
    torch.set_num_threads(1)
    for setting, size in ((-1, 256), (-3, 32)):  # As in both releases' workers: see mallopt(3).
        ctypes.CDLL(None).mallopt(setting, size * 2**20)
    policy, stored = agents.load_agent(game), np.load(source)
    states, references = torch.tensor(stored["states"]), torch.tensor(stored["references"])
    by_state = {state.numpy().tobytes(): r for state, r in zip(states, references, strict=True)}
    rise = explainers.create("rise", policy, lambda state: by_state[state.numpy().tobytes()])
    samples = list(zip(states, stored["actions"].tolist(), strict=True))
    maps, rise_seconds = timed(rise.explain, samples)

    def both_curves(state, action):
        reference = rise.reference(state)
        rank = ranks((state - reference).abs().amax(0).numpy(), state.numpy())
        live = (state != reference).any(0).numpy()
        overlays = explainers.Overlays(policy, state, reference)
        if "overlays" in inspect.signature(curves).parameters:
            return curves(overlays, action, rank, live, MAX_POINTS)

        def probability(masks):
            return overlays.logits(torch.from_numpy(masks)).double().softmax(1)[:, action].numpy()

        return curves(probability, rank, live, MAX_POINTS)

    found, curve_seconds = timed(both_curves, samples)
    np.savez(target, rise=maps, curves=found, seconds=[rise_seconds, curve_seconds])


if __name__ == "__main__":
    main(*sys.argv[1:])
