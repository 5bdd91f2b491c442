"""The real engine, driven from dicts and arrays."""

import json

import numpy as np
import pyarrow as pa

from connectors import SOURCES
from connectors.decode.typed_frames import typed, typed_records
from connectors.source import Batch
from monitor.engine.replays.one_source import replay
from monitor.engine.source_pipeline import SourcePipeline
from rules.core.frame import TIME
from rules.kinds import KINDS

START = 1_767_225_600.0  # 2026-01-01


def pipeline(source, *constraints, every=15.0, live=False, storage=None):
    """A pipeline for source `s`, whose constraints are named c0, c1, ... by default."""
    settings = SOURCES[source.get("type", "http")].model_validate({"type": "http"} | source)
    rules = []
    for index, keys in enumerate(constraints):
        (kind,) = (name for name in KINDS if name in keys)
        rules.append(KINDS[kind].model_validate({"name": f"c{index}", "source": "s"} | keys))
        assert not list(rules[-1].problems(settings))
    assert not list(settings.problems())
    return SourcePipeline("s", settings, rules, every, live, storage)


def batch(rows, source):
    """Rows are a list of records or a dict of columns, typed as input is; a `Batch` is used as it is."""
    if isinstance(rows, Batch):
        return rows
    return typed_records(rows, source) if isinstance(rows, list) else typed(pa.table(rows), source)


def ready(time=None, **columns):
    """A batch of columns that need no typing, for simulations."""
    table = {
        name: np.asarray(c, float) if np.asarray(c).dtype.kind in "bif" else c for name, c in columns.items()
    }
    return Batch(pa.table(table if time is None else table | {TIME: np.asarray(time, float)}))


def play(source, constraints, events, labels=None, every=15.0, size=200_000, until=None):
    """Replay events, and labels, in batches of `size`."""
    constraints = [constraints] if isinstance(constraints, dict) else constraints
    settings = pipeline(source).source
    feeds = {"events": batch(events, settings)}
    if labels is not None:
        feeds["labels"] = batch(labels, settings.labels())

    def cut(whole):
        first = Batch(whole.frame.slice(0, size), whole.rejected, whole.unreadable, whole.reasons)
        return lambda: [
            first,
            *(Batch(whole.frame.slice(at, size)) for at in range(size, len(whole.frame), size)),
        ]

    inputs = {feed: cut(whole) for feed, whole in feeds.items()}
    return replay(lambda: pipeline(source, *constraints, every=every), inputs, every, until)


def traffic(rng, *phases, per_minute=20, start=START):
    """Times and outcomes for phases of (seconds, rate), at evenly spaced times."""
    rates = np.concatenate([np.full(round(seconds / 60 * per_minute), rate) for seconds, rate in phases])
    return start + (np.arange(len(rates)) + 0.5) * 60 / per_minute, rng.random(len(rates)) < rates


def rounded(value, digits=6):
    """The value as JSON would give it back, with each float cut to so many significant digits."""
    text = json.dumps(value, allow_nan=False)
    return json.loads(text, parse_float=lambda number: float(f"{float(number):.{digits}g}"))
