"""The `divergence` kind."""
