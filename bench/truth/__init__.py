"""Ground truth: twin copies of an agent, taught to heed different marks. See docs/truth.md."""
