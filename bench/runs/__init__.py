"""One game of a run: planning its jobs, running them, and storing what they found."""
