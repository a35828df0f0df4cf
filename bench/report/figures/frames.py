"""Figures of the game's frames: the paper's Table 1 and Figure 4, the worst cases, and truth."""

import numpy as np
from matplotlib.figure import Figure
from scipy.ndimage import binary_dilation

from bench.errors import InputError
from bench.report.figures.sheet import Column, sheet
from bench.report.figures.style import overlaid
from bench.report.figures.view import View
from bench.store.gallery import Gallery

USUAL_STATES = 3
ZOOM = 3
"""Of a marked state, so that an outline can be thinner than its pixels."""
TRUE_COLOUR, DECOY_COLOUR = (0, 230, 170), (235, 235, 235)


def maps(view: View) -> Figure | None:
    if not (rows := view.pictured):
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
    columns = [Column("Frame", screens)]
    for row, gallery in rows:
        heats = [gallery.heat[_index(gallery, number)] / 255 for number in numbers]
        columns.append(Column(view.title(row), list(map(overlaid, screens, heats))))
    return sheet(columns, [view.state_title(first, _index(first, n)) for n in numbers], view.inches)


def worst_cases(view: View) -> Figure | None:
    """Each explainer's states with the lowest insertion@0.25 − deletion@0.25."""
    columns = [
        Column(
            view.title(row),
            [overlaid(gallery.screen(i), gallery.heat[i] / 255) for i in gallery.worst],
            notes=tuple(view.state_title(gallery, i) for i in gallery.worst),
        )
        for row, gallery in view.pictured
        if gallery.worst and not row.record.control
    ]
    if not columns:
        return None
    return sheet(columns, ["worst", "next"][: len(columns[0].pictures)], view.inches)


def state_and_reference(view: View) -> Figure | None:
    if not (rows := view.pictured):
        return None
    gallery, reference = rows[0][1], view.game.record.identity.conditions.reference
    live = (gallery.state != gallery.reference).any(0)
    images = {
        "What the agent sees (last channel)": gallery.state[-1],
        f"Reference ({reference})": gallery.reference[-1],
        f"Live pixels ({live.mean():.0%})": 200 * live,  # White would merge with the page.
    }
    screen = gallery.screen(0)
    columns = [Column("Frame", [screen])]
    for title, image in images.items():
        columns.append(Column(title, [_stretched(image, screen.shape[:2])]))
    return sheet(columns, [view.state_title(gallery, 0)], view.inches, legend=False)


def truth(view: View) -> Figure | None:
    """For each rule and twin, one state. True marks have a solid outline, decoys a dotted one."""
    rows = [(row, pictures) for row in view.game.rows if (pictures := row.pictures("truth"))]
    if not rows:
        return None
    first = rows[0][1]
    size = ZOOM * first["frames"].shape[1], ZOOM * first["frames"].shape[2]
    screens = [_stretched(frame, size) for frame in first["frames"]]
    lines = [(rule, twin) for rule in range(len(screens)) for twin in (0, 1)]

    def outlined(image: np.ndarray, rule: int, twin: int) -> np.ndarray:
        image, marks = image.copy(), first["truth"][rule]
        dots = (np.indices(size) // ZOOM).sum(0) % 2 == 0
        image[_outline(marks[1 - twin]) & dots] = DECOY_COLOUR
        image[_outline(marks[twin])] = TRUE_COLOUR
        return image

    title = "Solid: cause. Dotted: decoy"
    columns = [Column(title, [outlined(screens[rule], rule, twin) for rule, twin in lines])]
    for row, pictures in rows:
        heats = pictures["heat"] / 255
        drawn = [outlined(overlaid(screens[r], heats[r, twin]), r, twin) for r, twin in lines]
        columns.append(Column(view.title(row), drawn))
    titles = [f"{first['rules'][rule]}\ntwin {'AB'[twin]}" for rule, twin in lines]
    return sheet(columns, titles, view.inches)


def _index(gallery: Gallery, number: int) -> int:
    return gallery.numbers.tolist().index(number)


def _stretched(grey: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """From (H,W) to an RGB image of `size`."""
    rows, columns = (np.arange(new) * old // new for old, new in zip(grey.shape, size, strict=True))
    return np.dstack([grey[rows][:, columns].astype(np.uint8)] * 3)


def _outline(region: np.ndarray) -> np.ndarray:
    zoomed, square = np.kron(region, np.ones((ZOOM, ZOOM), bool)), np.ones((3, 3))
    return binary_dilation(zoomed, square, 2 * ZOOM) & ~binary_dilation(zoomed, square, ZOOM)
