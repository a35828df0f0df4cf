"""These figures are sheets of the game's screens, with maps or marks drawn over them.

They include the paper's Table 1 and Figure 4, the worst cases, and truth.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from PIL.ImageColor import getrgb

from bench.errors import InputError
from bench.report.evidence import Evidence, boxes, first_questions, worst_questions
from bench.report.figures.style import (
    CAUSE_COLOUR,
    DECOY_COLOUR,
    View,
    heat_legend,
    overlaid,
    wrapped,
)
from bench.store.folders import Gallery

USUAL_STATES = 3
OUTLINE_KEY = "Solid green: cause. Dotted white: decoy."


def maps(view: View) -> Figure | None:
    """Draw every row's maps of the same few states."""
    if not (rows := view.galleries):
        return None
    first = rows[0][1]
    numbers = view.states or first.numbers[first.drawn[:USUAL_STATES]].tolist()
    stored = set.intersection(*(set(gallery.numbers.tolist()) for _, gallery in rows))
    if missing := [number for number in numbers if number not in stored]:
        raise InputError(
            f"The results have no picture of state {missing[0]}. Choose --states from "
            f"{', '.join(map(str, sorted(stored)))}, or draw any state with `explain`."
        )
    screens = [first.screen(_index(first, number)) for number in numbers]
    columns = [PictureColumn("Frame", screens)]
    for row, gallery in rows:
        heats = [gallery.heat[_index(gallery, number)] / 255 for number in numbers]
        columns.append(PictureColumn(view.title(row), list(map(overlaid, screens, heats))))
    return sheet(columns, [view.state_title(first, _index(first, n)) for n in numbers], view.inches)


def worst_cases(view: View) -> Figure | None:
    """Draw each explainer's states with the lowest insertion@0.25 − deletion@0.25."""
    columns = [
        PictureColumn(
            view.title(row),
            [overlaid(gallery.screen(i), gallery.heat[i] / 255) for i in gallery.worst],
            notes=tuple(view.state_title(gallery, i) for i in gallery.worst),
        )
        for row, gallery in view.galleries
        if gallery.worst and row.kind == "explainer"
    ]
    if not columns:
        return None
    return sheet(columns, ["worst", "next"][: len(columns[0].pictures)], view.inches)


def state_and_reference(view: View) -> Figure | None:
    """Draw one state as the agent sees it, the reference, and where the two differ."""
    if not (rows := view.galleries):
        return None
    _, gallery = rows[0]
    reference = view.env.record.identity.conditions.reference
    live = (gallery.state != gallery.reference).any(0)
    images = {
        "What the agent sees (last channel)": gallery.state[-1],
        f"Reference ({reference})": gallery.reference[-1],
        f"Live pixels ({live.mean():.0%})": 200 * live,  # White would merge with the page.
    }
    screen = gallery.screen(0)
    columns = [PictureColumn("Frame", [screen])]
    for title, image in images.items():
        columns.append(PictureColumn(title, [_stretched(image, screen.shape[:2])]))
    return sheet(columns, [view.state_title(gallery, 0)], view.inches, legend=False)


def truth(view: View) -> Figure | None:
    """Draw each rule's first state, with every row's answers to its two opposite questions."""
    rows = [(row, found) for row in view.env.rows if (found := first_questions(row))]
    if not rows:
        return None
    pairs = {rule: pair for _, found in rows for rule, pair in found.items() if pair[0].is_visible}
    lines = [(rule, twin) for rule in _chosen_rules(view, pairs) for twin in (0, 1)]
    states = [_outlined(pairs[rule][twin], with_map=False) for rule, twin in lines]
    columns = [PictureColumn("State", states)]
    blank = np.full_like(states[0], 255)
    for row, found in rows:
        drawn = [_outlined(found[rule][twin]) if rule in found else blank for rule, twin in lines]
        columns.append(PictureColumn(view.title(row), drawn))
    titles = []
    for rule, twin in lines:
        asked = "action" if pairs[rule][twin].is_real else "twin"
        titles.append(f"{rule}\n{asked} {'AB'[twin]}")
    return sheet(columns, titles, view.inches, key=OUTLINE_KEY)


def questions(view: View) -> Figure | None:
    """Draw each explainer's worst question under each rule, with its number and its outcome."""
    rows = [(row, found) for row in view.env.explainers if (found := worst_questions(row))]
    if not rows:
        return None
    examples = {rule: question for _, found in rows for rule, question in found.items()}
    rules = _chosen_rules(view, examples)
    blank = np.full_like(_outlined(examples[rules[0]]), 255)
    columns = []
    for row, found in rows:
        pictures = [_outlined(found[rule]) if rule in found else blank for rule in rules]
        notes = tuple(_note(found[rule]) if rule in found else "" for rule in rules)
        columns.append(PictureColumn(view.title(row), pictures, notes))
    return sheet(columns, rules, view.inches, key=OUTLINE_KEY)


def _note(question: Evidence) -> str:
    return f"question {question.index}\n{'right' if question.score == 1 else 'not right'}"


def _chosen_rules(view: View, stored: Collection[str]) -> list[str]:
    """Return the rules that a view asks for, or all that are stored."""
    for rule in view.rules:
        if rule not in stored:
            raise InputError(
                f"These rows have no picture under the rule {rule!r}. Choose --rules from "
                f"{', '.join(stored)}."
            )
    return list(view.rules or stored)


