"""The one error that games and agents raise."""


class AgentError(ValueError):
    """A game or an agent cannot be used. The message names the cause and the cure."""
