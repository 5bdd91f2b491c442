"""Fits tables, and the screen of `status --watch`, to the size of a terminal."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout

from rich.console import Console
from rich.table import Table
from rich.text import Text

_COLUMN_GAP = 2
_MAX_BLOCKS = 8
_LONGEST_WORD = 40  # a longer word may be split
_UNLIMITED = 1_000  # columns

TextRows = Sequence[Sequence[Text]]


def print_fitted(
    headers: Sequence[str], rows: Sequence[Sequence[str]], right: Sequence[str], colours: dict[str, str]
) -> None:
    """Print a table whose cells wrap only between words, so that keys and times can be copied.

    Columns that hold only dashes are left out. If the terminal is still too narrow, a few rows are printed
    as one block each, and many rows are printed at full width for the terminal to wrap.
    """
    columns = [column for column in zip(headers, *rows, strict=True) if {*column[1:]} != {"-"}]
    headers, *rows = zip(*columns, strict=True)
    cells = [[Text(cell, colours.get(cell, "")) for cell in row] for row in rows]
    console = Console()
    widths = _column_widths(console, columns)
    if not widths and len(rows) > _MAX_BLOCKS:
        console.width = _UNLIMITED
        widths = _column_widths(console, columns)
    console.print(_table(headers, cells, widths, right) if widths else _blocks(headers, cells))


def _column_widths(console: Console, columns: list[tuple[str, ...]]) -> list[int] | None:
    """Make each column as wide as its longest word, and divide the remaining width among the columns.

    Returns None if those words do not fit. Rich's own layout is not used, because it narrows the widest
    columns first, even if that splits a word.
    """
    sizes = [console.measure(Text("\n".join(column))) for column in columns]
    least = [min(size.minimum, _LONGEST_WORD) for size in sizes]
    wanted = [size.maximum - width for size, width in zip(sizes, least, strict=True)]
    spare = console.width - _COLUMN_GAP * (len(columns) - 1) - sum(least)
    if spare < 0:
        return None
    granted = min(1, spare / max(1, sum(wanted)))
    return [width + int(more * granted) for width, more in zip(least, wanted, strict=True)]


def _table(headers: Sequence[str], rows: TextRows, widths: list[int], right: Sequence[str]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for header, width in zip(headers, widths, strict=True):
        table.add_column(header, justify="right" if header in right else "left", overflow="fold", width=width)
    for row in rows:
        table.add_row(*row)
    return table


def _blocks(headers: Sequence[str], rows: TextRows) -> Table:
    """Each row as a list of headers and values, with an empty line between rows."""
    grid = Table.grid(padding=(0, _COLUMN_GAP))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        if grid.row_count:
            grid.add_row()
        for header, cell in zip(headers, row, strict=True):
            grid.add_row(header, cell)
    return grid


class _TerminalBuffer(io.StringIO):
    def isatty(self) -> bool:
        return True


@contextmanager
def screen() -> Iterator[None]:
    """Replace the screen with what is printed inside. Lines that do not fit are cut from the end."""
    with redirect_stdout(_TerminalBuffer()) as buffer:
        yield
    console = Console()
    lines = [*Text.from_ansi(buffer.getvalue().rstrip("\n")).wrap(console, console.width)]
    if (hidden := len(lines) - (console.height - 2)) > 1:
        lines[-hidden:] = [Text(f"... and {hidden:,} more lines.")]
    console.clear()
    console.print(*lines, sep="\n")
