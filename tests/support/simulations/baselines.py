"""Replays of constraints that are compared with a baseline."""

import numpy as np

from connectors.source import Batch
from monitor.engine.replays.one_source import replay
from rules.core.frame import TIME, numbers, with_columns
from rules.core.quantities import DAY, show_time
from tests.support.engine import START, batch, pipeline, play
from tests.support.simulations import bursty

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


BURSTY_FORMS = {"reference": "reference", "previous version": "previous_version", "a week ago": {"ago": "7d"}}


def days_against_baseline(form, n, bad, start, every=300):
    """The days on which incidents open, if a rate may rise by half a point. The first 14 days are history.

    With no form, the limit is a fixed 2%.
    """
    events, change = bursty.rows(n, bad, start).frame, start + 14 * DAY
    source = bursty.SOURCE | {"reference": {"from": show_time(start), "to": show_time(change)}}
    if form == "previous version":
        source |= {"version": "model"}
        events = with_columns(events, {"model": np.where(numbers(events, TIME) < change, "v1", "v2")})
    rule = bursty.RATE | ({"compared_with": BURSTY_FORMS[form], "at_most": "0.5%"} if form else {})
    return bursty.days_of_incidents(play(source, rule, Batch(events), every=every), start)
