"""Text for pdflatex, and how much room it takes."""

import unicodedata
from dataclasses import dataclass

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
"""Widths in Computer Modern, rounded up. Times is narrower. Any other character takes `WIDE`."""
WIDE, CODE_POINT = 0.78, 5.0


@dataclass(frozen=True)
class Box:
    """The content of a cell: its LaTeX, its width in ems, and its number of lines."""

    latex: str = ""
    width: float = 0
    lines: int = 1


def escape(text: str) -> str:
    """Text that pdflatex prints as it stands. What its default fonts lack becomes a code point."""
    characters = unicodedata.normalize("NFC", text)
    escaped = "".join(_known(c) or f"{{[}}U+{ord(c):04X}]\\allowbreak{{}}" for c in characters)
    return escaped if "--" in text else escaped.replace("-{}", "-")


def width(text: str) -> float:
    """In ems."""
    return sum(EMS.get(c, WIDE) if _known(c) else CODE_POINT for c in text)


def box(text: str, limit: float = 14) -> Box:
    """Broken into lines of at most `limit` ems, at spaces where it can be."""
    lines = [""]
    for word in unicodedata.normalize("NFC", text).split():
        if lines[-1] and width(f"{lines[-1]} {word}") > limit and word not in "↑↓":
            lines.append("")
        for character in f" {word}" if lines[-1] else word:
            if lines[-1] and width(lines[-1] + character) > limit and word not in "↑↓":
                lines.append("")
            lines[-1] += character
    latex = r"\\".join(map(escape, lines))
    if len(lines) > 1:
        latex = rf"\begin{{tabular}}[c]{{@{{}}l@{{}}}}{latex}\end{{tabular}}"
    return Box(latex, max(map(width, lines)), len(lines))


def _known(character: str) -> str:
    """Its LaTeX; empty if the default fonts lack it."""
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
