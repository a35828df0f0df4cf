"""Jobs, their cache, and running them. Nothing here knows of games, explainers or metrics."""
