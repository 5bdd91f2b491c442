"""Reads the body of a posted request as a typed batch, within limits on its size."""

import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from connectors.decode import json_rows
from connectors.decode.cell_conversion import shown
from connectors.decode.chunks import FilePosition, count_lines, pieces
from connectors.decode.column_lookup import Broken, Raw, from_record_lists
from connectors.decode.csv_header import find_header
from connectors.decode.csv_rows import Delimited
from connectors.decode.input_file import GZIP, HEAD, format_of
from connectors.decode.json_array_splitting import PIECE_BYTES, smaller_arrays
from connectors.decode.typed_frames import merged, typed_cells
from connectors.source import Batch, Source
from rules.core.errors import InputError

MAX_BODY = 16 * 2**20
"""The maximum size of a body in bytes, both before and after decompression."""
MAX_EVENTS = 250_000
MAX_PARTS = 2_000_000
"""The most objects and arrays in one body. Each takes thirty times more memory than on the wire."""
MAX_VALUES = 750_000
"""The most JSON values in one event, since an event is parsed whole."""
MAX_CELLS = 6_000_000
"""The limit on a JSON body's events times its columns. Only events that lack most columns can reach it."""

_SMALL_PIECE = 3 * PIECE_BYTES  # A piece of an array is larger only if one of its items is large.
_CSV = {"text/csv", "application/csv", "text/tab-separated-values"}
_UNNAMED = {"", "application/octet-stream", "application/gzip"}
_JSON = ("json", "jsonl", "jsonlines", "json-lines")


class TooLarge(InputError):
    """The body is over a limit. The API answers 413."""


class UnsupportedType(InputError):
    """The body's type or encoding cannot be read. The API answers 415."""


class _NotOneValue(Exception):
    """The body is not valid JSON as a whole, though its lines may be."""


def read_body(body: bytes, content_type: str, content_encoding: str, source: Source, *, now: float) -> Batch:
    """Decode a posted body into a typed batch.

    Forms and plain text are refused, since any web page can post those across origins.
    """
    kind = content_type.partition(";")[0].strip().lower()
    if not (kind.endswith(_JSON) or kind in _CSV or kind in _UNNAMED):
        raise UnsupportedType(
            f"cannot read the Content-Type {shown(kind)}; "
            "send application/json, application/x-ndjson or text/csv"
        )
    body = unpacked(body, content_encoding).removeprefix(json_rows.BOM)
    if kind not in _CSV:
        with suppress(_NotOneValue):
            return typed_cells(from_record_lists(_record_lists(body), source, _check_cells), source, now)
    if not body.strip():
        return typed_cells(Raw({}, ()), source, now)
    check_count(max(count_lines(body), body.count(b"\r")))
    try:
        found = format_of(body[:HEAD], kind in _CSV)
    except InputError as error:
        raise InputError(f"the body cannot be read: {error}") from None
    if found == "parquet":
        raise UnsupportedType("Parquet cannot be posted; read it with a `file` source")
    if found == "csv" and not kind.endswith(_JSON):
        return _csv(body, source, now)
    if found != "json":
        raw = replace(from_record_lists(_lists_of_lines(body), source, _check_cells), unit="line")
        if raw.rows:
            return typed_cells(raw, source, now)
        _check_values(body)
    raise InputError(f"the body cannot be read: {json_rows.parsed(body).cause}")


def _record_lists(body: bytes) -> Iterator[tuple[list[Any], range]]:
    """The records of a body that is one JSON value, some at a time, with their numbers."""
    count = 0
    for piece in smaller_arrays(body):
        if not json_rows.DOCUMENT.match(body) and _has_too_many_values(piece):
            raise _NotOneValue  # The values may belong to many JSON Lines, each within the limit.
        _check_values(piece)
        if isinstance(value := json_rows.parsed(piece), Broken):
            raise _NotOneValue
        records = json_rows.records_of(value)
        check_count(count := count + len(records))
        yield records, range(count - len(records) + 1, count + 1)
        del value, records


def _lists_of_lines(body: bytes) -> Iterator[tuple[list[Any], Sequence[int]]]:
    for texts, first_line in json_rows.groups_of_lines(body, 1):
        _check_values(max(texts, key=len))
        yield json_rows.of_lines(texts, first_line)


def _csv(body: bytes, source: Source, now: float) -> Batch:
    head = body[:HEAD]
    if not (header := find_header(head, source)):
        raise InputError("the body has no header")
    layout, rows = Delimited(header, head, source), body[header.end :]
    parts = pieces(rows, io.BytesIO(), layout, FilePosition(header.end, header.lines), MAX_BODY + 1, "done")
    raws = [piece.cells() for piece in parts] or [Raw({}, ())]
    return merged([typed_cells(raw, source, now) for raw in raws])


def unpacked(body: bytes, encoding: str, max_parts: int = MAX_PARTS) -> bytes:
    """Decompress the body if it is gzip. Raise `TooLarge` if it exceeds a size limit."""
    encoding = encoding.strip().lower()
    if encoding not in ("", "identity", "gzip", "x-gzip"):
        raise UnsupportedType(f"cannot read the Content-Encoding {shown(encoding)}; send gzip, or none")
    if len(body) <= MAX_BODY and (encoding.endswith("gzip") or body.startswith(GZIP)):
        try:
            # `gzip.decompress` has no limit on the size of its output.
            body = gzip.GzipFile(fileobj=io.BytesIO(body)).read(MAX_BODY + 1)
        except (OSError, EOFError, zlib.error):
            raise InputError("the body is not valid gzip, or is cut short") from None
    if len(body) > MAX_BODY:
        raise TooLarge(f"a body may hold {MAX_BODY >> 20} MiB, also after gzip; send smaller batches")
    if len(body) > max_parts and body.count(b"{") + body.count(b"[") > max_parts:
        raise TooLarge(f"a body may hold {max_parts:,} objects and arrays; send smaller batches")
    return body


def _has_too_many_values(text: bytes) -> bool:
    return len(text) > _SMALL_PIECE and sum(map(text.count, (b",", b"{", b"["))) > MAX_VALUES


def _check_values(text: bytes) -> None:
    if _has_too_many_values(text):
        raise TooLarge(f"one event may hold {MAX_VALUES:,} values; leave out those that no field reads")


def _check_cells(cells: int) -> None:
    if cells > MAX_CELLS:
        raise TooLarge(f"a body's events times their fields may be {MAX_CELLS:,}; send smaller batches")


def check_count(events: int) -> None:
    if events > MAX_EVENTS:
        raise TooLarge(f"a body may hold {MAX_EVENTS:,} events or lines; send smaller batches")
