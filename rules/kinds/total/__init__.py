"""The `total` kind: a budget on a sum over a sliding window."""
