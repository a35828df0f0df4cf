"""What the metrics share. docs/metrics.md has the formulas."""

VERSION = 1
"""Raise it when a definition changes: results of two versions never share a table."""

BUDGETS = (10, 25, 50)
