"""Try an explainer's settings on the validation split. It never reads a test state.

python tests/benchmarks/tune.py seaquest lime 100 '{}' '{"segmenter": "stock"}'
"""

import argparse
import json
import time

import pandas as pd

import agents
import explainers
from agents.policies.sources import default_cache
from agents.references import to_float
from bench.engine import measures
from bench.engine.cache import Cache
from bench.engine.scheduler import Scheduler
from bench.engine.setup import Samples
from bench.engine.subject import Subject
from bench.engine.unit import isolated
from bench.settings import resolve_settings
from bench.testsets.export import prepare
from explainers.maps import as_map


def main(env, name, count, trials, device):
    cache = Cache(default_cache())
    subject, scheduler = (
        Subject.load(agents.find_game(env), None, None, cache.folder),
        Scheduler(cache),
    )
    data = prepare(subject, resolve_settings("quick"), scheduler)
    scheduler.run([data.train, data.valid], env)
    train, valid = (
        Samples(split["states"], split["actions"], device)
        for split in (cache.read(data.train.key), cache.read(data.valid.key))
    )
    policy, reference = subject.policy(device), data.reference(cache)
    for trial in trials:
        explainer = explainers.create(name, policy, reference, seed=42, **json.loads(trial))
        found, rows = {}, []
        if isinstance(explainer, explainers.LearnedExplainer):
            start = time.process_time()
            explainer.fit(train, valid)
            found["fit_seconds"] = time.process_time() - start
        if hasattr(explainer, "validation_loss"):
            found["loss"] = explainer.validation_loss(valid)
        for state, action in zip(valid.states[:count], valid.actions, strict=False):
            mask = explainer.outputs_mask
            drawn = explainer.explain(to_float(state).to(device), int(action))
            saliency = as_map(drawn, state.shape, mask)
            hidden = reference.of_pixels(state)
            scene = measures.Scene(policy, device, state, hidden, action, saliency, mask)
            row = measures.fidelity(scene) | measures.auc(scene, max_points=48)
            row["accuracy"] = row["predicted"] == action
            if hasattr(explainer, "segment"):
                row["segments"] = explainer.segment(to_float(state)).max() + 1
            rows.append(row)
        shown = ["accuracy", "mask_area", "insertion@0.25", "deletion@0.25", "segments"]
        found |= pd.DataFrame(rows).filter(shown).mean().to_dict()
        print(trial, *(f"{key} {value:.4f}" for key, value in found.items()), sep="  ", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env")
    parser.add_argument("name", help="an explainer")
    parser.add_argument("count", type=int, help="how many validation states to score")
    parser.add_argument("trials", nargs="+", help="options, as JSON")
    parser.add_argument("--device", default="cpu")
    with isolated():
        main(**vars(parser.parse_args()))
