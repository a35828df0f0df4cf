"""`train-agent` still imports `read_tensors` from here."""

from agents.policies.weights import read_tensors

__all__ = ["read_tensors"]
