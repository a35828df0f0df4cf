"""Making maps: which explainers a run has, how each is fitted, and the job that calls it."""
