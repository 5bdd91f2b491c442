"""Telling a table's row of units, and its row of totals, from events. It goes by shape, sums and names.

A lost event is worse than a stray row, so whatever could well be an event is kept.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from itertools import compress, islice, takewhile
from typing import Literal

import numpy as np

from connectors.decode import cells
from connectors.decode.chunks import count_lines
from connectors.decode.columns import Raw
from connectors.decode.csv_header import DELIMITERS, Header, reader

Row = list[str]
Spot = Literal["first", "late", "last"]
Verdict = Literal["yes", "maybe", "no"]

_FIRST_ROWS = 20
_LAST_ROWS = 3
_EMPTY = b" \r\n" + DELIMITERS.encode()
_COLUMNS = 50  # of a wide table, this many are evidence enough
_MANY = 10
_BEYOND_CHANCE = 5
"""With fewer digits, an outlier is now and then the exact sum of the numbers before it."""
_LABEL = re.compile(r"[^\W\d_]+[:.]?( |$)")  # as ids are not
_TOTAL = re.compile(
    r"(?i)(grand )?(total[est]?|totaal|sum|summ[ae]|suma|som|som+[ae]|gesamt(summe|ergebnis)?|insgesamt"
    r"|razem|celkem|toplam|yhteensä|összesen|итого|всего|[合总總][計计]|합계)\b:?"
)
_PLAIN_TOTAL = re.compile(r"(Grand [Tt]otal|GRAND TOTAL|Totals?|TOTALS?):?")  # `sum` may well be a task
_FAILURE = re.compile(r"(?i)\bnan\b|err|fail|time[d _-]*out|exception|invalid|unknown|missing|^#\w")
_NO_VALUE = re.compile(r"\W*|\[.*\]|\(.*\)")


class Margins:
    """Takes the rows of units and totals out of each piece of one file."""

    def __init__(self, header: Header, head: bytes, mark: str, texts: set[int]) -> None:
        """`texts` are the columns that are declared as text."""
        self._header, self._mark, self._texts = header, mark, texts
        self._head, self._top = head[header.end :], header.lines + 1

    def removed(self, raw: Raw, data: bytes, first_line: int, lines: int) -> Raw:
        """`raw` was cut from `data`. Any piece may be the last, as a followed file has no end."""
        rejected, doubtful = {}, {}
        if raw.rows[0] == self._units_line:
            rejected[raw.rows[0]] = "it is a row of units, not an event"
        for line, verdict in self._verdicts(raw, data, first_line, lines):
            if verdict == "yes" and line in raw.rows:
                rejected[line] = "it is a row of totals, not an event"
            elif verdict == "maybe" and line in raw.rows:
                doubtful[line] = "it may be a row of totals or a note, but counts as an event"
        if rejected:
            kept = ~np.isin(raw.rows, list(rejected))
            columns = {name: column.filter(kept) for name, column in raw.columns.items()}
            raw = Raw(columns, list(compress(raw.rows, kept)), sorted([*raw.broken, *rejected.items()]))
        return replace(raw, doubtful=[found for found in doubtful.items() if found[0] not in rejected])

    def _verdicts(self, raw: Raw, data: bytes, first_line: int, lines: int) -> Iterator[tuple[int, Verdict]]:
        if first_line == self._top:
            rows = (found for found in self._rows(data, first_line) if found[0] != self._units_line)
            if first := next(rows, None):
                below, whole = (row for _, row in rows), len(data) <= len(self._head)
                yield first[0], _are_totals(first[1], below, whole, self._mark, "first")
        last = dict(self._last_rows(data, first_line + lines))
        for line, row in last.items() if raw.rows[-1] in last else ():  # mixed line ends upset the count
            place: Spot = "last" if line == raw.rows[-1] else "late"
            yield line, _are_totals(row, *self._above(line, data, first_line), self._mark, place)

    def _rows(self, data: bytes, first_line: int) -> Iterator[tuple[int, Row]]:
        """The rows that are as wide as the header and not empty, each with its line."""
        rows, line, width = reader(data, self._header.delimiter), first_line, len(self._header.names)
        for row in rows:
            if len(row) >= width and any(row := [cell.strip() for cell in row[:width]]):
                yield line, row
            line = first_line + rows.line_num

    @cached_property
    def _units_line(self) -> int | None:
        first = dict(islice(self._rows(self._head, self._top), _FIRST_ROWS))
        rows = list(first.values())
        return min(first) if rows and _are_units(rows[0], rows[1:], self._texts) else None

    def _last_rows(self, data: bytes, next_line: int) -> Iterator[tuple[int, Row]]:
        """Averages or a note may follow the totals."""
        start = len(data)
        for _ in range(_LAST_ROWS):
            while start and data[start - 1] in _EMPTY:
                start -= 1
            start = data.rfind(b"\n", 0, start) + 1 or data.rfind(b"\r", 0, start) + 1
        return self._rows(data[start:], next_line - count_lines(data[start:]))

    def _above(self, line: int, data: bytes, first_line: int) -> tuple[Iterator[Row], bool]:
        """The rows at hand above this line, in the piece or in the file's head, and whether those are all."""
        in_head = line - self._top <= count_lines(self._head)
        if first_line == self._top or (len(data) > len(self._head) and not in_head):
            rows, whole = self._rows(data, first_line), first_line == self._top
        else:
            rows, whole = self._rows(self._head, self._top), in_head
        return (row for _, row in takewhile(lambda found: found[0] < line, rows)), whole


