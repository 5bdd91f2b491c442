"""Alerts about guardband's own faults."""
