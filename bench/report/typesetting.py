"""This module escapes and measures text for pdflatex, and lays it out as tables that fit.

The tables need only the booktabs package.
"""

import math
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "-": "-{}",
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "–": "--",
    "—": "---",
    "‘": "`{}",  # noqa: RUF001
    "’": "'",
    "“": "``",
    "”": "''",
    "…": r"\dots{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
    "œ": r"\oe{}",
    "Œ": r"\OE{}",
}
MATHS = {
    "−": "-",
    "²": "^2",
    "³": "^3",
    "±": r"\pm",
    "×": r"\times",
    "·": r"\cdot",
    "≤": r"\leq",
    "≥": r"\geq",
    "∞": r"\infty",
    "↑": r"\uparrow",
    "↓": r"\downarrow",
    "→": r"\rightarrow",
    "†": r"\dagger",
    "‡": r"\ddagger",
    "§": r"\mathsection",
    "¶": r"\mathparagraph",
    "µ": r"\mu",
    **{
        letter: "\\" + unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
        for letter in "αβγδεζηθικλμνξπρστυφχψω"
    },
    **{
        letter: "\\" + unicodedata.name(letter).split()[-1].title().replace("Lamda", "Lambda")
        for letter in "ΓΔΘΛΞΠΣΥΦΨΩ"
    },
}
ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
EMS = {
    **dict.fromkeys("il.,:;'!|[]", 0.28),
    **dict.fromkeys(" fjI-", 0.34),
    **dict.fromkeys("rst()", 0.39),
    **dict.fromkeys("ce", 0.45),
    **dict.fromkeys("0123456789agoz/*–↑↓†‡§", 0.5),
    **dict.fromkeys("bdhknpquvxySJ", 0.56),
    **dict.fromkeys("mM%#", 0.9),
    **dict.fromkeys("W—…∞→", 1.03),
}
"""These are widths in Computer Modern, rounded up. Times is narrower."""
OTHER_EMS = 0.78
"""Any other character that the fonts have is taken to be this wide."""
CODE_POINT_EMS = 5.0


@dataclass(frozen=True)
class Box:
    """A box is the content of a cell: its LaTeX, its width in ems, and its number of lines."""

    latex: str = ""
    width: float = 0
    lines: float = 1


def escape(text: str) -> str:
    """Escape text so that pdflatex prints it as it stands, or else as code points."""
    escaped = ""
    for character in unicodedata.normalize("NFC", text):
        escaped += _latex_of(character) or f"{{[}}U+{ord(character):04X}]\\allowbreak{{}}"
    # Hyphens need parting only where TeX would join them into a dash.
    return escaped if "--" in text else escaped.replace("-{}", "-")


def width(text: str) -> float:
    """Estimate the width of a text, in ems."""
    return sum(EMS.get(each, OTHER_EMS) if _latex_of(each) else CODE_POINT_EMS for each in text)


def box(text: str, limit: float = 14) -> Box:
    """Break text into lines of at most `limit` ems, at spaces where that is possible."""
    lines = [""]
    for word in unicodedata.normalize("NFC", text).split():
        if lines[-1] and width(f"{lines[-1]} {word}") > limit and word not in "↑↓":
            lines.append("")
        spaced = f" {word}" if lines[-1] else word
        for character in spaced:
            if lines[-1] and width(lines[-1] + character) > limit and word not in "↑↓":
                lines.append("")
            lines[-1] += character
    latex = r"\\".join(map(escape, lines))
    if len(lines) > 1:
        latex = rf"\begin{{tabular}}[c]{{@{{}}l@{{}}}}{latex}\end{{tabular}}"
    return Box(latex, max(map(width, lines)), len(lines))


