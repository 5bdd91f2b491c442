"""The `divergence` kind: how far a proxy, such as a judge's score, lies from the ground truth."""
