"""Times each explainer beside its peer, and each feature beside the passes that it makes.

    python -m tests.benchmarks.speed [explainers | features] [AGENT ...]

All times are CPU seconds on one thread. It prints Markdown, and exits 1 if an explainer is slower
than its peer. docs/performance.md has the figures.
"""

import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections import Counter
from contextlib import redirect_stderr, suppress
from functools import partial
from pathlib import Path

import psutil
import torch

import bench
import explainers
from bench.jobs.process import isolated
from bench.metrics.curves import curves
from tests import peers
from tests.benchmarks import untuned

AGENTS = ["seaquest", *untuned.GAMES]
RISE_MASKS = 1000
LEAST_SECONDS = 0.5
"""Work is done twice, or for this long, and its best time counts. The first may load modules."""
NOISE = 1.05
"""An explainer is slower than its peer only if it takes this many times as long."""
SMALL, TRUST, LARGE = 10, 32, 2000


def sizes(states):
    """Return the options of a test set that has so many test states."""
    episodes = {"train_episodes": 1, "valid_episodes": 1, "test_episodes": 5, "max_steps": 500}
    counts = {"train": 40, "valid": 10, "test": states}
    if states < LARGE:
        episodes["max_steps"] = 50
    return {f"collect.{name}": value for name, value in (episodes | counts).items()}


def subject(agent):
    """Return the keywords that name an agent and its game."""
    if agent == "seaquest":
        return {"env": agent}
    file = untuned.__file__
    return {"env": f"{file}:{untuned.GAMES[agent]}", "agent": f"{file}:{agent}"}


def sample_of(agent, cache):
    """Return the agent, a test state, its reference and its action."""
    given = {"preset": "smoke"} if agent == "seaquest" else {"options": sizes(SMALL)}
    data = bench.load_states(**subject(agent), **given, states=1, cache=cache)
    return data.policy(0), data.states[0], data.references[0], int(data.actions[0])


def seconds_of_each(*works):
    """Return each work's best time. They take turns, so that a slow spell falls on them all."""
    times = [[] for _ in works]
    while sum(map(sum, times)) < LEAST_SECONDS * len(works) or len(times[0]) < 2:
        for work, own in zip(works, times, strict=True):
            start = time.process_time()
            with redirect_stderr(io.StringIO()):  # The `lime` package draws a bar.
                work()
            own.append(time.process_time() - start)
    return [min(own) for own in times]


def seconds(work):
    return seconds_of_each(work)[0]


def pass_seconds(policy, state):
    """Return the bare agent's time for one image of each kind that `untuned` tallies."""

    def forwards(images):
        with torch.no_grad():
            policy(images)

    def both_ways(images):
        torch.autograd.grad(policy(images.requires_grad_()).sum(), images)

    found = {"game": 1}
    for prefix, count in (("", 32), ("lone_", 1)):
        images = state.repeat(count, 1, 1, 1)
        layouts = images, images.contiguous(memory_format=torch.channels_last)
        for kind, work in (("pass", forwards), ("gradient", both_ways)):
            found[prefix + kind] = min(seconds(partial(work, each)) for each in layouts) / count
    return found


def peers_of(policy, state, reference, action):
    """Return each explainer's peer, as a function that does the same work."""
    sample = policy, state, reference, action
    segments = explainers.create("lime", None, reference).segment
    rise = explainers.create("rise", None, reference, masks=RISE_MASKS)
    masks = torch.cat([*rise.masks(*state.shape[1:])])
    scale = state.shape[1] / 84
    probes = partial(peers.one_probe_at_a_time, policy, state, action, stride=round(5 * scale))
    return {name: partial(peer, *sample) for name, peer in peers.CAPTUM.items()} | {
        "deeplift": partial(peers.captum_deeplift, *sample),
        "gradcam": partial(peers.captum_gradcam, *sample),
        "occlusion": partial(peers.captum_occlusion, *sample, round(8 * scale), round(4 * scale)),
        "kernel-shap": lambda: peers.captum_kernel_shap(*sample, segments(state), 1000, seed=0),
        "lime": lambda: peers.stock_lime(*sample, segments(state), 1000, seed=0),
        "rise": partial(peers.torchray_rise, *sample, masks),
        "greydanus": partial(probes, peers.greydanus_score),
        "sarfa": partial(probes, peers.sarfa_score),
    }


def one_map(agent, policy, state, reference):
    """Return the call of `bench.explain` that a user of the agent would write."""
    observation, image = ((255 * values).round().byte().numpy() for values in (state, reference))
    if agent in untuned.GAMES:
        policy = getattr(untuned, agent)()
        observation, _ = getattr(untuned, untuned.GAMES[agent])().reset(seed=0)
    return partial(bench.explain, policy, observation, reference=image)


