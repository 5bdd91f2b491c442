"""Generates the events and labels that a test describes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from connectors.decode.typed_frames import typed
from connectors.http_push import Http
from connectors.source import Batch, Source
from monitor.config import Config
from monitor.model.feeds_and_deliveries import Feed, labels_of
from monitor.ruletests.file_schema import Events, Pattern, Scalar, bool_as_text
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
from rules.spec.source_schema import Field

START = 1_767_225_600.0  # 2026-01-01T00:00:00Z
_PIECE = 200_000  # rows


def batches(config: Config, blocks: list[Events]) -> dict[str, dict[Feed, list[Batch]]]:
    """The batches of each source's events and labels."""
    feeds: dict[str, dict[Feed, list[Batch]]] = {name: {} for name in config.sources}
    end, generated = 0.0, dict.fromkeys(config.sources, 0)
    for block in blocks:
        name = block.source_in(config)
        begin = end if block.at is None else block.at
        end = begin + (block.over or block.count)
        times = START + np.linspace(begin, end, block.count, endpoint=False)
        ids = generated[name] + np.arange(block.count)
        generated[name] += block.count
        for feed, some in _generate(block, config.sources[name], ids, times):
            feeds[name].setdefault(feed, []).extend(some)
    return feeds


def _generate(block: Events, source: Source, ids: Ints, times: Floats) -> Iterator[tuple[Feed, list[Batch]]]:
    """With `labels_after`, the truth fields are taken out of the events and sent later as labels."""
    raw = pa.table({"@n": ids} | {key: _column(values, block.count) for key, values in block.values.items()})
    delayed = [key for key in source.truth_fields if block.labels_after and key in block.values]
    events = _typed(raw.drop_columns(delayed), source.all_fields, times, source.version)
    yield "events", _pieces(events, _as_read(events.frame, source, ids))
    for feed in source.feeds_with(delayed):
        fields = source.feeds[feed].fields
        labels = _typed(raw, fields, times + (block.labels_after or 0))
        has_value = np.any([present(labels.frame, key) for key in fields], axis=0)
        yield labels_of(feed), _pieces(labels, labels.frame.filter(has_value))


def _pieces(batch: Batch, frame: Frame) -> list[Batch]:
    """Split a frame to bound the engine's memory. The first piece keeps the batch's error counts."""
    rest = (Batch(frame.slice(start, _PIECE)) for start in range(_PIECE, len(frame), _PIECE))
    return [replace(batch, frame=frame.slice(0, _PIECE)), *rest]


def _column(values: Pattern | list[Scalar] | Scalar, count: int) -> pa.Array:
    index = np.arange(count)
    if not isinstance(values, Pattern):
        cells = values if isinstance(values, list) else [values]
        texts = pa.array([None if cell is None else str(bool_as_text(cell)) for cell in cells], pa.string())
        return texts.take(index % len(cells))
    if values.ramp:
        return pa.array(np.linspace(*values.ramp, count))
    if values.share is not None:
        chosen = np.diff(np.floor(np.arange(count + 1) * values.share + 0.5)).astype(int)
        return _column([values.otherwise, values.then], 2).take(chosen)
    return pa.array(index % (values.distinct or 1))


def _typed(raw: Frame, fields: dict[str, Field], times: Floats, version: str | None = None) -> Batch:
    """Parse the values by type only: a test names fields directly, so `from` and formats do not apply."""
    plain = {name: field.type for name, field in fields.items()}
    batch = typed(raw, Http.model_validate({"type": "http", "id": "@n", "fields": plain, "version": version}))
    return replace(batch, frame=with_columns(batch.frame, {TIME: times}))


def _as_read(frame: Frame, source: Source, serial: Ints) -> Frame:
    """Add the columns that the source's connector would: steps, and one histogram bucket per value."""
    columns: dict[str, Floats] = {STEP: serial.astype(float)} if source.step else {}
    for name, metric in source.metrics.items():
        if metric == "histogram":
            columns[low_edge(name)] = np.nextafter(numbers(frame, name), -np.inf)
            columns[bucket_count(name)] = np.ones(len(frame))
    return with_columns(frame, columns)
