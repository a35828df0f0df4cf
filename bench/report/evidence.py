"""Evidence is a stored question of truth, with one explainer's map and a map that is right."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from bench.files import Arrays
from bench.statistics.leaderboard import EnvLeaderboard
from bench.statistics.scores import RowScores
from bench.store.roles import REAL

PICTURED = ("truth", "real")
"""These metrics store pictures of their questions."""
LEGIBLE = 0.01
"""A smaller gap between two strengths shows neither in a picture nor in two decimals."""
SITUATIONS = {
    "one": "One planted mark causes the action, and the other is a decoy that the agent ignores.",
    "both": "Two planted marks cause the action only together, and the other two are decoys.",
    "either": "Either of two planted marks is enough for the action, and the other two are decoys.",
    "rival": "One planted mark calls for the action asked about, and the decoy for another action.",
    "frame": "The cause and the decoy are planted marks that each show in one frame of the stack.",
    "when": "A planted mark lies at one place in the oldest and the newest frame, and the agent "
    "heeds only one of the two.",
    "object": "Of two real objects, the cause matters more to the action than the decoy, whatever "
    "else is hidden.",
    "fine": "Of two small neighbouring patches, the cause matters more to the action than the "
    "decoy, whatever else is hidden.",
}
"""This says what each rule's questions look like."""


@dataclass(frozen=True)
class Evidence:
    """All of its images are (H,W). The frame and the maps are uint8, and the regions boolean."""

    rule: str
    is_real: bool
    frame: np.ndarray
    heat: np.ndarray
    causes: np.ndarray
    decoys: np.ndarray
    index: int | None = None
    """This is the question's place in its rule. It is None if the worst one was not stored."""
    action: str = ""
    score: float | None = None
    witness: str = ""
    """This is the title of an explainer that gets the question right, if one is known."""
    witness_heat: np.ndarray | None = None

    def strengths(self, heat: np.ndarray) -> tuple[float, float]:
        """Return what the test compares, from 0 to 1: a map on its weakest cause and best decoy."""
        measure = np.mean if self.is_real else np.max
        causes = [measure(heat[box]) / 255 for box in boxes(self.causes)]
        decoys = [measure(heat[box]) / 255 for box in boxes(self.decoys)]
        return float(min(causes)), float(max(decoys))

    def margin(self, heat: np.ndarray) -> float:
        """Return how much more a map gives the cause than the decoy."""
        cause, decoy = self.strengths(heat)
        return cause - decoy

    @property
    def is_visible(self) -> bool:
        """Say whether one picture can part the cause from the decoy. Under `when` it cannot."""
        return not np.array_equal(self.causes, self.decoys)

    @property
    def is_visibly_wrong(self) -> bool:
        """Say whether the answer is wrong, and no picture of it would suggest otherwise."""
        if self.score is None:
            return self.is_visible and self.margin(self.heat) < 0
        return self.score < 1 and self.margin(self.heat) < LEGIBLE

    @property
    def has_clear_witness(self) -> bool:
        """Say whether the picture of the explainer that is right shows that it is."""
        return self.witness_heat is not None and self.margin(self.witness_heat) >= LEGIBLE

    def what_to_see(self, title: str) -> str:
        """Describe the question, and how the explainer with that title got it wrong."""
        text = SITUATIONS[self.rule]
        if not self.is_visible:
            return text
        cause, decoy = self.strengths(self.heat)
        which = "the weaker cause" if len(boxes(self.causes)) > 1 else "the cause"
        if decoy - cause < LEGIBLE:
            text += f" The map by {title} marks the decoy as strongly as {which}."
        else:
            verb = "averages" if self.is_real else "peaks at"
            text += (
                f" On a scale from 0 to 1, the map by {title} {verb} {cause:.2f} on {which} and "
                f"{decoy:.2f} on the decoy."
            )
        if self.witness_heat is not None and self.has_clear_witness:
            cause, decoy = self.strengths(self.witness_heat)
            text += f" {self.witness} gets it right, with {cause:.2f} and {decoy:.2f}."
        return text


