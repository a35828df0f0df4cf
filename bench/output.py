"""Printing to a stream whose encoding lacks some of our signs, as Windows' does."""

import codecs
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager

PLAIN = {"−": "-", "–": "-", "×": "x", "±": "+/-", "…": "...", "↑": "^", "↓": "v", "’": "'"}


def _in_plain_text(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    signs = error.object[error.start : error.end]
    return "".join(PLAIN.get(sign) or ascii(sign)[1:-1] for sign in signs), error.end


codecs.register_error("plain_text", _in_plain_text)


@contextmanager
def plain_output() -> Iterator[None]:
    """Print a sign that the encoding lacks as its nearest in ASCII, or else as an escape."""
    stream = sys.stdout
    if not isinstance(stream, io.TextIOWrapper):
        yield
        return
    errors = stream.errors
    stream.reconfigure(errors="plain_text")
    try:
        yield
    finally:
        stream.reconfigure(errors=errors)
