"""This module has the errors that explainers raise, and the cure for a name that is not known."""

from collections.abc import Iterable
from difflib import get_close_matches


class ExplainerError(ValueError):
    """An explainer's name or options are wrong. The message names the cause and the cure."""


class ContractError(AssertionError):
    """An explainer breaks the contract. The message says how to mend it."""


class UnsupportedAgentError(ValueError):
    """An explainer cannot apply to this agent.

    The message is the reason, as a clause such as "the agent has no gradients".
    """


def suggestion(name: str, known: Iterable[str], otherwise: str = "") -> str:
    """Suggest the name closest to a mistyped one. Failing that, give `otherwise` or a list."""
    choices = {choice.lower(): choice for choice in known}
    closest = get_close_matches(name.lower(), choices, n=1)
    if closest:
        return f"Did you mean {choices[closest[0]]!r}?"
    return otherwise or f"Choose from {', '.join(choices.values())}."
