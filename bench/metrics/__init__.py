"""The metrics, and all that a metric plugin needs to import."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bench.metrics.base import Case, Metric

__all__ = ["Case", "Metric"]


def __getattr__(name: str) -> Any:
    """Import torch only when it is wanted, so that listing the metrics is instant."""
    if name in __all__:
        from bench.metrics import base

        return getattr(base, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
