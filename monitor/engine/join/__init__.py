"""Drops repeats and joins labels to their events."""

from monitor.engine.join.joiner import Joiner

__all__ = ["Joiner"]
