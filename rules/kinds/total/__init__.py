"""The `total` kind."""
