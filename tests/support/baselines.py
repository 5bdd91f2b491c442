"""Replays of constraints that are compared with a baseline."""

import numpy as np

from monitor.engine.replay import replay
from rules.core.quantities import DAY
from tests.support.engine import START, batch, pipeline

PERIOD = {"from": "2026-01-01", "to": "2026-01-03"}
"""A reference of the first two days from `START`."""


def against_file(source, constraints, events, reference, every=15.0):
    """Replay with a reference, whose rows are typed as those of a file are."""
    source = source | {"reference": {"file": "january.csv"}}
    constraints = [constraints] if isinstance(constraints, dict) else constraints
    settings = pipeline(source).source

    def new_pipeline():
        made = pipeline(source, *constraints, every=every)
        made.reference.store_file(batch(reference, settings.for_reference()).frame)
        return made

    return replay(new_pipeline, {"events": lambda: [batch(events, settings)]}, every)


def evenly(count, days, start=0):
    """Times over some days, from a day after `START`."""
    return START + DAY * (start + days * (np.arange(count) + 0.5) / count)


def figures(found):
    """The two figures of a status or an incident: now, and its baseline."""
    return tuple(found.details["groups"][name]["estimate"] for name in ("now", "baseline"))


def opened(played):
    """Each incident's slice values and day."""
    return [(*one.slice.values(), (one.opened_at - START) / DAY) for one in played.incidents()]
