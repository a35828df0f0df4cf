"""Compare saliency explainers on real agents. Start with `evaluate`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.datasets.states import States, load_states
    from bench.results import Results, load_results
    from bench.run import evaluate
    from bench.swaps import reliance
    from bench.truth.questions import Question, load_questions

__all__ = [
    "Question",
    "Results",
    "States",
    "evaluate",
    "load_questions",
    "load_results",
    "load_states",
    "reliance",
]

_MODULES = {
    "Question": "truth.questions",
    "load_questions": "truth.questions",
    "Results": "results",
    "States": "datasets.states",
    "evaluate": "run",
    "load_results": "results",
    "load_states": "datasets.states",
    "reliance": "swaps",
}


def __getattr__(name: str) -> Any:
    """Import torch only when it is wanted."""
    if name in _MODULES:
        from bench.launch import require_our_packages

        require_our_packages()
        return getattr(import_module(f"bench.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