def time_explainers(agent, folder):
    """Yield each explainer's name, its seconds, and those of its peer or else of its passes."""
    policy, state, reference, action = sample = sample_of(agent, folder / "cache")
    with isolated():
        for name, peer in peers_of(*sample).items():
            options = {"masks": RISE_MASKS} if name == "rise" else {}
            explainer = explainers.create(name, policy, reference, **options)
            with suppress(explainers.UnsupportedAgentError):  # DeepLIFT has no rule for an LSTM.
                yield name, *seconds_of_each(partial(explainer.explain, state, action), peer), True

        each = pass_seconds(policy, state)
        explainer = explainers.create("masked-gradients", policy, reference)
        ours = seconds(partial(explainer.explain, state, action))
        yield "masked-gradients", ours, explainer.options.samples * each["gradient"], False
        ours = seconds(one_map(agent, policy, state, reference))
        yield "bench.explain", ours, explainer.options.samples * each["gradient"], False

        live = (state != reference).any(0).numpy()
        rank = torch.randperm(live.size).view(live.shape).numpy()
        overlays = explainers.Overlays(policy, state, reference)
        ours = seconds(partial(curves, overlays, action, rank, live, 512))
        yield "curves", ours, 2 * min(live.sum() + 1, 512) * each["pass"], False


def features():
    """Yield each feature's name, its number of states, its command, its function and keywords."""
    scores = {"metrics": "prediction,fidelity,auc,budgets,counterfactual"}
    for states in (SMALL, LARGE):
        yield "states", states, ["export", "--to=states.npz"], "load_states", {}
        run = {"explainers": "gradient", **(scores if states == SMALL else {"metrics": "fidelity"})}
        yield "run", states, ["run"], "evaluate", run
    yield "reliance", SMALL, ["reliance"], "reliance", {"games": 1}
    yield "explain", SMALL, ["explain"], None, {"explainers": "masked-gradients", "states": None}
    yield "moments", SMALL, ["moments"], None, {"states": None}
    yield "trust", TRUST, ["trust"], None, {"states": None, "preset": None}


def time_features(agent, folder):
    """Yield each feature's name, size and door, with its seconds and those of its bare work."""
    policy, state, *_ = sample_of(agent, folder / "cache")
    with isolated():
        each = pass_seconds(policy, state)
    (preset := folder / "small.toml").write_text(f"states = {SMALL}")
    for name, states, command, function, own in features():
        given = subject(agent) | {"states": states, "cache": "cache", "jobs": 1}
        given |= {"preset": str(preset)} | own
        given = {key: value for key, value in given.items() if value}
        options = sizes(states) | {"curve.max_points": 32}
        flags = [f"--{key}={value}" for key, value in given.items()]
        flags += [f"--set={key}={value}" for key, value in options.items()]
        doors = {"command": ["-m", "bench", *command, *flags]}
        if function:
            doors["Python"] = [
                "-c",
                f"import bench; bench.{function}(**{given}, options={options})",
            ]
        if states == LARGE:  # The doors differ only in how they start, which the small size shows.
            del doors["Python" if name == "states" else "command"]
        for door, arguments in doors.items():
            place = folder / f"{name}-{states}-{door}"
            place.mkdir()
            if name not in ("states", "trust"):  # The others find the states in their cache.
                shutil.copytree(folder / f"states-{states}-command/cache", place / "cache")
            total = process_seconds(arguments, place)
            tallies = Counter()
            for line in (place / "tally").read_text().splitlines():
                kind, amount = line.split()
                tallies[kind] += float(amount)
            yield name, states, door, total, sum(each[kind] * tallies[kind] for kind in tallies)


def process_seconds(arguments, folder):
    """Run Python, and return its CPU seconds with those of all its workers."""
    variables = os.environ | {"TALLY": str(folder / "tally"), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *arguments]
    process = psutil.Popen(command, cwd=folder, env=variables, stdout=subprocess.DEVNULL)
    used = {}
    while process.poll() is None:
        try:
            for each in [process, *process.children(recursive=True)]:
                used[each.pid] = sum(each.cpu_times()[:2])
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.4)
    if process.returncode:
        sys.exit(f"This failed: {command}")
    return sum(used.values())


def line(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def main(words):
    warnings.simplefilter("ignore")
    parts = [part for part in ("explainers", "features") if part in words]
    agents = [agent for agent in AGENTS if agent in words] or AGENTS
    slower = []
    with tempfile.TemporaryDirectory() as scratch:
        if "explainers" in parts or not parts:
            line("agent", "work", "seconds", "beside", "its seconds", "times as fast")
            for agent in agents:
                for name, ours, theirs, is_peer in time_explainers(agent, Path(scratch)):
                    beside = "peer" if is_peer else "passes"
                    line(
                        agent, name, f"{ours:.3g}", beside, f"{theirs:.3g}", f"{theirs / ours:.2f}"
                    )
                    if is_peer and ours > NOISE * theirs:
                        slower.append(f"{name} on {agent}")
        if "features" in parts or not parts:
            line("agent", "feature", "states", "door", "seconds", "bare work", "ratio")
            for agent in (agent for agent in agents if agent in untuned.GAMES):
                folder = Path(scratch) / agent
                for *names, total, bare in time_features(agent, folder):
                    line(agent, *names, f"{total:.1f}", f"{bare:.1f}", f"{total / bare:.2f}")
    return f"Slower than the peer: {', '.join(slower)}" if slower else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
