"""The `agreement` kind."""
