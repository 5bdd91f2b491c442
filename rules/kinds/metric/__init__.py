"""The `metric` kind: a limit on a named metric of a classifier or a regressor."""
