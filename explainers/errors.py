class ExplainerError(ValueError):
    """An explainer's name or options are wrong. The message names the cause and the cure."""


class ContractError(AssertionError):
    """An explainer breaks the contract. The message says how to mend it."""