def _value(cell: str, mark: str) -> float | None:
    try:
        return cells.WORDS[cell.lower()] if cell.lower() in cells.WORDS else cells.number(cell, mark)
    except cells.Unreadable:
        return None


def _are_units(first: Row, below: list[Row], texts: set[int]) -> bool:
    """Whether a first row has words where the others have figures, and nothing else."""
    found = False
    for at, cell in enumerate(first):
        if cells.absent(cell):
            continue
        column = [row[at] for row in below if not cells.absent(row[at])]
        if cell in column or _value(cell, ".") is not None or _FAILURE.search(cell):
            return False
        figures = all(other[0].isdigit() or _value(other, ".") is not None for other in column)
        if column and figures and at not in texts:
            found = True
        elif not _NO_VALUE.fullmatch(cell):
            return False
    return found and len(first) > 1


def _are_totals(row: Row, others: Iterable[Row], whole: bool, mark: str, place: Spot) -> Verdict:
    """Whether a row sums up the others, of which there may be more unless they are `whole`.

    An ordinary row is cleared within a few rows: one has the same word, or their sums pass its numbers.
    """
    filled = dict(islice(((at, cell) for at, cell in enumerate(row) if not cells.absent(cell)), _COLUMNS))
    values = {at: _value(cell, mark) for at, cell in filled.items()}
    words = {at: cell for at, cell in filled.items() if values[at] is None and not _NO_VALUE.fullmatch(cell)}
    label = next((word for word in words.values() if _LABEL.match(word)), "")
    named = bool(_TOTAL.fullmatch(label))
    telling = {at: word for at, word in words.items() if word == label or not named}
    totals = {at: abs(value) for at, value in values.items() if value and math.isfinite(value)}
    gaps = [at for at, cell in enumerate(row[:_COLUMNS]) if _NO_VALUE.fullmatch(cell)]

    sums, terms, rows = dict.fromkeys(totals, 0.0), defaultdict[int, list[float]](list), 0
    for other in others:
        if any(other[at] == word for at, word in telling.items()) or not (sums or named or (gaps and label)):
            return "no"
        rows += 1
        gaps = [at for at in gaps if not _NO_VALUE.fullmatch(other[at])]
        for at in list(sums):
            if value := _value(other[at], mark):
                sums[at] += abs(value)
                terms[at].append(value)
                if sums[at] > 1.01 * totals[at]:  # a sheet may be saved with its numbers rounded
                    del sums[at]

    close = max((len(terms[at]) for at in sums if sums[at] >= 0.99 * totals[at]), default=0)
    dwarfs = any(len(terms[at]) >= _MANY for at in sums)
    exact = [totals[at] for at in sums if math.isclose(sums[at], totals[at]) and len(set(terms[at])) >= _MANY]
    digits = max((len(f"{total:.12g}".replace(".", "").strip("0")) for total in exact), default=0)
    if (
        (named and (close >= 2 or dwarfs))
        or (place == "last" and rows and _PLAIN_TOTAL.fullmatch(next(iter(filled.values()), "")))
        or (_TOTAL.match(label) and gaps and close >= 3)
        or (exact and gaps and not words)
        or digits >= _BEYOND_CHANCE
    ):
        return "yes"
    odd = close >= 2 or (dwarfs and not whole) or (gaps and rows >= 3) or (named and rows and place != "late")
    return "maybe" if exact or (label and odd) else "no"
