"""The `multiplier` kind: diagnoses a constrained training run from the Lagrange multiplier it reports."""
