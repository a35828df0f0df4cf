"""A column's role says how reports use it: as a headline, for a verdict, or for a caution.

Roles are kept here and not in the records, so a published record gets today's words and
thresholds without being computed again. docs/statistics.md gives the reason for each threshold.
"""

from dataclasses import dataclass
from typing import Literal

Inflation = Literal["steering", "overshoot"]
"""These are the ways in which a map can raise a score without being a better explanation."""
HeadlineKind = Literal["ranking", "truth", "study", "budget", "context", "cost"]

PREDICTION = "prediction"
"""This column ranks the explainers."""
FITTED = "fitted"
"""This built-in is made for `prediction`, to show how much room is left. It is never ranked."""
PLANTED, REAL = "pointing", "real"
"""These are the columns of the two tests of truth."""
PLANTED_TEST, REAL_TEST, AUDIT = "planted causes", "real causes", "the audit"
"""Sentences call the tests this."""
CHANCE = 0.5
"""A map that ignores the agent has this score in both tests."""
RIGHT = 0.75
"""This is halfway between a right method's 1 and chance."""
STEERING_OVER_CONTROLS = 0.25
"""A quarter of the states is enough to account for the usual gaps in accuracy."""
OVERSHOOT = 0.1
"""This much of the action's probability is enough to account for the usual gaps in insertion."""
CLEAR_TIME_RATIO = 1.5
"""A time has no interval, and a repeat can move it by a third. So closer times tie."""


@dataclass(frozen=True)
class Headline:
    """A headline is one of the few columns that summaries show."""

    kind: HeadlineKind
    """Summaries lead with the `ranking` score and `truth`, and then have the `study`'s scores.

    A `budget` score stands in where those were not measured, and `context` is shown beside them.
    """
    terminal_title: str
    title: str
    """The page and its sentences call the column this."""


@dataclass(frozen=True)
class Check:
    """A check is a test on a column's score that a right method cannot fail."""

    test: str
    """The check is a part of this test."""
    subject: str
    """This tells a reader what the score is."""
    fails: Literal["above", "below"]
    threshold: float
    fault: str
    """These few words describe a method that fails."""
    implied_by: str = ""
    """Failing the check of this other column explains failing this one."""
    passing_counts: bool = True
    """This is false if passing is no merit, and so goes unsaid."""


@dataclass(frozen=True)
class Remark:
    """A remark is made on a method whose mean passes a threshold. It is no verdict."""

    when: Literal["above", "below"]
    threshold: float
    text: str
    """The text may use the score's {mean}, {n} and {count}, and the highest {control} score."""
    over_controls: bool = False
    """This is true if the threshold is counted from the highest control's score."""
    reveals: Inflation | None = None
    """The remark puts this caution on the method's scores in the columns that it can inflate."""


@dataclass(frozen=True)
class Role:
    """A role is all that reports know of a column beyond what its record says."""

    headline: Headline | None = None
    check: Check | None = None
    remark: Remark | None = None
    inflated_by: tuple[Inflation, ...] = ()
    cost_unit: Literal["seconds", "queries"] | None = None
    """If the column is the cost of explaining one state, this is its unit."""
    in_latex: bool = True
    """This is false for a variant that the report's LaTeX tables leave out."""
    ranks: bool = True
    """This is false for a score that only describes, and so earns no bold, rank or caution."""
    optional: bool = False
    """This is true if the column is left out where no row has a score in it."""
    judged: bool = False
    """This is true if `validity.csv` compares the column's ranking with that by truth."""
    can_fail: bool = True
    """This is false if a value on a bound is no success or failure, and so is not a share."""


def _pointing(at: str, threshold: float, fault: str, implied_by: str = "pointing@one") -> Role:
    return Role(
        check=Check(PLANTED_TEST, f"Pointing at {at}", "below", threshold, fault, implied_by)
    )


_STEERING: tuple[Inflation, ...] = ("steering",)
_BOTH: tuple[Inflation, ...] = ("steering", "overshoot")
_LOCALIZATIONS = [
    "localization",
    *(f"localization@{rule}" for rule in ("one", "both", "either", "rival", "frame")),
]

