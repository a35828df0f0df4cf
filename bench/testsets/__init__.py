"""Test sets: played once, stored as seeds and actions, and replayed for their states."""
