"""What the metrics share. docs/metrics.md has the formulas."""

VERSION = 1
"""Raise it when a definition changes: results of two versions never share a table."""

FRACTIONS = (0.25, 0.5, 1.0)
BUDGETS = (10, 25, 50)
