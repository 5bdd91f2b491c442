"""Converts kept events to JSON records and to CSV."""

import csv
import io
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from monitor.config.event_links import EventLinks, record_key
from monitor.presentation.audit_sheet import as_cell
from monitor.presentation.status_notes import JsonObject
from rules.core.frame import REF, TIME, Frame, numbers
from rules.spec.source_schema import Field, Schema

CONSTRAINT_REMOVED = "The constraint has been removed, so this incident's events cannot be told."
_CSV_ROWS = 10_000  # rows converted at a time


class EventRecords:
    """Converts frames of one source's events. `fields` are the source's fields that the frames have."""

    def __init__(self, source: Schema, fields: Mapping[str, Field]) -> None:
        self._has_ids, self._links = bool(source.id), EventLinks(source)
        self._fields = {
            record_key(source, name): (name, field)
            for name, field in fields.items()
            if field.keep is not False
        }
        self.fields = list(self._fields)
        self.columns = ["time", *["id"] * self._has_ids, *self.fields, "link"]

    def of(self, frame: Frame) -> list[JsonObject]:
        times = np.round(numbers(frame, TIME) * 1e6).astype(np.int64) // 1000
        columns = [np.datetime_as_string(times.astype("datetime64[ms]"), timezone="UTC").tolist()]
        columns += [frame[REF].to_pylist()] if self._has_ids else []
        columns += [_values(frame, name, field) for name, field in self._fields.values()]
        records = [dict(zip(self.columns, row, strict=False)) for row in zip(*columns, strict=True)]
        for record in records:
            record["link"] = self._links.of(record)
        return records

    def batches(self, frames: Iterable[Frame]) -> Iterator[list[JsonObject]]:
        for frame in frames:
            for start in range(0, len(frame), _CSV_ROWS):
                yield self.of(frame.slice(start, _CSV_ROWS))

    def as_csv(self, batches: Iterable[list[JsonObject]]) -> Iterator[str]:
        """A header, and then the rows of each batch. No text can start a formula in a spreadsheet."""
        yield csv_text([self.columns])
        for records in batches:
            yield csv_text([_cell(value) for value in record.values()] for record in records)


def _values(frame: Frame, name: str, field: Field) -> list[Any]:
    if name not in frame.column_names:  # The rows were set aside before the field was declared.
        return [None] * len(frame)
    values: list[Any] = frame[name].to_pylist()
    return values if field.type == "text" else [_number(value, field) for value in values]


def _number(value: float | None, field: Field) -> float | None:
    if value is None or not math.isfinite(value):
        return None
    if field.type == "bool":
        return bool(value)
    return int(value) if value.is_integer() and abs(value) <= 2**53 else value


def _cell(value: Any) -> Any:
    return ("true" if value else "false") if isinstance(value, bool) else as_cell(value)


def csv_text(rows: Iterable[list[Any]]) -> str:
    # Quote all text, so that a spreadsheet that uses semicolons as separators does not split it.
    csv.writer(sink := io.StringIO(), quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    return sink.getvalue()
