"""Writing the published agents' twins and real questions into the package.

`make twins` and `make questions` run this.
"""

import json
import sys

import numpy as np

from agents import find_game
from bench.datasets.preparing import prepared
from bench.files import to_npz, write_whole
from bench.settings import Truth, resolve_settings
from bench.truth.jobs import SHIPPED, ShippedCard, Twins, shipped_file
from bench.truth.questions import SHIPPED_QUESTIONS, RealCauses
from bench.truth.real import REAL_RULES
from bench.truth.rules import RULES
from bench.truth.training import STEPS

LONGER = {"mario": 7000}
"""Its narrow network needs these steps for half of the validation states to pass each rule."""


def ship_twins(name: str) -> None:
    """Train both twins of a game's default agent."""
    game = find_game(name)
    settings = resolve_settings("standard")
    steps = LONGER.get(game.name, STEPS)
    card_file = SHIPPED / f"{game.name}.json"
    card_file.unlink(missing_ok=True)  # Or the shipped twins would be loaded.
    with prepared(name, None, settings, cache=None, weights=None, jobs=None) as (data, scheduler):
        twins, cache = Twins(data, steps), scheduler.cache
        scheduler.run([twins], game.name)
    for twin, job in enumerate(twins.sources):
        write_whole(shipped_file(game.name, twin), to_npz(cache.read(job)))
    passed = cache.read(twins)["passed"]
    card = ShippedCard(
        agent=data.agent.digest,
        steps=steps,
        testset=data.trace.digest,
        certified=np.flatnonzero(passed[:-1].any(0)).tolist(),
        certified_when=np.flatnonzero(passed[-1]).tolist(),
    )
    write_whole(card_file, card.model_dump_json() + "\n")
    print(game.name, *(f"{rule.name} {twins.share(rule, cache):.0%}" for rule in RULES))


def ship_questions(env: str) -> None:
    """Ship the real causes and the background of an env such as `seaquest@strong`."""
    name, _, preset = env.partition("/")
    game, _, agent = name.partition("@")
    settings = resolve_settings(preset or "standard")
    with prepared(game, agent or None, settings, None, None, jobs=1) as (data, scheduler):
        _write_questions(data.trace.digest, None)  # Or the shipped ones would be loaded.
        jobs = [RealCauses(data, rule, Truth().states) for rule in REAL_RULES]
        scheduler.run(jobs, env)
    if not preset:  # A small test set's background takes no time to make.
        background = data.background
        write_whole(background.shipped_file, to_npz(scheduler.cache.read(background)))
    entry: dict[str, object] = {"env": env}
    for job in jobs:
        entry[job.rule] = {
            name: array.tolist() for name, array in scheduler.cache.read(job).items()
        }
    _write_questions(data.trace.digest, entry)
    print(env, *(f"{job.rule} {job.share(scheduler.cache):.0%}" for job in jobs))


def _write_questions(testset: str, entry: dict[str, object] | None) -> None:
    entries = json.loads(SHIPPED_QUESTIONS.read_bytes()) | {testset: entry}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items() if value]
    write_whole(SHIPPED_QUESTIONS, "{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    ship = {"twins": ship_twins, "questions": ship_questions}[sys.argv[1]]
    for argument in sys.argv[2:]:
        ship(argument)
