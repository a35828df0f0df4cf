"""What a run stores under results/. Reports and comparisons are made from this alone."""
