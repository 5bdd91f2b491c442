"""Typed events in columns.

A frame is an Arrow table with one column for each declared field: `number` and `bool` fields are float64
(a bool is 0 or 1) and `text` fields are strings. A null says that the value was absent, and a NaN that it
was there but could not be read, unless it is `WRITTEN_NAN`. Empty text is null, except that the join uses
it to mark an unusable label. Columns whose names start with `@` are added by guardband.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Frame: TypeAlias = pa.Table
Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

ID = "@id"  # uint64 hash of REF; both only where the source has an `id`
REF = "@ref"  # the id as text, for people; the parts of a compound id are joined by "|"
TIME = "@time"  # seconds since the Unix epoch; connectors set it only where the input has a time
STEP = "@step"  # only where the source has a `step`
LABEL_TIME = "@label_time"  # `truth.time`, where an event holds its truth in its own row; NaN if absent
KNOWN = "@known"  # when a row became known, on the clock of the events
SIGN = "@sign"  # -1 retracts an earlier row, +1 adds one; all +1 if the column is missing
ENTERED = "@entered"
"""In joined output that may be retracted: a time before which the event had no row in that output.

It is the same in all rows of an event. A constraint that was added at or after that time, by the join's
clock, must skip all of those rows. Otherwise it could retract a row that it never counted.
"""
CHANCE = "@chance"  # under `weighted` and `audit`, the chance that the event had of being labelled
FLOOR = "@floor"  # beside CHANCE, the smallest chance that any event could have had at that moment

_WRITTEN_BITS = np.uint64(0x7FF8_0000_0000_07A2)
WRITTEN_NAN = float(_WRITTEN_BITS.view(np.float64))
"""A number that the input itself gave as NaN. Like R's NA, it differs from other NaNs in its payload bits.

It is how pandas writes a missing value, so it counts as absent. It is also the loss of a run that has
diverged, so the kinds that judge readings count it as an unusable reading.
"""


def low_edge(field: str) -> str:
    """The name of the column with a histogram bucket's lower edge. The field itself holds the upper edge."""
    return f"{field}@low"


def bucket_count(field: str) -> str:
    """The name of the column with the number of new observations in a histogram's bucket."""
    return f"{field}@count"


class Text(NamedTuple):
    """A text column as its distinct values, in order of appearance, and each row's index into them."""

    codes: Ints
    values: list[str]


def numbers(frame: Frame, column: str) -> Floats:
    """A numeric column, with NaN for absent and unreadable values alike. Do not write to it."""
    values: Floats = frame[column].to_numpy()
    return values


def present(frame: Frame, column: str) -> Mask:
    """The rows in which a value is not missing. It may still be unreadable."""
    mask = written(frame, column)
    if frame[column].type == pa.float64():
        mask = mask & ~is_written_nan(numbers(frame, column))
    return mask


def is_written_nan(values: Floats) -> Mask:
    mask: Mask = values.view(np.uint64) == _WRITTEN_BITS
    return mask


def written(frame: Frame, column: str) -> Mask:
    """The rows in which the input gave a value, even if that is NaN."""
    if not frame[column].null_count:
        return np.ones(len(frame), bool)
    mask: Mask = frame[column].is_valid().to_numpy()
    return mask


def whole(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The cells as one contiguous array."""
    if not isinstance(cells, pa.ChunkedArray):
        return cells
    return cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()


def text(frame: Frame, column: str) -> Text:
    """A column as text. Absent values are the empty string."""
    cells = whole(frame[column]).cast(pa.string())
    encoded = (cells.fill_null("") if cells.null_count else cells).dictionary_encode()
    return Text(encoded.indices.to_numpy().astype(np.int64), encoded.dictionary.to_pylist())


def combinations(frame: Frame, columns: tuple[str, ...]) -> tuple[Ints, list[tuple[str, ...]]]:
    """Each row's index into the distinct combinations of these columns, listed in order of appearance."""
    if not columns:
        return np.zeros(len(frame), np.int64), [()] if len(frame) else []
    codes, values = text(frame, columns[0])
    keys: list[tuple[str, ...]] = [(value,) for value in values]
    for column in columns[1:]:
        more, values = text(frame, column)
        pairs = pa.array(codes * len(values) + more).dictionary_encode()
        codes = pairs.indices.to_numpy().astype(np.int64)
        keys = [(*keys[p // len(values)], values[p % len(values)]) for p in pairs.dictionary.to_pylist()]
    return codes, keys


def with_columns(frame: Frame, columns: dict[str, Any]) -> Frame:
    """The frame with these columns added or replaced."""
    return pa.table({**dict(zip(frame.column_names, frame.columns, strict=True)), **columns})


def marked(mask: Mask) -> Mask | slice:
    """An index that picks the marked entries of an array, and copies nothing if that is all of them."""
    return slice(None) if mask.all() else mask


def where(frame: Frame, kept: Mask) -> Frame:
    """The rows that `kept` marks. It copies nothing if that is all of them or none."""
    if kept.all():
        return frame
    # An empty slice would keep the whole frame in memory.
    return frame.filter(kept) if kept.any() else pa.Table.from_batches([], frame.schema)
