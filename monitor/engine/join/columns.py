"""The join's own columns, and the operations on frames and hashes that its stages share."""

from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rules.core.frame import ID, KNOWN, REF, STEP, TIME, Floats, Frame, Ints, Mask
from rules.core.hashing import Keys, mixed
from rules.core.sorted_runs import distinct, group_order, run_ends
from rules.spec.source_schema import Field, Schema

ARRIVAL = "@arrival"  # when a row arrived: the daemon's clock, or the row's KNOWN in a replay
FIRST_SEEN = "@born"  # the ARRIVAL of an event's first row
IS_FIRST = "@first"  # 1 in an event's first version, and 0 in those that replace it
KEY = "@key"  # identifies an event, even if its id is used again after it was forgotten
DUE = "@due"  # when a row stops waiting for its label, or for more rows to merge
UNTIL = "@until"  # when a row may be forgotten
IN_ROW = "@in_row"  # 1 for a label in its event's own row, 0 for a posted one, -1 for a changed answer
KEPT_AT = "@kept_at"  # the position of the kept event that holds the fields of this row, if one does


def join_schema(fields: Mapping[str, Field], *own: str) -> pa.Schema:
    """The schema of these fields, followed by the internal columns in `own`."""
    kinds = {ID: pa.uint64(), KEY: pa.uint64(), REF: pa.string()}
    return pa.schema(
        [(name, pa.string() if field.type == "text" else pa.float64()) for name, field in fields.items()]
        + [(name, kinds.get(name, pa.float64())) for name in own]
    )


def event_columns(source: Schema) -> tuple[str, ...]:
    """The internal columns that are passed on to the constraints."""
    return (ID, REF, TIME, KNOWN, STEP) if source.step else (ID, REF, TIME, KNOWN)


def conform(frame: Frame, schema: pa.Schema) -> Frame:
    """The frame in this schema. A column that it lacks, or whose type a reload has changed, is null."""
    if frame.schema == schema:
        return frame
    found = dict(zip(frame.column_names, frame.columns, strict=True))
    columns = [
        found[f.name] if f.name in found and found[f.name].type == f.type else pa.nulls(len(frame), f.type)
        for f in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def stacked(frames: Iterable[Frame], schema: pa.Schema) -> Frame:
    """The frames, conformed to the schema and concatenated."""
    some = [conform(frame, schema) for frame in frames if len(frame)]
    if len(some) == 1:
        return some[0]
    return pa.concat_tables(some).combine_chunks() if some else pa.Table.from_batches([], schema)


def empty_columns(frame: Frame) -> list[str]:
    return [name for name in frame.column_names if frame[name].null_count == len(frame)]


def keys(frame: Frame, column: str) -> Keys:
    values: Keys = frame[column].to_numpy()
    return values


def event_keys(ids: Keys, first_seen: Floats) -> Keys:
    """Each event's KEY: a hash of its id and its FIRST_SEEN."""
    return ids ^ mixed(np.ascontiguousarray(first_seen).view(np.uint64), 0)


def draws(ids: Keys, salt: int) -> Floats:
    """A pseudo-random number for each id, uniform from 0 to 1.

    The same id and salt always give the same number, and different salts give independent numbers.
    """
    return (mixed(ids, salt) >> np.uint64(11)) / 2.0**53


def is_in(values: Keys, others: Keys) -> Mask:
    if not len(values):
        return np.zeros(0, bool)
    found: Mask = pc.is_in(pa.array(values), pa.array(others)).to_numpy(zero_copy_only=False)
    return found


def last_of_each(frame: Frame, column: str) -> Frame:
    """The last row for each of the hashes in this column, in the order of the frame."""
    if len(distinct(key := keys(frame, column))) == len(frame):
        return frame
    order, starts = group_order(key)
    return frame.take(np.sort(order[run_ends(starts)]))


def taken(frame: Frame, rows: Ints) -> Frame:
    """These rows of the frame. Consecutive rows that make up more than half of it are not copied.

    Fewer rows are always copied, since a slice would keep the whole frame in memory.
    """
    if 2 * len(rows) > len(frame) and rows[-1] - rows[0] == len(rows) - 1 and (np.diff(rows) == 1).all():
        return frame.slice(int(rows[0]), len(rows))
    return frame.take(rows)


def cells(frame: Frame, column: str, rows: Ints) -> pa.ChunkedArray:
    """A column's values in these rows, and null for -1."""
    return frame[column].take(pa.array(rows, mask=rows < 0))


def equality_codes(column: pa.ChunkedArray) -> Ints:
    """An integer for each cell, equal where the cells are. Null equals null, and NaN equals NaN."""
    found: Ints = column.combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    return found
