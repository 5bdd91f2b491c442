"""Timings and simulations. `python -m benchmarks` runs them all and rewrites the pages of figures."""