def _latex_of(character: str) -> str:
    """Return a character's LaTeX, or nothing if the default fonts lack the character."""
    if character in ESCAPES:
        return ESCAPES[character]
    if character in MATHS:
        return f"${MATHS[character]}$"
    if " " <= character <= "~" or ("À" <= character <= "ÿ" and character not in "ÐðÞþ"):
        return character
    parts = unicodedata.normalize("NFD", character)
    letter, accent = parts[0], parts[1:]
    if letter.isascii() and accent in ACCENTS:
        return f"\\{ACCENTS[accent]}{{{letter}}}"
    return ""


WIDTHS = {"column": 229.0, "page": 469.0}
"""These widths are in points, in a two-column article. Most conferences' are a little wider."""
HEIGHT = 530.0
POINTS_PER_EM = {9: 9.25, 8: 8.5, 7: 7.97}
"""An em has this many points at each font size. Computer Modern is wider at small sizes."""
SMALLEST = min(POINTS_PER_EM)
PADDING = 3
"""A cell has this many points of space on each side."""
FLOATS_AT_ONCE = 12
"""LaTeX can hold only so many back."""


@dataclass(frozen=True)
class Line:
    boxes: list[Box]
    ruled: bool = False
    """This is true if a rule goes above the line."""
    spans: bool = False
    """This is true if the line's one box lies across all the columns."""
    section: Box | None = None
    """This says where the line belongs. It goes above the line if that opens a later page."""

    @property
    def height(self) -> float:
        rule = 0.7 if self.ruled else 0
        return max(box.lines for box in self.boxes) + rule


@dataclass(frozen=True)
class Grid:
    """A grid is one `tabular`: some columns of names, and then the columns of scores."""

    head: list[Box]
    body: list[Line]
    name_columns: int
    """This many columns hold names. They are repeated when the grid is split."""
    groups: list[str]
    """Each column of scores has a heading that it shares with its neighbours, or an empty one."""
    alignment: str = ""
    """Each column of scores has a letter for its alignment. By default, all are left."""

    def points(self, size: int) -> float:
        """Estimate the grid's width in points, at a font size."""
        lines = [self.head, *(line.boxes for line in self.body if not line.spans)]
        ems = sum(max(box.width for box in column) for column in zip(*lines, strict=True))
        return ems * POINTS_PER_EM[size] + 2 * PADDING * (len(self.head) - 1)

    @property
    def height(self) -> float:
        """Estimate the grid's height, in lines of text."""
        head: float = max(box.lines for box in self.head)
        if any(self.groups):
            head += 1.7
        return 2 + head + sum(line.height for line in self.body)

    def with_columns(self, start: int, stop: int) -> "Grid":
        """Return the grid with its names and only a slice of its columns of scores."""

        def kept(boxes: list[Box]) -> list[Box]:
            return boxes[: self.name_columns] + boxes[self.name_columns :][start:stop]

        body = [replace(line, boxes=kept(line.boxes)) for line in self.body]
        groups = self.groups[start:stop]
        alignment = self.alignment[start:stop]
        return Grid(kept(self.head), body, self.name_columns, groups, alignment)

    def latex(self) -> list[str]:
        figures = self.alignment or "l" * len(self.groups)
        lines = [rf"\begin{{tabular}}{{@{{}}{'l' * self.name_columns}{figures}@{{}}}}", r"\toprule"]
        lines += [*self._groups(), _joined([box.latex for box in self.head])]
        for index, line in enumerate(self.body):
            if line.ruled or index == 0:
                lines.append(r"\midrule")
            cells = [box.latex for box in line.boxes]
            if line.spans:
                cells = [rf"\multicolumn{{{len(self.head)}}}{{@{{}}l}}{{{cells[0]}}}"]
            lines.append(_joined(cells))
        return [*lines, r"\bottomrule", r"\end{tabular}"]

    def _groups(self) -> list[str]:
        """Write the line of shared headings and the rules under them, if there are any."""
        cells = [""] * self.name_columns
        rules = ""
        place = self.name_columns
        for name, members in groupby(self.groups):
            count = len(list(members))
            cells.append(rf"\multicolumn{{{count}}}{{c}}{{{escape(name)}}}")
            if name:
                rules += rf"\cmidrule(lr){{{place + 1}-{place + count}}}"
            place += count
        return [_joined(cells), rules] if rules else []


