"""Marks: small black and white squares, and where they go in a state."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Literal, Self

import numpy as np

from agents.games import Game
from explainers.maps import FRAME, channels_per_frame

SIDE, SPACING = 6, 13
"""In a FRAME×FRAME state, a mark is SIDE pixels wide, and centres are at least SPACING apart."""

# Each is half white, so that all are equally bright. The rule `both` is the hardest to learn, so it
# has the patterns that one filter finds wherever they fall.
NAMES = "abcdefghi"
DRAWINGS = """
    ##..##  .####.  ######  #.#.#.  #.#.#.  ######  .#..##  ###...  ###...
    ##..##  #....#  ......  #.#.#.  .#.#.#  ######  #..##.  ###...  ###...
    ..#...  #.#..#  ######  #.#.#.  #.#.#.  ######  ..##..  ###...  ###...
    ...#..  #..#.#  ......  #.#.#.  .#.#.#  ......  .##..#  ...###  ###...
    ##..##  #....#  ######  #.#.#.  #.#.#.  ......  ##..##  ...###  ###...
    ##..##  .####.  ......  #.#.#.  .#.#.#  ......  #..##.  ...###  ###...
"""

Place = tuple[int, int]
"""The row and column of a mark's top left pixel."""


@dataclass(frozen=True)
class Mark:
    """A pattern, and the frames of the stack that it is painted on."""

    name: str
    frames: Literal["all", "oldest", "newest"] = "all"


def scale_of(shape: tuple[int, ...]) -> int:
    """Return how much larger marks are in such a state. A fraction would blur their patterns."""
    return max(1, round(min(shape[-2:]) / FRAME))


def squares(places: Sequence[Sequence[int]], side: int, shape: tuple[int, ...]) -> np.ndarray:
    """Return the (n,H,W) pixels of n squares, given their top left corners."""
    regions = np.zeros((len(places), *shape[-2:]), bool)
    for region, (row, column) in zip(regions, places, strict=True):
        region[row : row + side, column : column + side] = True
    return regions


@cache
def pattern(name: str, scale: int) -> np.ndarray:
    """Return a mark's uint8 square, with each cell drawn `scale` pixels wide."""
    rows = DRAWINGS.split()[NAMES.index(name) :: len(NAMES)]
    cells = np.array([[255 * (cell == "#") for cell in row] for row in rows], np.uint8)
    return cells.repeat(scale, axis=0).repeat(scale, axis=1)


@dataclass(frozen=True)
class Canvas:
    """The (C,H,W) shape of a game's states, and the rows and columns of its play area.

    Outside the play area the background reference equals the state, so a mark there could not
    be masked out.
    """

    shape: tuple[int, ...]
    rows: range
    columns: range
    channels_per_frame: int = 0
    """It is 0 if the game does not say."""

    @classmethod
    def of(cls, game: Game, shape: tuple[int, ...]) -> Self:
        _, height, width = shape
        rows, columns = game.play_area.within(height, width) if game.play_area else np.s_[:, :]
        return cls(shape, range(height)[rows], range(width)[columns], game.channels_per_frame)

    @property
    def scale(self) -> int:
        return scale_of(self.shape)

    @property
    def side(self) -> int:
        return SIDE * self.scale

    @property
    def capacity(self) -> int:
        """How many marks are sure to fit, wherever the earlier ones fell."""
        blocked = 2 * SPACING * self.scale - 1
        corners = (max(0, len(span) - self.side + 1) for span in (self.rows, self.columns))
        return math.prod(math.ceil(count / blocked) for count in corners)

    def scatter(self, count: int, random: np.random.RandomState) -> list[Place]:
        """Draw random places for `count` marks, which must not exceed the capacity."""
        spacing = SPACING * self.scale
        places: list[Place] = []
        while len(places) < count:
            row = random.randint(self.rows.start, self.rows.stop - self.side + 1)
            column = random.randint(self.columns.start, self.columns.stop - self.side + 1)
            if all(max(abs(row - r), abs(column - c)) >= spacing for r, c in places):
                places.append((row, column))
        random.shuffle(places)  # The later ones were pushed towards the edges.
        return places

    def paint(self, state: np.ndarray, marks: Iterable[tuple[Mark, Place]]) -> np.ndarray:
        """Return a copy of a uint8 (C,H,W) state with the marks on it."""
        marked = state.copy()
        depth = channels_per_frame(len(state), self)
        channels = {"all": slice(None), "oldest": slice(0, depth), "newest": slice(-depth, None)}
        for mark, (row, column) in marks:
            square = slice(row, row + self.side), slice(column, column + self.side)
            marked[channels[mark.frames], *square] = pattern(mark.name, self.scale)
        return marked

    def regions(self, places: list[Place]) -> np.ndarray:
        """Return the (n,H,W) pixels that each of n marks covers."""
        return squares(places, self.side, self.shape)
