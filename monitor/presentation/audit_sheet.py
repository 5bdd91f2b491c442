"""Audits as a CSV file that is safe in a spreadsheet: no cell is a formula, and ids survive saving."""

import csv
import io
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, unquote

ID_COLUMN = "audit id"
"""The heading of the id column. It cannot clash with a field, since it is not a valid field name."""

# Without this prefix, an id such as 007, 1e5 or 2026-03 would come back as a number or a date.
_ID_PREFIX = "id:"
_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")


def written(audits: Sequence[dict[str, Any]], shown: Sequence[str], truth: Sequence[str]) -> str:
    """A row for each audit: its id, an empty cell for each truth field, and the fields to be shown."""
    sink = io.StringIO()
    # Quote every cell, so that a spreadsheet that uses semicolons as separators does not split a text.
    writer = csv.writer(sink, quoting=csv.QUOTE_ALL)
    writer.writerow([ID_COLUMN, *truth, *shown])
    for audit in audits:
        cells = (as_cell(audit[name]) for name in shown)
        writer.writerow([id_cell(audit["id"]), *("" for _ in truth), *cells])
    return sink.getvalue()


def id_cell(id: str) -> str:
    return _ID_PREFIX + quote(id, safe="|:/")


def id_of(cell: str) -> str | None:
    """The id in a cell of the id column, or None if the cell lacks the prefix that `id_cell` adds."""
    return unquote(cell.removeprefix(_ID_PREFIX)) if cell.startswith(_ID_PREFIX) else None


def as_cell(value: Any) -> Any:
    """Escape text so that it cannot start a formula, even if a spreadsheet splits it at semicolons."""
    if not isinstance(value, str):
        return value
    text = value if value.isprintable() else "".join(char if char.isprintable() else " " for char in value)
    parts = (f"'{part}" if part.lstrip(' "').startswith(_FORMULA) else part for part in text.split(";"))
    return ";".join(parts)
