"""A list may be given as text with commas, as a sequence, or as its only item."""

from collections.abc import Iterable
from typing import Any


def comma_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def as_list(given: Any) -> list[Any]:
    """Return the items of text with commas or of a sequence, or a list of one thing."""
    if isinstance(given, str):
        return comma_list(given)
    return list(given) if isinstance(given, Iterable) and not callable(given) else [given]
