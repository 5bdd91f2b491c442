"""The `quantile` kind."""
