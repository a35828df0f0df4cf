"""Checks of stored results and of plugins: `verify`, `compare` and `check`."""
