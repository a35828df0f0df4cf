"""Training Atari agents: what `train-agent` runs, and how the bundled ones were made."""
