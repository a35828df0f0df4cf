"""The harness: test sets, metrics, the engine that runs them, and reports."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.testsets.export import load_states

__all__ = ["load_states"]


def __getattr__(name: str) -> Any:
    """Import torch only when states are wanted."""
    if name == "load_states":
        from bench.launch import require_our_packages

        require_our_packages()
        from bench.testsets.export import load_states

        return load_states
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
