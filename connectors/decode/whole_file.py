"""Reads a whole file as typed batches, for `replay` and for references."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pyarrow.compute as pc

from connectors.decode import cell_conversion
from connectors.decode.chunks import FilePosition, Piece
from connectors.decode.column_lookup import absent_columns, require_columns
from connectors.decode.input_file import InputFile, opened
from connectors.decode.time_column import SERIAL, day_month_formats, like_serials, times
from connectors.decode.typed_frames import typed_cells
from connectors.source import Batch, Source
from rules.core.errors import InputError
from rules.core.frame import TIME, numbers

CHUNK = 8 * 2**20


def read_file(path: Path, source: Source, progress: Callable[[float], None] | None = None) -> Iterator[Batch]:
    """Batches in the file's order, without rows from the future.

    The next one is read in a thread while the caller works on this one.
    `details["missing_columns"]` lists the declared columns that no row so far has had.
    """
    batches = _batches(path, source)
    with ThreadPoolExecutor(1, "read-ahead") as thread:
        ahead = thread.submit(next, batches, None)
        while found := ahead.result():
            ahead = thread.submit(next, batches, None)
            yield found[0]
            if progress:
                progress(found[1])
    if progress:
        progress(1.0)


def _batches(path: Path, source: Source) -> Iterator[tuple[Batch, float]]:
    with opened(path) as file:
        seen: set[str] = set()
        names: Sequence[str] = ()
        begun = False
        for piece in file.pieces(source, FilePosition(), CHUNK):
            raw = piece.cells()
            seen |= raw.columns.keys()
            names = names or raw.names
            batch = typed_cells(raw, source, time.time(), whole_file=True)
            if "unclear" in batch.details and (inferred := _with_inferred_time_format(path, source)):
                batch = typed_cells(raw, source := inferred, time.time(), whole_file=True)
            if "unclear" in batch.details:
                raise InputError(batch.details["unclear"])
            if not begun and len(batch.frame):
                begun = True
                _refuse_serials(batch, source)
            missing = absent_columns(seen, source)
            details = {"missing_columns": missing} if missing else {}
            yield replace(batch, details=details), _fraction_read(file, piece)
        if names:  # JSON has no header, so only its end shows that a column never came
            require_columns(seen, names, source)


def _with_inferred_time_format(path: Path, source: Source) -> Source | None:
    """The source with the one `time_format` that reads the whole file, if there is exactly one.

    A day of the month above 12 shows whether the day or the month comes first. Only whole files get this
    inference, since a live feed cannot wait for such a date.
    """
    if not source.time or source.time_format or not path.is_file():
        return None
    candidates = [source.model_copy(update={"time_format": pattern}) for pattern in day_month_formats("%Y")]
    with opened(path) as file:
        for piece in file.pieces(source, FilePosition(), CHUNK):
            if (column := piece.cells().columns.get(source.time)) is None:
                continue
            # Every pattern reads ISO 8601, so those cells tell nothing.
            column = cell_conversion.texts(column).values
            column = column.filter(pc.invert(pc.match_substring_regex(column, r"^\d{4}-.{5}T")))
            for some in (column[:20], column):
                candidates = [one for one in candidates if times(some, one).bad is None]
            if len(candidates) < 2:
                break
    return candidates[0] if len(candidates) == 1 else None


def _refuse_serials(first: Batch, source: Source) -> None:
    """Refuse a file whose first times all look like a spreadsheet's serial dates.

    Only the first batch is checked, because times in seconds since the start of a run eventually reach the
    same range.
    """
    if source.time and like_serials(seconds := numbers(first.frame, TIME), source).all():
        raise InputError(f"`{source.time}`: {seconds[0]:.12g} {SERIAL}")


def _fraction_read(file: InputFile, piece: Piece) -> float:
    if file.format == "parquet":
        return piece.end.offset / int(file.parquet.metadata.num_rows)
    size = os.fstat(file.file.fileno()).st_size if file.file.seekable() else 0
    return min(file.file.tell() / size, 1.0) if size else 0.0
