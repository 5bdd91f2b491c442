"""Keeps the join's output, so that events can be read again after they were counted."""
