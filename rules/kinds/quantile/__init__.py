"""The `quantile` kind: a limit on a percentile, such as the p99 of a latency."""