def floats(
    name: str, grids: list[Grid], caption: str, span: str = "page", size: int = SMALLEST
) -> list[str]:
    """Write as many floats as the grids need. The first has the caption and label `tab:NAME`."""
    leading = size + 1.5
    caption_lines = 1 + math.ceil(11 * width(caption) / WIDTHS[span])
    first_room = (HEIGHT - 12 * caption_lines) / leading
    later_room = (HEIGHT - 12 * 2) / leading

    kind = "table*" if span == "page" else "table"
    style = rf"\centering\fontsize{{{size}}}{{{leading}}}\selectfont"
    title = rf"\caption{{{escape(caption)}}}\label{{tab:{name}}}"
    lines = []
    for count, parts in enumerate(_down_pages(grids, first_room, later_room), 1):
        lines += [rf"\begin{{{kind}}}[tp]", title, r"\smallskip"]
        lines.append(rf"{style}\setlength{{\tabcolsep}}{{{PADDING}pt}}")
        for index, part in enumerate(parts):
            if index > 0:
                lines.append(r"\par\medskip")
            lines += part.latex()
        lines.append(rf"\end{{{kind}}}")
        if count % FLOATS_AT_ONCE == 0:
            lines.append(r"\clearpage")
        title = rf"\caption{{Table~\ref{{tab:{name}}}, continued.}}"
    return lines


def _down_pages(grids: list[Grid], first_room: float, later_room: float) -> list[list[Grid]]:
    """Share the grids out among pages, given the lines of room on the first and on the others.

    A grid is split only if a page of its own would not hold it, or if it opens the first page.
    """
    pages: list[list[Grid]] = [[]]
    room = first_room
    for grid in grids:
        if pages[-1] and room < grid.height <= later_room:
            pages.append([])
            room = later_room
        while grid.body:
            lines = _first_lines(grid, room)
            if not lines and not pages[-1]:
                lines = grid.body[:1]  # It is too tall for any page, and must go somewhere.
            if lines:
                part = replace(grid, body=lines)
                pages[-1].append(part)
                room -= part.height
                grid = replace(grid, body=_under_their_section(grid.body[len(lines) :]))
            if grid.body:
                pages.append([])
                room = later_room
    return pages


def across_pages(grid: Grid) -> Iterator[Grid]:
    """Split a grid into the fewest parts that fit a page's width, of about equal size."""
    total = len(grid.groups)
    for count in range(1, total + 1):
        step = math.ceil(total / count)
        parts = [grid.with_columns(start, start + step) for start in range(0, total, step)]
        if step == 1 or all(part.points(SMALLEST) <= WIDTHS["page"] for part in parts):
            yield from parts
            return


def document(*parts: list[str]) -> str:
    """Join lists of lines into a file that a paper can input."""
    lines = [r"% Needs \usepackage{booktabs}."]
    for part in parts:
        lines += part
    return "\n".join(lines) + "\n"


def _first_lines(grid: Grid, room: float) -> list[Line]:
    """Return as many of a grid's lines as fit the room, without ending on a heading."""
    room -= replace(grid, body=[]).height
    for index, line in enumerate(grid.body):
        room -= line.height
        if room < 0:
            ends_in_a_heading = index > 0 and grid.body[index - 1].spans
            return grid.body[: index - 1] if ends_in_a_heading else grid.body[:index]
    return grid.body


def _under_their_section(lines: list[Line]) -> list[Line]:
    """Put the first line's section above lines that go on to another page."""
    if not lines or not lines[0].section:
        return lines
    return [Line([lines[0].section], spans=True), replace(lines[0], section=None), *lines[1:]]


def _joined(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"
