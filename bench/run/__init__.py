"""A run: what it is asked to do, its plan, its work and its records. Start at `running`."""
