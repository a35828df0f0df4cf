"""The one place that says whether two results are of the same thing.

Two pieces of code are the same if all that is recorded of them is equal, but for rounding in their
fingerprints. Between envs, only what no env decides has to be equal.
"""

from collections.abc import Collection
from typing import Any

from bench.identity import Identity
from bench.store.records import Conditions

SHARED_BY_ENVS = {
    "split": "split",
    "target": "target",
    "states": "state count",
    "reference": "reference",
    "max_points": "curve.max_points",
}


def same(ours: Identity, theirs: Identity) -> bool:
    """Tell whether two explainers' or two metrics' results on one env may be joined."""
    if ours.recomputed != theirs.recomputed:
        return False
    return same_definition(ours, theirs) and _answer_alike(ours, theirs, across_envs=False)


def same_definition(ours: Identity, theirs: Identity) -> bool:
    """Tell whether two are the same in all that is known without running them."""
    return _facts(ours) == _facts(theirs)


def same_across_envs(ours: Identity, theirs: Identity, set_by_game: Collection[str] = ()) -> bool:
    """Tell whether two explainers' or two metrics' results on different envs may be averaged.

    The options in `set_by_game` may differ, because a preset gave each game its own.
    """
    if getattr(ours, "is_file", False) and getattr(theirs, "is_file", False):
        return _facts(ours, "name", "source") == _facts(theirs, "name", "source")
    if _facts(ours, "options", "inputs") != _facts(theirs, "options", "inputs"):
        return False
    names = {*ours.options, *theirs.options}
    unlike = {name for name in names if ours.options.get(name) != theirs.options.get(name)}
    if unlike or (set_by_game and ours.inputs != theirs.inputs):
        return unlike <= set(set_by_game)
    if ours.built_in:  # Its inputs, such as twins, are made anew for each env and each CPU.
        return True
    return ours.inputs == theirs.inputs and _answer_alike(ours, theirs, across_envs=True)


def differences(ours: Conditions, theirs: Conditions, same_env: bool = True) -> list[str]:
    """Say what keeps two records from sharing a table. Two envs' digests differ as a rule."""
    found = []
    for name, title in SHARED_BY_ENVS.items():
        if getattr(ours, name) != getattr(theirs, name):
            found.append(f"{title} ({getattr(ours, name)}, not {getattr(theirs, name)})")
    if not same_env:
        return found
    answers = ours.agent_fingerprint, theirs.agent_fingerprint
    acts_alike = not (answers[0] and answers[1]) or answers[0].matches(answers[1])
    # Each of these follows from the one before, so only the first is named.
    if not _same_digest(ours, theirs, "game_fingerprint"):
        found.append("game")
    elif not (_same_digest(ours, theirs, "agent") and acts_alike):
        found.append("agent")
    elif not _same_digest(ours, theirs, "testset"):
        found.append("test set")
    elif not (found or _same_digest(ours, theirs, "reference_digest")):
        found.append("reference image")
    return found


def _facts(identity: Identity, *left_out: str) -> dict[str, Any]:
    left_out += ("fingerprint", "recomputed", "is_file")
    if identity.built_in:  # Our own code is known by its version.
        left_out += ("source",)
    return {name: value for name, value in identity if name not in left_out}


def _answer_alike(ours: Identity, theirs: Identity, across_envs: bool) -> bool:
    """A user's code whose record has no fingerprint is never taken for code that has one."""
    if ours.fingerprint and theirs.fingerprint:
        return ours.fingerprint.matches(theirs.fingerprint, across_envs)
    return ours.fingerprint is theirs.fingerprint


def _same_digest(ours: Conditions, theirs: Conditions, name: str) -> bool:
    """An empty digest is not known yet, and format 1 gave a user's agent another."""
    own = getattr(ours, name)
    other = getattr(theirs, name)
    if own == other or not (own and other):
        return True
    return ours.in_format_1.get(name) == other or theirs.in_format_1.get(name) == own
