"""The pieces of a LaTeX table. They need only booktabs."""

import unicodedata

LINES_PER_FLOAT = 56
"""What fits the height of an article's page."""
ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "–": "--",
    "-": "-{}",
    "[": "{[}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
}

Tabular = list[str]


def escape(text: str) -> str:
    """Text that pdflatex prints as it stands. What its default fonts lack becomes a code point."""

    def one(character: str) -> str:
        if character in ESCAPES:
            return ESCAPES[character]
        if " " <= character <= "~" or ("À" <= character <= "ÿ" and character not in "ÐðÞþ"):
            return character
        return f"{{[}}U+{ord(character):04X}]"

    escaped = "".join(map(one, unicodedata.normalize("NFC", text)))
    return escaped if "--" in text else escaped.replace("-{}", "-")


def line(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def tabular(columns: int, lines: list[str]) -> Tabular:
    """Two columns of names, then `columns` of figures."""
    opening = rf"\begin{{tabular}}{{ll{'c' * columns}}}"
    return [opening, r"\toprule", *lines, r"\bottomrule", r"\end{tabular}"]


def floats(name: str, tabulars: list[Tabular], caption: str) -> list[str]:
    """As many `table*` floats as the tabulars need. The first has the label `tab:NAME`."""
    bodies: list[list[str]] = []
    for each in tabulars:
        if bodies and len(bodies[-1]) + len(each) <= LINES_PER_FLOAT:
            bodies[-1] += [r"\par\medskip", *each]
        else:
            bodies.append(list(each))
    lines, closing = [], rf"\caption{{{caption}}}\label{{tab:{name}}}"
    for body in bodies:
        lines += [r"\begin{table*}[tp]", r"\centering\scriptsize\setlength{\tabcolsep}{4pt}", *body]
        lines += [closing, r"\end{table*}"]
        closing = rf"\caption{{Table~\ref{{tab:{name}}}, continued.}}"
    return lines


def document(*parts: list[str]) -> str:
    r"""A file to `\input`."""
    return "\n".join([r"% Needs \usepackage{booktabs}.", *(x for p in parts for x in p)]) + "\n"