def _outlined(question: Evidence, with_map: bool = True) -> np.ndarray:
    """Draw a question's frame, with solid outlines on causes and dotted ones on decoys."""
    image = np.dstack([question.frame] * 3)
    if with_map:
        image = overlaid(image, question.heat / 255)
    dots = np.indices(question.frame.shape).sum(0) % 2 == 0
    image[_outline(question.decoys) & dots] = getrgb(DECOY_COLOUR)
    image[_outline(question.causes)] = getrgb(CAUSE_COLOUR)
    return image


def _index(gallery: Gallery, number: int) -> int:
    """Return the place in a gallery of the state with that number in the test set."""
    return gallery.numbers.tolist().index(number)


def _stretched(grey: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Stretch an (H,W) grey image to an RGB image of the given size."""
    rows, columns = (np.arange(new) * old // new for old, new in zip(grey.shape, size, strict=True))
    return np.dstack([grey[rows][:, columns].astype(np.uint8)] * 3)


def _outline(regions: np.ndarray) -> np.ndarray:
    """Return a thin ring around each rectangle of an (H,W) image."""
    rings = np.zeros(regions.shape, bool)
    for rows, columns in boxes(regions):
        top, left = max(rows.start - 1, 0), max(columns.start - 1, 0)
        rings[top : rows.stop + 1, left : columns.stop + 1] = True
    return rings & ~regions


# A sheet's measures are in inches.
NARROWEST = 0.56
WIDEST = 1.3
GAP = 0.03
TEXT_LINE = 0.105
LETTER = 0.052
LEGEND = 0.32
FONT_SIZE = 6
FEWEST_LETTERS = 6


@dataclass(frozen=True)
class PictureColumn:
    title: str
    pictures: list[np.ndarray]
    """The column has an (h,w,3) image for each line of the sheet."""
    notes: tuple[str, ...] = ()
    """Each picture may have a text under it."""


def sheet(
    columns: list[PictureColumn],
    lines: list[str],
    inches: float,
    legend: bool = True,
    key: str = "",
) -> Figure:
    """Arrange pictures of one size in a grid that is so many inches wide.

    `lines` are the titles on the left. Columns that do not fit go on in a block below. `key`
    stands beside the legend.
    """
    height, width = columns[0].pictures[0].shape[:2]
    lines = [_fitted(title, NARROWEST * height / width) for title in lines]
    margin = _text_height(lines) + GAP
    blocks = math.ceil(len(columns) / int((inches - margin) / NARROWEST))
    across = math.ceil(len(columns) / blocks)
    step = min((inches - margin) / across, WIDEST)
    tall = (step - GAP) * height / width
    down = tall + GAP
    notes = []
    for column in columns:
        notes += [_fitted(note, step) for note in column.notes]
    if notes:
        down += _text_height(notes) + GAP

    titles = [wrapped(column.title, int(step / LETTER)) for column in columns]
    head = _text_height(titles) + 2 * GAP
    block_height = head + len(lines) * down
    total = blocks * block_height + (LEGEND if legend else 0)
    figure = Figure(figsize=(inches, total))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, inches), ylim=(total, 0), autoscale_on=False)
    axes.set_axis_off()

    def write(x: float, y: float, text: str, va: str, rotation: int = 0) -> None:
        axes.text(x, y, text, size=FONT_SIZE, ha="center", va=va, rotation=rotation)

    for block, start in enumerate(range(0, len(columns), across)):
        shown = columns[start : start + across]
        top = block * block_height + head
        scale = width / (step - GAP)
        image = _tiled(shown, round(down * scale), round(step * scale))
        extent = margin, margin + len(shown) * step, top + len(lines) * down, top
        axes.imshow(image, extent=extent, interpolation="none", aspect="auto")
        for line, title in enumerate(lines):
            write(margin / 2, top + line * down + tall / 2, title, "center", rotation=90)
        for place, column in enumerate(shown):
            middle = margin + place * step + (step - GAP) / 2
            write(middle, top - GAP, titles[start + place], "bottom")
            for line, note in enumerate(column.notes):
                write(middle, top + line * down + tall + GAP, _fitted(note, step), "top")
    if legend:
        corner = (margin + 0.15) / inches, (LEGEND - 0.1) / total, 1.3 / inches, 0.06 / total
        heat_legend(figure, figure.add_axes(corner))
        axes.text(margin + 1.95, total - LEGEND + 0.03, wrapped(key, 20), size=FONT_SIZE, va="top")
    return figure


def _fitted(text: str, inches: float) -> str:
    """Wrap each line of a text, so that it does not run into its neighbour's.

    An action such as `right+run+jump` may break after a plus.
    """
    letters = max(int(inches / LETTER), FEWEST_LETTERS)
    lines = text.replace("+", "+ ").splitlines()
    return "\n".join(wrapped(line, letters) for line in lines).replace("+ ", "+")


def _text_height(texts: list[str]) -> float:
    """Return the height in inches of the text that has the most lines."""
    return TEXT_LINE * max(len(text.splitlines()) for text in texts)


def _tiled(columns: list[PictureColumn], down: int, step: int) -> np.ndarray:
    """Paste the pictures into one image, which is far quicker to draw than many."""
    image = np.full((len(columns[0].pictures) * down, len(columns) * step, 3), 255, np.uint8)
    for place, column in enumerate(columns):
        for line, picture in enumerate(column.pictures):
            height, width = picture.shape[:2]
            image[line * down :, place * step :][:height, :width] = picture
    return image
