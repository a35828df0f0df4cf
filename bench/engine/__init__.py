"""Runs the benchmark as cached units of work: collect, fit, explain, score, time."""
