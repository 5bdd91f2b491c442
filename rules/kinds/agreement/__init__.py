"""The `agreement` kind: how well a proxy ranks events as the ground truth does."""
