"""Explains when a configured `window` holds too few events ever to reach a verdict."""

import math
from dataclasses import replace

from rules.core.quantities import DAY, HOUR, show_duration
from rules.core.safe_text import sentences
from rules.model.bounded_constraint import Bounded
from rules.model.constraint import Constraint
from rules.model.evidence import Context, Reading


def cure(events: float, per_second: float) -> str:
    """Advice on getting a window that holds this many events.

    Old time buckets expire whole, so a figure may cover only three quarters of the window.
    """
    seconds = events / per_second / 0.75
    unit = DAY if seconds > DAY else HOUR
    return (
        f"Raise `window` to {show_duration(math.ceil(seconds / unit) * unit)}, or remove it, so that a "
        "series with little traffic looks back further."
    )


def with_window_advice(reading: Reading, rule: Constraint, context: Context, now: float) -> Reading:
    """The reading, with a summary if the events that it needs will never fit in the window."""
    needs = reading.details.get("needs")
    if not (needs and reading.n and isinstance(rule, Bounded) and rule.window and context.timed):
        return reading
    if reading.since is None or (covered := now - reading.since) < rule.window / 2:
        return reading  # too early to know its traffic
    per_second, wanted = reading.n / covered, reading.n + needs
    if wanted <= (capacity := per_second * (rule.window + context.lag)):
        return reading
    sentence = (
        f"At this traffic and this figure, a window of {show_duration(rule.window)} can never decide: it "
        f"holds about {capacity:,.0f} events, and a verdict takes {wanted:,}. {cure(wanted, per_second)}"
    )
    summary = sentences(reading.details.get("summary"), sentence)
    return replace(reading, details=reading.details | {"summary": summary})
