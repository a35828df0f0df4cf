"""Our figures beside the study's, and whether its claims hold. Its figures are data files."""
