"""Reads the rows below a CSV header.

Arrow reads every regular chunk. The `csv` module reads the others, because Arrow cannot keep a row with a
trailing delimiter, and misreads a quoted cell that follows a space.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import itemgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from connectors.decode import localised_numbers
from connectors.decode.chunks import count_lines, require_text, whole_lines
from connectors.decode.column_lookup import (
    Raw,
    number_columns,
    only_one,
    places,
    require_columns,
    wanted,
)
from connectors.decode.csv_header import CsvHeader, reader
from connectors.decode.json_rows import BOM
from rules.core.errors import InputError
from rules.core.frame import whole
from rules.spec.source_schema import Schema

MAX_COLUMNS = 20_000
_SAMPLE = 2**16
_TOTAL_LABEL = re.compile(rb'[ ",;\t|]*(Grand [Tt]otal|GRAND TOTAL|Totals?|TOTALS?):?[ "]*([,;\t|\r\n]|\Z)')
_TOTAL_WARNING = "it is labelled `Total`, and counts as an event; delete it if it is a row of totals"


class Delimited:
    """The `FileLayout` of CSV and TSV."""

    def __init__(self, header: CsvHeader, head: bytes, source: Schema) -> None:
        if len(header.names) > MAX_COLUMNS:
            raise InputError(f"line {header.lines} has more than {MAX_COLUMNS:,} columns")
        self._places = {name: found for name in wanted(source) if (found := places(name, header.names))}
        if not self._places:
            require_text(head[: header.end])
        require_columns(self._places, header.names, source, guessed=True)
        self._header, self._source = header, source
        self._needed = sorted({at for found in self._places.values() for at in found}) or [0]
        self._header_line = head[: header.end].splitlines()[-1].removeprefix(BOM)
        sample = head[header.end : header.end + _SAMPLE]
        self._sample = sample[: whole_lines(sample) or None]
        self._commas = self._writes_commas()
        # A quote inside a cell, as in `5" disk`, or else a whole quoted cell, which may span lines.
        quoted = rf'(?<=[^{header.delimiter}\r\n])(?<![{header.delimiter}] )"|"(?:[^"]++|"")*+"'
        self._whole_rows = re.compile(rf'(?:(?:[^"\r\n]++|{quoted})*+(?:\r\n?|\n))*+'.encode())

    def _writes_commas(self) -> bool | None:
        """Whether the first declared numbers have decimal commas, or None if that is unknown.

        It is unknown if no number shows it and the delimiter is a semicolon, since in locales that use one,
        3.878 may mean 3878.
        """
        delimiter, width = self._header.delimiter, len(self._header.names)
        semicolons = delimiter == ";" and width > 1
        commas = b"," in self._sample and (delimiter != "," or b'"' in self._sample)
        if self._source.decimal or not (semicolons or commas):
            return False
        numeric = [at for name in number_columns(self._source) for at in self._places.get(name, ())]
        cells = {row[at] for row in reader(self._sample, delimiter) if len(row) == width for at in numeric}
        marks = set(map(localised_numbers.proven_mark, cells)) - {None}
        return None if semicolons and not marks else marks == {","}

    def complete(self, data: bytes) -> int:
        """How many bytes are whole rows. A line may end inside quotes."""
        match = self._whole_rows.match(data) if b'"' in data else None
        return match.end() if match else whole_lines(data)

    def finished(self, line: bytes, quiet: bool) -> bool:
        """Whether an unterminated last line is a whole row. A busy file's last cell may be cut short."""
        return quiet and len(next(reader(line, self._header.delimiter), ())) >= len(self._header.names)

    def cells(self, data: bytes, first_line: int, lines: int) -> Raw:
        raw = self._read_with_arrow(data, first_line, lines) or self._read_with_csv(data, first_line)
        if raw.rows and self._total_line(data, first_line + lines) == raw.rows[-1]:
            raw = replace(raw, warnings=[(raw.rows[-1], _TOTAL_WARNING)])
        return replace(raw, commas=self._commas, unit="line")

    def _total_line(self, data: bytes, next_line: int) -> int | None:
        """The number of the last line with content, if it is labelled `Total`.

        Such a row is reported and never dropped, since it may be an event.
        """
        # A row of totals has no time or step, so it is rejected anyway.
        if self._source.time or self._source.step:
            return None
        end = len(data)
        while end and data[end - 1] in b" \r\n,;\t|":
            end -= 1
        start = data.rfind(b"\n", 0, end) + 1 or data.rfind(b"\r", 0, end) + 1
        return next_line - count_lines(data[start:]) if _TOTAL_LABEL.match(data, start) else None

    def _picked(self, column: Callable[[int], pa.Array]) -> dict[str, pa.Array]:
        return {name: only_one(name, [column(at) for at in found]) for name, found in self._places.items()}

    def _read_with_arrow(self, data: bytes, first_line: int, lines: int) -> Raw | None:
        """Parse with Arrow. Return None for an irregular chunk, as with a short, empty or header row."""
        space = f"{self._header.delimiter} ".encode()
        if (b'"' in data and space + b'"' in data) or self._header_line in data:
            return None
        needed = [str(at) for at in self._needed]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    column_names=[str(at) for at in range(len(self._header.names))],
                    use_threads=False,
                    block_size=len(data) + 1,
                ),
                pyarrow.csv.ParseOptions(delimiter=self._header.delimiter),
                pyarrow.csv.ConvertOptions(
                    include_columns=needed,
                    column_types=dict.fromkeys(needed, pa.string()),
                    null_values=["", " "],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        numbers: Sequence[int] = range(first_line, first_line + lines)
        if len(table) != lines:
            numbers = _row_start_lines(data, first_line, self._header.delimiter)
        if len(table) != len(numbers) or _has_empty_row(table):
            return None
        columns = self._picked(lambda at: whole(table[str(at)]))
        if space in self._sample:  # Cells convert far faster without surrounding spaces.
            columns = {name: pc.ascii_trim_whitespace(column) for name, column in columns.items()}
        return Raw(columns, numbers)

    def _read_with_csv(self, data: bytes, first_line: int) -> Raw:
        names, rows = self._header.names, reader(data, self._header.delimiter)
        named = max(at for at, name in enumerate(names, 1) if name or at == 1)
        pick = itemgetter(*self._needed, 0)  # The extra 0 makes it return a tuple even for one column.
        kept, numbers, broken, line = [], [], [], first_line
        for row in rows:
            first = row[0].removeprefix("\ufeff").strip() if row else ""
            empty = not first and not "".join(row).strip()
            if empty or (first == names[0] and [first, *map(str.strip, row[1:])] == names):
                pass
            elif len(row) == len(names) or (len(row) >= named and not "".join(row[named:]).strip()):
                kept.append(pick(row))
                numbers.append(line)
            else:
                broken.append((line, _wrong_width(len(row), len(names), first_line + rows.line_num - line)))
            line = first_line + rows.line_num
        columns = {at: _column([row[n] or None for row in kept]) for n, at in enumerate(self._needed)}
        return Raw(self._picked(columns.__getitem__), numbers, broken)


def _wrong_width(found: int, expected: int, lines: int) -> str:
    quoted = f"; a quote makes it span {lines:,} lines" if lines > 1 else ""
    return f"it has {found} cell{'s' * (found != 1)}, and the header has {expected}{quoted}"


def _row_start_lines(data: bytes, first_line: int, delimiter: str) -> list[int]:
    """The line on which each row starts, which Arrow does not report.

    The list is empty if a quote stands inside a cell, as in `5" disk`, since counting quotes then fails.
    """
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    opening = quotes[::2]
    if not np.isin(codes[opening[opening > 0] - 1], list(f'{delimiter}\n"'.encode())).all():
        return []
    starts = np.append(0, np.flatnonzero(codes[:-1] == ord("\n")) + 1)
    quoted, empty = np.searchsorted(quotes, starts) % 2 == 1, np.isin(codes[starts], list(b"\r\n"))
    return list((np.flatnonzero(~quoted & ~empty) + first_line).tolist())


def _has_empty_row(table: pa.Table) -> bool:
    if not all(column.null_count for column in table.columns):
        return False
    return bool(np.all([column.is_null().to_numpy() for column in table.columns], axis=0).any())


def _column(values: list[str | None]) -> pa.Array:
    """Build a binary column of the file's original bytes. They are decoded later, during typing."""
    return pa.array([value and value.encode(errors="surrogateescape") for value in values], pa.binary())
