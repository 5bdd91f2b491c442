"""Finds the header of a CSV file, and what separates its cells.

`csv.Sniffer` gives up on the lines that exports put above a table, so each line is tried with each delimiter.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from connectors.decode.chunks import MAX_LINE
from connectors.decode.column_lookup import folded, wanted
from rules.spec.source_schema import Schema

MAX_TITLE = 100
"""The header must be among this many first lines."""
DELIMITERS = ";,\t|"  # a single column gets the first, so that its decimal commas are not split
_HEADER_LINES = 4  # a spreadsheet's heading may wrap
_LINE = re.compile(rb"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")

csv.field_size_limit(2 * MAX_LINE)


class CsvHeader(NamedTuple):
    names: list[str]
    delimiter: str
    end: int
    """The number of bytes before the first row of data."""
    lines: int
    """The number of lines before it."""


def reader(data: bytes, delimiter: str) -> Any:
    """A CSV reader. It lets invalid UTF-8 through, which does no harm in a column that is not declared."""
    lines = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "surrogateescape", newline="")
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _first_rows(head: bytes) -> Iterator[CsvHeader]:
    """Candidate headers: each of the first lines, split at each delimiter that it contains."""
    lines = [line[0] for line in islice(_LINE.finditer(head), MAX_TITLE)]
    for at, line in enumerate(lines):
        for delimiter in DELIMITERS if line.strip() else ():
            if delimiter.encode() in line or delimiter == DELIMITERS[0] or b'"' in line:
                rows = reader(b"".join(lines[at : at + _HEADER_LINES]), delimiter)
                names, taken = [name.strip() for name in next(rows, ())], at + rows.line_num
                if any(names):
                    yield CsvHeader(names, delimiter, sum(map(len, lines[:taken])), taken)


def find_header(head: bytes, source: Schema) -> CsvHeader | None:
    """Return the line that names the most declared columns. Ties go to the widest, then the first.

    The search stops at the first line that names enough of them.
    """
    names = {folded(name.rpartition("#")[0] or name) for name in wanted(source)}
    enough = max(len(names) - len(source.truth_fields) - len(source.label_times), 2)
    best, most = None, (0, 0)
    for header in _first_rows(head):
        named = len(names.intersection(map(folded, header.names)))
        if (named, len(header.names)) > most:
            best, most = header, (named, len(header.names))
        if named >= enough:
            break
    return best


def guess_names(head: bytes) -> list[str]:
    """With nothing declared, the header is the first full row of the width that most rows have."""
    best: list[str] = []
    most = (False, 0, 0)
    for delimiter in DELIMITERS:
        first = islice(reader(head, delimiter), MAX_TITLE)
        rows = [[cell.strip() for cell in row] for row in first if "".join(row).strip()]
        for width, count in Counter(map(len, rows)).most_common(1):
            full = [row for row in rows if len(row) == width]
            filled = max(sum(map(bool, row)) for row in full)
            header = next(row for row in full if sum(map(bool, row)) > filled / 2)
            if not re.fullmatch("[-+0-9.,]+", "".join(header)) and (width > 1, count, width) > most:
                best, most = header, (width > 1, count, width)
    return best
