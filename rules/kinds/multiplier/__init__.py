"""The `multiplier` kind."""
