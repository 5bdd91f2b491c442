"""Runs one constraint: filters and slices its events, and keeps its incidents and verdicts."""
