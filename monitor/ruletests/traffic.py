"""A test's stretches of traffic as typed batches."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from connectors.decode.typed_frames import typed
from connectors.http import Http
from connectors.source import Batch, Source
from monitor.config import Config
from monitor.model.feeds import Feed
from monitor.ruletests.model import Events, Pattern, Scalar, spelt
from rules.core.frame import (
    STEP,
    TIME,
    Floats,
    Frame,
    Ints,
    bucket_count,
    low_edge,
    numbers,
    present,
    with_columns,
)
from rules.spec.schema import Field

START = 1_767_225_600.0  # 2026-01-01T00:00:00Z
_PIECE = 200_000  # rows


def batches(config: Config, stretches: list[Events]) -> dict[str, dict[Feed, list[Batch]]]:
    feeds: dict[str, dict[Feed, list[Batch]]] = {name: {} for name in config.sources}
    clock, made = 0.0, dict.fromkeys(config.sources, 0)
    for events in stretches:
        name = events.source_in(config)
        source, begin = config.sources[name], clock if events.at is None else events.at
        clock = begin + (events.over or events.count)
        times = START + np.linspace(begin, clock, events.count, endpoint=False)
        serial = np.arange(made[name], made[name] + events.count)
        made[name] += events.count
        raw = pa.table({"@n": serial} | {key: _column(v, events.count) for key, v in events.values.items()})
        late = source.truth_fields if events.labels_after else {}
        own = _typed(
            raw.drop_columns([key for key in late if key in events.values]),
            source.all_fields,
            times,
            source.version,
        )
        feeds[name].setdefault("events", []).extend(_pieces(own, _as_read(own.frame, source, serial)))
        if events.labels_after and late.keys() & events.values.keys():
            labels = _typed(raw, late, times + events.labels_after)
            given = np.any([present(labels.frame, key) for key in late], axis=0)
            feeds[name].setdefault("labels", []).extend(_pieces(labels, labels.frame.filter(given)))
    return feeds


def _pieces(batch: Batch, frame: Frame) -> list[Batch]:
    """The engine's memory grows with a batch. The first piece tells what could not be read."""
    rest = (Batch(frame.slice(start, _PIECE)) for start in range(_PIECE, len(frame), _PIECE))
    return [replace(batch, frame=frame.slice(0, _PIECE)), *rest]


def _column(values: Pattern | list[Scalar] | Scalar, count: int) -> pa.Array:
    index = np.arange(count)
    if not isinstance(values, Pattern):
        cells = values if isinstance(values, list) else [values]
        texts = pa.array([None if cell is None else str(spelt(cell)) for cell in cells], pa.string())
        return texts.take(index % len(cells))
    if values.ramp:
        return pa.array(np.linspace(*values.ramp, count))
    if values.share is not None:
        chosen = np.diff(np.floor(np.arange(count + 1) * values.share + 0.5)).astype(int)
        return _column([values.otherwise, values.then], 2).take(chosen)
    return pa.array(index % (values.distinct or 1))


def _typed(raw: Frame, fields: dict[str, Field], times: Floats, version: str | None = None) -> Batch:
    """A test names fields, not the columns that they are read from."""
    plain = {name: field.type for name, field in fields.items()}
    batch = typed(raw, Http.model_validate({"type": "http", "id": "@n", "fields": plain, "version": version}))
    return replace(batch, frame=with_columns(batch.frame, {TIME: times}))


def _as_read(frame: Frame, source: Source, serial: Ints) -> Frame:
    """Add what the source's connector would: steps, and a bucket of its own for each observation."""
    columns: dict[str, Floats] = {STEP: serial.astype(float)} if source.step else {}
    for name, metric in source.metrics.items():
        if metric == "histogram":
            columns[low_edge(name)] = np.nextafter(numbers(frame, name), -np.inf)
            columns[bucket_count(name)] = np.ones(len(frame))
    return with_columns(frame, columns)
