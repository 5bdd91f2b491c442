"""Spans of time: where they start, their alpha, and how their sums are stored and queried."""
