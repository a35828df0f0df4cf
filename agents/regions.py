"""Named regions of a game's frame, such as its score digits. They cover the whole frame."""

import numpy as np

from agents.games import Game

Rectangle = tuple[int, int, int, int]
"""X0, Y0, X1 and Y1, inclusive, in the pixels of the frame that the agent sees."""

NAMED: dict[str, dict[str, Rectangle]] = {
    "seaquest": {
        "score": (0, 0, 83, 7),
        "lives": (0, 8, 83, 13),
        "surface": (0, 14, 83, 22),
        "water": (0, 23, 83, 63),
        "oxygen": (0, 64, 83, 70),
        "divers": (0, 71, 83, 75),
        "logo": (0, 76, 83, 83),
    },
    "enduro": {
        "sky": (0, 0, 83, 20),
        "road": (0, 21, 83, 61),
        "dashboard": (0, 62, 83, 77),
        "logo": (0, 78, 83, 83),
    },
    "mspacman": {
        "maze": (0, 0, 83, 68),
        "lives": (0, 69, 41, 73),
        "fruit": (42, 69, 83, 73),
        "score": (0, 74, 83, 83),
    },
    # The screen scrolls to keep Mario near its middle.
    "mario": {
        "status": (0, 0, 83, 10),
        "sky": (0, 11, 83, 37),
        "behind": (0, 38, 33, 72),
        "middle": (34, 38, 48, 72),
        "ahead": (49, 38, 83, 72),
        "ground": (0, 73, 83, 83),
    },
}
ROWS = ("top", "middle", "bottom")
COLUMNS = ("left", "centre", "right")


def regions_of(game: Game, height: int, width: int) -> dict[str, Rectangle]:
    """Return the regions of one of the study's games, or else a 3×3 grid."""
    name = "mario" if game.kind == "mario" else game.name
    if game.kind != "user" and name in NAMED:
        return dict(NAMED[name])
    grid = {}
    for row, row_name in enumerate(ROWS):
        for column, column_name in enumerate(COLUMNS):
            left, right = column * width // 3, (column + 1) * width // 3 - 1
            top, bottom = row * height // 3, (row + 1) * height // 3 - 1
            grid[f"{row_name}-{column_name}"] = left, top, right, bottom
    return grid


def pixels_of(rectangle: Rectangle, shape: tuple[int, ...]) -> np.ndarray:
    """Return a rectangle as (H,W) booleans, in a frame or a state of this shape."""
    left, top, right, bottom = rectangle
    pixels = np.zeros(shape[-2:], bool)
    pixels[top : bottom + 1, left : right + 1] = True
    return pixels


def fits(rectangle: Rectangle, shape: tuple[int, ...]) -> bool:
    """Tell whether a rectangle lies inside a frame, with its top left corner first."""
    left, top, right, bottom = rectangle
    return 0 <= left <= right < shape[-1] and 0 <= top <= bottom < shape[-2]
