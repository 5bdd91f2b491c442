"""Replays of `drift` constraints, from columns of values."""

import numpy as np

from monitor.engine.replays.one_source import replay
from rules.core.quantities import HOUR
from tests.support.engine import START, pipeline, ready


def source_of(columns, **keys):
    types = {"b": "bool", "f": "number", "i": "number"}
    fields = {name: types.get(np.asarray(values).dtype.kind, "text") for name, values in columns.items()}
    return {"time": "ts", "fields": fields} | keys


def evenly(count, per_hour=1000, start=START):
    return start + (np.arange(count) + 0.5) * HOUR / per_hour


def drift_pipeline(source, keys, reference=None, **options):
    """`reference` is a batch of `ready` columns."""
    if reference is not None:
        source = source | {"reference": {"file": "january.parquet"}}
    made = pipeline(source, {"drift": "all", "at_most": 0.05} | keys, **options)
    if reference is not None:
        made.reference.store_file(reference.frame)
    return made


def drifted(now, then=None, times=None, then_times=None, source=None, size=200_000, every=15.0, **keys):
    """Replay the columns `now`, at a thousand events an hour by default, against the reference `then`."""
    count = len(next(iter(now.values())))
    source = source_of(now, **source or {})
    events = ready((evenly(count) if times is None else times) if source["time"] else None, **now)
    reference = None if then is None else ready(then_times, **then)
    batches = [type(events)(events.frame.slice(at, size)) for at in range(0, count, size)]
    return replay(
        lambda: drift_pipeline(source, keys, reference, every=every), {"events": lambda: batches}, every
    )


def found(played):
    """Each field's first incident."""
    return {incident.slice["field"]: incident for incident in reversed(played.incidents())}


def by_field(played):
    return {status.slice["field"]: status for status in played.status()}


def of_counts(rng, n, marked, start=START):
    """Times and outcomes of single events, from each minute's counts of all events and of marked ones."""
    minute = np.arange(len(n)).repeat(n)
    outcome = np.arange(len(minute)) - (np.cumsum(n) - n)[minute] < marked[minute]
    times = start + 60 * (minute + rng.random(len(minute)))
    order = np.argsort(times)
    return times[order], outcome[order]