def boxes(regions: np.ndarray) -> list[tuple[slice, slice]]:
    """Return the rows and columns of each separate region of an (H,W) boolean image."""
    return ndimage.find_objects(ndimage.label(regions)[0])


@dataclass(frozen=True)
class Outline:
    """An outline is the rectangle of a cause or a decoy, with the centre of its name, in pixels."""

    name: str
    rows: slice
    columns: slice
    x: float
    y: float


def outlines(causes: np.ndarray, decoys: np.ndarray) -> list[Outline]:
    """Outline each region, and name it above or below, wherever the name covers less."""
    height, width = causes.shape
    half_width, line = round(width / 12), round(height / 12)
    taken = causes | decoys
    found = []
    for name, regions in (("decoy", decoys), ("cause", causes)):
        for rows, columns in boxes(regions):
            x = np.clip((columns.start + columns.stop) // 2, half_width, width - half_width).item()
            strip = taken[:, x - half_width : x + half_width]
            tops = [top for top in (rows.start - line, rows.stop) if 0 <= top <= height - line]
            covered = {top: strip[top : top + line].sum() for top in tops}
            top = min(covered, key=covered.__getitem__, default=rows.start)
            strip[top : top + line] = True
            found.append(Outline(name, rows, columns, x, top + line / 2))
    return found


def worst_questions(row: RowScores) -> dict[str, Evidence]:
    """Return a row's worst question under each rule. Older results have none."""
    found = {}
    for metric in PICTURED:
        arrays = row.pictures(metric) or {}
        for place, rule in enumerate(arrays["rules"] if "worst_heat" in arrays else []):
            found[str(rule)] = _worst(arrays, place, metric == "real")
    return found


def first_questions(row: RowScores) -> dict[str, list[Evidence]]:
    """Return a row's answers to the two opposite questions about each rule's first state."""
    found = {}
    for metric in PICTURED:
        arrays = row.pictures(metric) or {}
        for place, rule in enumerate(arrays.get("rules", [])):
            found[str(rule)] = _first(arrays, place, metric == "real")
    return found


def evidence_for(board: EnvLeaderboard, label: str, column_name: str) -> Evidence | None:
    """Return a stored question that a row got wrong in a column of truth, if there is one."""
    row = board.env.row(label)
    stored = list(worst_questions(row).values())
    stored += [question for pair in first_questions(row).values() for question in pair]
    wrong = [question for question in stored if question.is_visibly_wrong]
    if column_name == REAL:
        real = [question for question in wrong if question.is_real]
        return min(real, key=lambda q: board.summary(label, f"{REAL}@{q.rule}").mean, default=None)
    return next((each for each in wrong if each.rule == board.columns[column_name].rule), None)


def _worst(arrays: Arrays, place: int, is_real: bool) -> Evidence:
    witness = str(arrays["witness"][place])
    return Evidence(
        rule=str(arrays["rules"][place]),
        is_real=is_real,
        frame=arrays["worst_frame"][place],
        heat=arrays["worst_heat"][place],
        causes=arrays["worst_causes"][place],
        decoys=arrays["worst_decoys"][place],
        index=int(arrays["worst_index"][place]),
        action=str(arrays["worst_action"][place]),
        score=float(arrays["worst_score"][place]),
        witness=witness,
        witness_heat=arrays["witness_heat"][place] if witness else None,
    )


def _first(arrays: Arrays, place: int, is_real: bool) -> list[Evidence]:
    """Return the two opposite questions about a rule's first state."""
    rule = str(arrays["rules"][place])
    frame, heats, marks = (arrays[name][place] for name in ("frames", "heat", "truth"))
    return [
        Evidence(rule, is_real, frame, heats[twin], marks[twin], marks[1 - twin]) for twin in (0, 1)
    ]
