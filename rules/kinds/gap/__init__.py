"""The `gap` kind."""
