"""`advise`: finds the score thresholds that best meet the constraints, by linear programming."""
