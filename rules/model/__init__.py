"""The types that kinds and the engine share: constraints, evidence, slices and verdicts."""
