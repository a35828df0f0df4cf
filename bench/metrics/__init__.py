"""Pure functions from maps and outputs to scores, and from scores to intervals."""
