"""Code shared by the kinds that have no confidence bounds: sliding-window sums and ordered readings."""
