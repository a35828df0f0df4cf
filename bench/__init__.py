"""Compare saliency explainers on real agents. Start with `evaluate`."""

# ruff: noqa: F401

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.datasets.states import States, load_states
    from bench.run.results import Results, load_results
    from bench.run.running import evaluate
    from bench.truth.questions import Question, load_questions
    from bench.viewing.live import Explanation, explain
    from bench.viewing.reliance import reliance

_MODULES = {
    "Explanation": "viewing.live",
    "explain": "viewing.live",
    "Question": "truth.questions",
    "load_questions": "truth.questions",
    "Results": "run.results",
    "States": "datasets.states",
    "evaluate": "run.running",
    "load_results": "run.results",
    "load_states": "datasets.states",
    "reliance": "viewing.reliance",
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    """Import torch only when it is wanted."""
    if name in _MODULES:
        from bench.cli.launch import require_our_packages

        require_our_packages()
        globals()[name] = getattr(import_module(f"bench.{_MODULES[name]}"), name)
        return globals()[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
