"""Splits a stream of text into chunks of whole rows, in bounded memory, starting from any row.

A followed file is resumed at a byte offset, and its last row may be half written. The streaming readers of
Arrow and pandas neither report offsets nor leave such a row for later.
"""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Literal, NamedTuple, Protocol

import numpy as np

from connectors.decode.cell_conversion import NOT_UTF8
from connectors.decode.column_lookup import Raw
from rules.core.errors import InputError

Writer = Literal["busy", "quiet", "done"]
"""Whether the file is being written, has not changed for a while, or is known to be complete."""
MAX_LINE = 16 * 2**20
_MAX_SKIPS = 10
_CACHE_BYTES = 2**17  # a block of this size stays in the processor's cache
LINE_END = re.compile(rb"\r\n?|\n")


class Unfinished(InputError):
    """The input ends too early, as it would while it is still being written."""


class FileLayout(Protocol):
    """A format with a row on each line."""

    def complete(self, data: bytes) -> int:
        """How many of these bytes are whole rows."""

    def finished(self, line: bytes, quiet: bool) -> bool:
        """Whether a last line with no end can be taken as whole."""

    def cells(self, data: bytes, first_line: int, lines: int) -> Raw:
        """Split whole rows into cells."""


class FilePosition(NamedTuple):
    """How much of the input has been read, in bytes and lines. In a format without lines, both count rows."""

    offset: int = 0
    lines: int = 0


class Piece(NamedTuple):
    """Some rows, which are parsed only on demand, and the position after them."""

    cells: Callable[[], Raw]
    end: FilePosition
    tail: bytes = b""
    """The last bytes before `end`."""


def require_text(data: bytes) -> None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise InputError(f"line {count_lines(data[: error.end])} {NOT_UTF8}") from None


def whole_lines(data: bytes) -> int:
    """The number of bytes up to and including the last line end."""
    return data.rfind(b"\n") + 1 or data.rfind(b"\r") + 1


def count_lines(data: bytes) -> int:
    """The number of lines, including a last one with no end. `bytes.count` takes three times as long."""
    codes = np.frombuffer(data, np.uint8)
    blocks = (codes[start : start + _CACHE_BYTES] for start in range(0, len(codes), _CACHE_BYTES))
    ends = sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks) or data.count(b"\r")
    return ends + (data[-1:] not in b"\r\n")


def pieces(
    data: bytes, stream: IO[bytes], layout: FileLayout, at: FilePosition, size: int, writer: Writer
) -> Iterator[Piece]:
    """The rows in `data` and the rest of `stream`. Unless the writer is done, a half-written row is left."""
    ended, skips = False, 0
    while data or not ended:
        if len(data) < size and not ended:
            more = stream.read(size - len(data))
            data, ended = data + more, not more
            continue
        cut = layout.complete(data)
        # A last line with no end is taken if the writer is done, or if the layout finds it whole.
        if ended and 0 < len(data) - cut <= MAX_LINE and (writer == "done" or not cut):
            if writer != "done" and not layout.finished(data, writer == "quiet"):
                return
            cut = min(layout.complete(data + b"\n"), len(data))
        if cut:
            lines = count_lines(chunk := data[:cut])
            cells = partial(layout.cells, chunk, at.lines + 1, lines)
            at = FilePosition(at.offset + cut, at.lines + lines - (chunk[-1:] not in b"\r\n"))
            data = data[cut:]
        elif len(data) <= MAX_LINE and not ended:  # The first row is longer than `size`.
            more = stream.read(min(len(data), MAX_LINE + 1 - len(data)))
            data, ended = data + more, not more
            continue
        else:  # The first row never ends, so its first line is rejected.
            long = len(data) > MAX_LINE and not LINE_END.search(data)
            cause = (
                f"it is longer than {MAX_LINE >> 20} MiB" if long else "it opens a quote that is never closed"
            )
            if (skips := skips + (not long)) > _MAX_SKIPS:  # each costs a search to the end of the chunk
                raise InputError(f"line {at.lines + 1}: {cause}, and so do many lines before it")
            skipped, data = _skip_line(data, stream)
            at = FilePosition(at.offset + skipped, at.lines + 1)
            cells = partial(Raw, {}, (), [(at.lines, cause)], unit="line")
        yield Piece(cells, at, chunk[-1024:] if cut else b"")


def _skip_line(data: bytes, stream: IO[bytes]) -> tuple[int, bytes]:
    """The length of the first line, however long, and what was read beyond it."""
    skipped = 0
    while data and not (end := LINE_END.search(data)):
        skipped, data = skipped + len(data), stream.read(2**20)
    return (skipped + end.end(), data[end.end() :]) if data and end else (skipped, b"")
