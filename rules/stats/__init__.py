"""Statistics on arrays: e-processes, confidence sequences and the sums that they are computed from."""
