"""The `metric` kind."""
