"""Where messages go."""

import sys

from rich.console import Console


def plain_console() -> Console:
    """Prints users' text as it is, never as markup. A notebook gets lines, as a log does."""
    is_terminal = sys.stdout.isatty()
    return Console(
        markup=False,
        emoji=False,
        highlight=False,
        force_jupyter=False,
        force_terminal=is_terminal,
        soft_wrap=not is_terminal,
    )
