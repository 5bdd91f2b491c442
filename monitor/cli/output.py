"""Prints lines, tables and JSON. Control characters are escaped, so that text cannot drive the terminal."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

import typer

from rules.core.safe_text import plain

COLOURS = {"violated": "red", "no_data": "magenta", "undecided": "yellow", "holds": "green"}


def print_json(value: Any) -> None:
    import orjson

    typer.echo(orjson.dumps(value, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY))


def say(text: object = "", *, colour: str | None = None, err: bool = False) -> None:
    """Print one line. Colour is used only on a terminal, and not under NO_COLOR."""
    if colour and (sys.stderr if err else sys.stdout).isatty():
        from rich.console import Console

        Console(stderr=err).print(
            plain(text), style=colour, markup=False, highlight=False, emoji=False, soft_wrap=True
        )
    else:
        typer.echo(plain(text), err=err)


def answer(result: Any, json: bool, *lines: str) -> None:
    """Print the result as JSON if `--json` was given, and otherwise the lines."""
    if json:
        print_json(result)
    else:
        for line in lines:
            say(line)


def say_prose(text: str, *, colour: str | None = None) -> None:
    """Like `say`, but on a terminal its lines break between words."""
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for line in textwrap.wrap(plain(text), width, subsequent_indent="  ", break_on_hyphens=False) or [""]:
        say(line, colour=colour)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
    """On a terminal the columns are fitted to its width. In a pipe, each row is one full line.

    `right` names the columns that hold numbers. A cell that is a verdict gets its colour.
    """
    cells = [[plain(cell) for cell in row] for row in rows]
    if not sys.stdout.isatty():
        # Plain padding, since Rich lays out every cell on its own and is slow for thousands of rows.
        widths = [max(map(len, column)) for column in zip(headers, *cells, strict=True)]
        pads = [str.rjust if header in right else str.ljust for header in headers]
        lines = (zip(pads, row, widths, strict=True) for row in (headers, *cells))
        typer.echo(
            "\n".join("  ".join(pad(cell, width) for pad, cell, width in line).rstrip() for line in lines)
        )
        return
    from monitor.cli.fit_to_terminal import print_fitted

    print_fitted(headers, cells, right, COLOURS)
