"""Converts raw cells to a typed frame, and reports what was wrong with them. All connectors use it."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from connectors.decode import cell_conversion, ids
from connectors.decode.bad_cell_wording import described
from connectors.decode.cell_conversion import Implausible, Read, Unreadable
from connectors.decode.column_lookup import Raw, from_records, from_table
from connectors.decode.time_column import SERIAL, like_serials, times
from connectors.ignored_records import NONE_IGNORED
from connectors.source import Batch, Source
from rules.core.frame import ID, LABEL_TIME, REF, STEP, TIME, Mask, with_columns
from rules.core.quantities import MINUTE, show_duration
from rules.model.rejected_row_sample import RejectedRows, sample_rejected

MAX_REASONS = 10
MAX_AHEAD = 5 * MINUTE
"""How far a sender's clock may run ahead of the daemon's."""


def typed(raw: pa.Table, source: Source, *, now: float | None = None, first_row: int = 1) -> Batch:
    """Type a table. With `now`, a row whose time cannot be true is rejected."""
    return typed_cells(from_table(raw, source, first_row), source, now)


def typed_records(
    records: list[Any], source: Source, *, now: float | None = None, first_row: int = 1
) -> Batch:
    """Type dicts, which may be nested. Anything else in the list is rejected."""
    return typed_cells(from_records(records, source, first_row), source, now)


class _Faults:
    """What went wrong in one batch. A rejected row counts once, for its first fault."""

    def __init__(self, raw: Raw) -> None:
        self.raw = raw
        self.dropped: Mask | None = None
        self.rejections = [(row, f"{raw.unit} {row}: {cause}") for row, cause in raw.broken[:MAX_REASONS]]
        self.remarks = [(row, f"{raw.unit} {row}: {cause}") for row, cause in raw.warnings]
        self.unreadable: dict[str, int] = {}
        self.details: dict[str, Any] = {}
        self._nulls: dict[pa.DataType, pa.Array] = {}  # Absent columns share their memory.

    def key(self, column: str, read: Callable[[pa.Array], Read], kind: pa.DataType) -> pa.Array:
        """Read a column that every row needs."""
        found = self.read(column, read, kind)
        if found.bad is not None:
            self.reject(column, found.bad, found.why)
        if found.values.null_count:
            self.reject(column, found.values.is_null().to_numpy(zero_copy_only=False), None)
        return found.values

    def field(self, name: str, column: str, read: Callable[[pa.Array], Read], kind: pa.DataType) -> pa.Array:
        found = self.read(column, read, kind)
        if found.bad is not None and len(rows := self._kept(found.bad)):
            self.unreadable[name] = len(rows)
            self.remarks += [self._reason(column, at, found.why) for at in rows[:3]]
        return found.values

    def read(self, column: str, read: Callable[[pa.Array], Read], kind: pa.DataType) -> Read:
        if column not in self.raw.columns:
            if kind not in self._nulls:
                self._nulls[kind] = pa.nulls(len(self.raw.rows), kind)
            return Read(self._nulls[kind])
        found = read(self.raw.columns[column])
        if found.unclear is not None:
            self.details.setdefault("unclear", self._reason(column, found.unclear, found.why)[1])
        return found

    def reject(self, column: str, bad: Mask, why: Callable[[int], Unreadable] | None) -> None:
        if len(rows := self._kept(bad)):
            self.rejections += [self._reason(column, at, why) for at in rows[:MAX_REASONS]]
            self.dropped = bad if self.dropped is None else self.dropped | bad

    def _kept(self, bad: Mask) -> Any:
        return np.flatnonzero(bad if self.dropped is None else bad & ~self.dropped)

    def _reason(self, column: str, at: int, why: Callable[[int], Unreadable] | None) -> tuple[int, str]:
        row = self.raw.rows[at]
        if why is None:
            return row, f"{self.raw.unit} {row}: `{column}` is missing"
        cell = cell_conversion.with_simple_type(self.raw.columns[column][at : at + 1])
        value = (cell.cast(pa.string()) if pa.types.is_temporal(cell.type) else cell)[0].as_py()
        return row, f"{self.raw.unit} {row}: `{column}`: {described(value, why(at))} {why(at)}"

    def reasons(self) -> tuple[str, ...]:
        """Rejections come first, but leave up to half of the places for remarks about rows that were kept."""
        max_rejections = MAX_REASONS - min(len(self.remarks), MAX_REASONS // 2)
        listed = sorted(self.rejections)[:max_rejections] + sorted(self.remarks)
        return tuple(text for _, text in listed[:MAX_REASONS])


def typed_cells(raw: Raw, source: Source, now: float | None, *, whole_file: bool = False) -> Batch:
    """Type raw cells. With `now`, a row whose time cannot be true is rejected.

    That includes a time that looks like a spreadsheet's serial date, except in a `whole_file`, whose times
    may count seconds from 0 and so reach the same numbers.
    """
    faults, number, string = _Faults(raw), pa.float64(), pa.string()

    def numbers(column: pa.Array) -> Read:
        return cell_conversion.numbers(column, source.decimal, raw.commas)

    def texts(column: pa.Array) -> Read:
        commas = source.decimal == "," if source.decimal else raw.commas is not False
        return cell_conversion.texts(column, commas=commas)

    def timestamps(column: pa.Array) -> Read:
        return times(column, source, raw.commas)

    def label_times(column: pa.Array) -> Read:
        read = _not_ahead(timestamps(column), now)
        return read if read.bad is None else read._replace(values=pc.if_else(read.bad, None, read.values))

    columns = {}
    if source.id:
        columns[REF] = ids.joined([faults.key(column, ids.part, string) for column in source.id])
    if source.time:
        columns[TIME] = faults.key(source.time, timestamps, number)
        if now is not None:
            seconds = columns[TIME].to_numpy(zero_copy_only=False)
            faults.reject(
                source.time, seconds > now + MAX_AHEAD, lambda at: _in_the_future(seconds[at] - now)
            )
            if not whole_file:
                faults.reject(source.time, like_serials(seconds, source), lambda at: Implausible(SERIAL))
    if source.step:
        columns[STEP] = faults.key(source.step, numbers, number)
        not_finite = ~np.isfinite(columns[STEP].to_numpy(zero_copy_only=False))
        faults.reject(source.step, not_finite, lambda at: Unreadable("is not finite"))
    readers = {"number": (numbers, number), "bool": (cell_conversion.bools, number), "text": (texts, string)}
    for name, field in source.all_fields.items():
        read, kind = (_versions, string) if name == source.version else readers[field.type]
        columns[name] = faults.field(name, field.from_ or name, read, kind)
    for name, column in source.label_times.items():
        if column in raw.columns:
            columns[name] = faults.field(column, column, label_times, number).fill_null(np.nan)

    rejected = len(raw.broken)
    sample: RejectedRows = ()
    if faults.dropped is not None:
        rejected += int(faults.dropped.sum())
        sample = sample_rejected({name: columns[name] for name in source.all_fields}, faults.dropped)
        kept = pa.array(~faults.dropped)
        columns = {
            name: column[: kept.true_count] if column.null_count == len(column) else column.filter(kept)
            for name, column in columns.items()
        }
    if source.id:
        columns[ID] = ids.hashed(columns[REF])
    if columns:
        frame = pa.Table.from_arrays(list(columns.values()), list(columns))
    else:  # events with no fields still count
        frame = pa.table({"": pa.nulls(len(raw.rows))}).select([])
    return Batch(
        frame, rejected, faults.unreadable, faults.reasons(), details=faults.details, rejected_rows=sample
    )


def concatenated(frames: list[pa.Table]) -> pa.Table:
    """Typed frames of one source as one, without a copy of their fields."""
    frame = pa.concat_tables(frames, promote_options="default")
    if times := [name for name in frame.column_names if name.startswith(LABEL_TIME)]:
        frame = with_columns(frame, {name: frame[name].fill_null(np.nan) for name in times})
    return frame


def merged(batches: list[Batch]) -> Batch:
    """Several batches of one source as one, with the last one's cursor."""
    if len(batches) == 1:
        return batches[0]
    unreadable: Counter[str] = Counter()
    for batch in batches:
        unreadable.update(batch.unreadable)
    return Batch(
        concatenated([batch.frame for batch in batches]).combine_chunks(),
        sum(batch.rejected for batch in batches),
        dict(unreadable),
        tuple(reason for batch in batches for reason in batch.reasons)[:MAX_REASONS],
        batches[-1].cursor,
        {key: value for batch in batches for key, value in batch.details.items()},
        ignored=sum((batch.ignored for batch in batches), NONE_IGNORED),
        rejected_rows=[row for batch in batches if batch.rejected for row in batch.rejected_rows],
    )


def _versions(column: pa.Array) -> Read:
    return cell_conversion.texts(column, "version")


def _in_the_future(ahead: float) -> Unreadable:
    return Implausible(f"lies {show_duration(ahead)} in the future; check the sender's clock, and `timezone`")


def _not_ahead(read: Read, now: float | None) -> Read:
    """Mark the times that lie more than `MAX_AHEAD` in the future as unreadable."""
    seconds = read.values.to_numpy(zero_copy_only=False)
    if now is None or not (ahead := seconds > now + MAX_AHEAD).any():
        return read
    return read._replace(
        bad=ahead if read.bad is None else read.bad | ahead,
        why=lambda at: _in_the_future(seconds[at] - now) if ahead[at] else read.why(at),
    )
