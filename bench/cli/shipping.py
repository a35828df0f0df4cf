"""Writing the published agents' twins, real questions and fits into the package.

`make twins`, `make questions` and `make fits` run this.
"""

import json
import sys

import numpy as np

from agents import find_game
from bench.datasets.preparing import prepared
from bench.errors import RunError
from bench.files import Arrays, to_npz, write_whole
from bench.maps.rows import requested_rows
from bench.maps.spec import specify
from bench.maps.trial import SHIPPED as SHIPPED_FITS
from bench.maps.trial import Fit, ShippedFit, Trial, Variant
from bench.metrics.answers import Twin
from bench.settings import Truth, resolve_settings
from bench.truth.jobs import SHIPPED, ShippedCard, Twins, shipped_file
from bench.truth.questions import SHIPPED_QUESTIONS, RealCauses
from bench.truth.real import REAL_RULES
from bench.truth.rules import RULES, TWINS
from bench.truth.training import STEPS

LONGER = {"mario": 7000}
"""Its narrow network needs these steps for half of the validation states to pass each rule."""
LEARNED = "visionmask,fastshap"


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


def ship_fits(game: str) -> None:
    """Ship the first seed's fits for a game's default agent and its twins, where they lack.

    A fit that still holds is kept, since the published scores rest on it.
    """
    settings = resolve_settings("standard")
    with prepared(game, None, settings, cache=None, weights=None, jobs=None) as (data, scheduler):
        variants = [Variant(), *(Twin(Twins(data), twin) for twin in TWINS)]
        lacking = []
        for row in requested_rows(LEARNED, with_controls=False):
            spec = specify(row, game, settings, {}, scheduler.workers)
            for variant in variants:
                fit = Fit(Trial(data, spec, settings.seeds[0], variant=variant))
                if not fit.shipped:
                    lacking.append(fit)
        for failure in scheduler.run(lacking, game).values():
            raise RunError(failure.traceback)
    for fit in lacking:
        _write_fit(game, fit, scheduler.cache.read(fit))


def _write_fit(game: str, fit: Fit, arrays: Arrays) -> None:
    trial = fit.trial
    file = f"{game}.{trial.spec.label}.{trial.variant.name}.seed-{trial.seed}.safetensors"
    write_whole(SHIPPED_FITS / file, arrays["weights"].tobytes())
    entry = ShippedFit(
        file=file,
        made_for=fit.made_for,
        seconds=round(arrays["seconds"].item(), 1),
        hardware=arrays["hardware"].item(),
    )
    index = SHIPPED_FITS / "fits.json"
    entries = {each["file"]: each for each in json.loads(index.read_bytes())}
    entries[file] = entry.model_dump()
    write_whole(index, json.dumps([entries[name] for name in sorted(entries)], indent=1) + "\n")
    print(file, f"{entry.seconds} s")


if __name__ == "__main__":
    ship = {"twins": ship_twins, "questions": ship_questions, "fits": ship_fits}[sys.argv[1]]
    for argument in sys.argv[2:]:
        ship(argument)
