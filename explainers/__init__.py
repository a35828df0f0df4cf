"""This package holds saliency methods for any `nn.Module`, and all that a plugin imports."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from explainers.errors import ContractError, ExplainerError, UnsupportedAgentError
from explainers.registry import create

if TYPE_CHECKING:
    from explainers.base import Explainer, LearnedExplainer
    from explainers.contract import check
    from explainers.masking import Overlays, overlay
    from explainers.targets import log_odds

__all__ = [
    "ContractError",
    "Explainer",
    "ExplainerError",
    "LearnedExplainer",
    "Overlays",
    "UnsupportedAgentError",
    "check",
    "create",
    "log_odds",
    "overlay",
]

_LAZY_MODULES = {
    "Explainer": "base",
    "LearnedExplainer": "base",
    "check": "contract",
    "Overlays": "masking",
    "overlay": "masking",
    "log_odds": "targets",
}


def __getattr__(name: str) -> Any:
    """Import torch only when it is wanted, so that listing the explainers is instant."""
    if name in _LAZY_MODULES:
        return getattr(import_module(f"explainers.{_LAZY_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
