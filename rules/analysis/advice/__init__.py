"""Which thresholds on a score would meet the constraints best, as a linear program over their mixtures."""
