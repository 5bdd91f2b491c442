"""Detects a file's format, and reads it as pieces of raw cells."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Literal, cast

import pyarrow as pa

from connectors.decode import chunks, json_rows
from connectors.decode.chunks import FilePosition, Piece, Unfinished, Writer
from connectors.decode.column_lookup import folded, from_records, from_table, require_columns, top_level_keys
from connectors.decode.csv_header import find_header
from connectors.decode.csv_rows import Delimited
from connectors.decode.deferred_pandas_import import resume_pandas_for
from rules.core.errors import InputError
from rules.spec.source_schema import Schema

if TYPE_CHECKING:
    from pyarrow.parquet import ParquetFile

Format = Literal["csv", "jsonl", "json", "parquet"]
GZIP = b"\x1f\x8b"
HEAD = 2**20
"""How much of the input is looked at to find its format and its header."""

_SNIFF = 2**16
_JSON_LINE = re.compile(rb'\A\s*\{|^\{"', re.MULTILINE)
_JSON_KEY = re.compile(rb'\{\r?\n[ \t]*"[^"\n]+":')  # pretty-printed JSON after lines of other text
_ROWS = 2**17
_ROW_BYTES = 16  # The assumed bytes per row, for converting a chunk size to a number of Parquet rows.
_RECORDS = 20_000


def format_of(head: bytes, csv: bool = False) -> Format:
    """Detect the format from the content, since names like `events.log.1` show none.

    With `csv`, any text is taken for CSV.
    """
    if head.startswith(b"PAR1") and not head[4:5].isalnum():
        return "parquet"
    if head.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise InputError("it is a workbook or a zip archive; save the sheet as CSV, in UTF-8")
    head = head.removeprefix(json_rows.BOM)
    if csv:
        return "csv"
    if json_rows.DOCUMENT.match(head):
        return "json"
    if _JSON_LINE.search(head[:_SNIFF]):
        return "jsonl"
    return "json" if _JSON_KEY.search(head[:_SNIFF]) else "csv"


class InputFile:
    """An open file, decompressed if it is gzip. `pieces` may be called only once."""

    def __init__(self, file: io.BufferedReader, name: str) -> None:
        self.file, self._name = file, name
        self.zipped = file.peek(2).startswith(GZIP)
        self.stream = cast(IO[bytes], gzip.GzipFile(fileobj=file)) if self.zipped else file
        self.head = self.stream.read(HEAD)
        self.format = format_of(self.head, name.lower().removesuffix(".gz").endswith((".csv", ".tsv")))

    @cached_property
    def parquet(self) -> "ParquetFile":
        from pyarrow.parquet import ParquetFile

        if self.zipped or not self.file.seekable():
            raise InputError("Parquet is read from a plain file, not through a pipe or gzip")
        try:
            file = ParquetFile(self.file, buffer_size=2**20, pre_buffer=False)
        except pa.ArrowInvalid:
            raise Unfinished("the Parquet file is cut short or damaged") from None
        resume_pandas_for(file.schema_arrow)
        return file

    @property
    def has_lines(self) -> bool:
        return self.format in ("csv", "jsonl")

    @contextmanager
    def again(self) -> Iterator["InputFile"]:
        """The same open file from its start, without losing this one's place."""
        here = self.file.tell()
        self.file.seek(0)
        yield InputFile(self.file, self._name)
        self.file.seek(here)

    def rows(self, source: Schema) -> Iterator[Any]:
        """The rows of a format without lines, as plain values."""
        if self.format == "json":
            return json_rows.document(self.head, self.stream)
        batches = self.parquet.iter_batches(2000, columns=_needed(self.parquet, source))
        return (row for batch in batches for row in batch.to_pylist())

    def pieces(self, source: Schema, at: FilePosition, size: int, writer: Writer = "done") -> Iterator[Piece]:
        """The rows after `at`; text is taken about `size` bytes at a time."""
        if self.format == "parquet":
            file = self.parquet
            found = from_table(file.schema_arrow.empty_table(), source).columns
            require_columns(found, file.schema_arrow.names, source)
            return _tables(file, source, at.offset, min(size // _ROW_BYTES + 1, _ROWS))
        if self.format == "json":
            return _records(self.rows(source), source, at.offset)
        layout: chunks.FileLayout = json_rows.JsonLines(source)
        if self.format == "csv":
            head = self.head if writer == "done" else self.head[: chunks.whole_lines(self.head)]
            if not (header := find_header(head, source)):
                return iter(())
            layout, at = Delimited(header, head, source), max(at, FilePosition(header.end, header.lines))
        if at.offset > len(self.head):
            self.stream.seek(at.offset)
        return chunks.pieces(self.head[at.offset :], self.stream, layout, at, size, writer)


def _needed(file: "ParquetFile", source: Schema) -> list[str]:
    keys = top_level_keys(source)
    return list(dict.fromkeys(name for name in file.schema_arrow.names if folded(name) in keys))


def _tables(file: "ParquetFile", source: Schema, skip: int, rows: int) -> Iterator[Piece]:
    done = 0
    # Each of Arrow's threads would fetch memory of its own, which costs about as much as the decoding.
    for batch in file.iter_batches(rows, columns=_needed(file, source), use_threads=False):
        start, done = done, done + len(batch)
        if done > skip:
            table = pa.Table.from_batches([batch[max(skip - start, 0) :]])
            yield Piece(partial(from_table, table, source, done - len(table) + 1), FilePosition(done, done))


def _records(records: Iterator[Any], source: Schema, done: int) -> Iterator[Piece]:
    records = islice(records, done, None)
    while some := list(islice(records, _RECORDS)):
        first_row, done = done + 1, done + len(some)
        yield Piece(partial(from_records, some, source, first_row), FilePosition(done, done))


@contextmanager
def opened(path: Path) -> Iterator[InputFile]:
    """Whatever goes wrong while the file is read becomes an `InputError` that names it."""
    try:
        with path.open("rb") as file:
            yield InputFile(file, path.name)
    except (InputError, OSError, EOFError, zlib.error, pa.ArrowException) as error:
        kind = Unfinished if isinstance(error, Unfinished | EOFError) else InputError
        raise kind(f"{path}: {getattr(error, 'strerror', None) or error}") from None