ROLES = {
    # Reports list headlines, verdicts and remarks in the order of this table.
    PREDICTION: Role(Headline("ranking", "prediction", "Prediction"), judged=True, can_fail=False),
    PLANTED: Role(Headline("truth", "planted", "Planted")),
    "pointing@one": _pointing("a single cause", RIGHT, "cannot tell a cause from a decoy", ""),
    REAL: Role(
        Headline("truth", "real", "Real"),
        Check(
            REAL_TEST,
            "Preferring a real cause to a decoy",
            "below",
            RIGHT,
            "misses real causes",
            implied_by="real@constant",
        ),
    ),
    "real@constant": Role(
        check=Check(
            REAL_TEST,
            "The share of constant maps",
            "above",
            0.5,
            "constant maps",
            implied_by="degenerate",
            passing_counts=False,
        ),
        optional=True,
    ),
    "insertion@0.25": Role(
        Headline("study", "ins@.25", "Insertion"), inflated_by=_BOTH, judged=True
    ),
    "deletion@0.25": Role(Headline("study", "del@.25", "Deletion"), judged=True),
    "agreement@25": Role(
        Headline("budget", "agree@25", "Agreement"), inflated_by=_STEERING, judged=True
    ),
    "distance@25": Role(Headline("budget", "dist@25", "Distance"), judged=True),
    "accuracy": Role(
        Headline("context", "accuracy", "Accuracy"), inflated_by=_STEERING, judged=True
    ),
    "mask_area": Role(Headline("context", "area", "Area"), can_fail=False),
    "seconds_per_state": Role(
        Headline("cost", "s/state", "Seconds per state"), cost_unit="seconds"
    ),
    "queries_per_state": Role(cost_unit="queries"),
    **dict.fromkeys(["insertion@0.5", "insertion@1.0"], Role(inflated_by=_BOTH)),
    **dict.fromkeys(["agreement@10", "agreement@50"], Role(inflated_by=_STEERING)),
    **dict.fromkeys(["precision", "recall", "f1"], Role(inflated_by=_STEERING)),
    **dict.fromkeys(
        ["precision_all", "recall_all", "f1_all", "f1_harmonic", "accuracy_ovr"],
        Role(inflated_by=_STEERING, in_latex=False),
    ),
    **dict.fromkeys(["frame_insertion@0.25", "frame_deletion@0.25"], Role(in_latex=False)),
    **dict.fromkeys(_LOCALIZATIONS, Role(ranks=False)),
    # Each threshold is halfway between a right method's 1 and the score of the fault that it is
    # named for: chance's 0.5, or 0.75 for finding one of two joint causes.
    "pointing@both": _pointing("two causes that are both needed", 0.875, "misses joint causes"),
    "pointing@either": _pointing(
        "two causes of which either is enough", RIGHT, "misses redundant causes"
    ),
    "pointing@rival": _pointing("the cause of the action asked about", RIGHT, "ignores the action"),
    "pointing@frame": _pointing(
        "a cause in one frame of the stack", RIGHT, "misses a cause that shows in one frame"
    ),
    "pointing@when": Role(
        check=Check(
            PLANTED_TEST,
            "Pointing at the frame that matters",
            "below",
            RIGHT,
            "blames the wrong frame",
        ),
        optional=True,
    ),
    # The threshold is halfway between a right method's 0 and chance's 0.5.
    "blind_share": Role(
        check=Check(
            AUDIT, "The share of top pixels in a blind half", "above", 0.25, "marks unseen pixels"
        )
    ),
    # Beyond the threshold, half of the ranks' variance is shared with an unrelated agent's map.
    "randomization": Role(
        check=Check(AUDIT, "Likeness to a random agent's map", "above", 0.7, "ignores the weights")
    ),
    "steering": Role(
        remark=Remark(
            "above",
            STEERING_OVER_CONTROLS,
            "Asked about an action not taken, its mask brings that action about on {mean:.0%} of "
            "states, and a control's on at most {control:.0%}.",
            over_controls=True,
            reveals="steering",
        )
    ),
    "overshoot": Role(
        remark=Remark(
            "above",
            OVERSHOOT,
            "Its insertion@1.0 exceeds the agent's own confidence by {mean:.2f}.",
            reveals="overshoot",
        )
    ),
    "degenerate": Role(
        check=Check(
            AUDIT,
            "The share of constant maps",
            "above",
            0.5,
            "constant maps",
            passing_counts=False,
        ),
        remark=Remark("above", 0, "Gives a constant map on {count:g} of {n:,} states."),
    ),
    "stability": Role(
        remark=Remark(
            "below", 0.5, "Changes under noise of one grey level (rank correlation {mean:.2f})."
        )
    ),
}
NO_ROLE = Role()


def is_beyond(value: float, side: Literal["above", "below"], threshold: float) -> bool:
    """Say whether a value lies on the given side of a threshold. NaN lies on neither."""
    return value > threshold if side == "above" else value < threshold
