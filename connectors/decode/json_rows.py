"""Reads records from JSON Lines, and from JSON that is spread over many lines.

Arrow's JSON reader would refuse a whole block for one bad line or for a column that changes its type, and
rounds integers of over 64 bits, which ids may be. So each line is parsed on its own.
"""

import codecs
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import IO, Any

from pydantic_core import from_json

from connectors.decode.cell_conversion import NOT_UTF8
from connectors.decode.chunks import LINE_END, Unfinished, whole_lines
from connectors.decode.column_lookup import Broken, Raw, from_record_lists
from connectors.decode.json_array_splitting import PIECE_BYTES
from rules.core.errors import InputError
from rules.spec.source_schema import Schema

MAX_VALUE = 64 * 2**20
"""The maximum size in bytes of one array item, or of a whole `trainer_state.json`."""

BOM = codecs.BOM_UTF8
DOCUMENT = re.compile(
    rb'\s*(?:\[\s*[{\]]|\[\s*[\r\n]|\{\s*[\r\n]|\{[^\n]*,\r?\n\s*"|\{[^\n]*?"log_history": ?\[)'
)
"""The start of JSON that cannot be read line by line."""
_BETWEEN = re.compile(r"[\s,]*")


def parsed(text: bytes) -> Any:
    """One JSON value, or `Broken`. This parser keeps long integers exact, and knows NaN and Infinity."""
    try:
        return from_json(text.removeprefix(BOM), cache_strings="keys")
    except ValueError as error:
        if "unicode code point" in str(error):
            return Broken(f"it {NOT_UTF8}")
        if "recursion limit" in str(error):
            return Broken("it is nested more than 200 deep")
        return Broken(f"it is not valid JSON: {str(error).replace('line 1 column', 'column')}")


class JsonLines:
    """The `FileLayout` of JSON Lines."""

    def __init__(self, source: Schema) -> None:
        self._source = source

    def complete(self, data: bytes) -> int:
        return whole_lines(data)

    def finished(self, line: bytes, quiet: bool) -> bool:
        return isinstance(parsed(line), dict)

    def cells(self, data: bytes, first_line: int, lines: int) -> Raw:
        lists = (of_lines(texts, line) for texts, line in groups_of_lines(data, first_line))
        return replace(from_record_lists(lists, self._source), unit="line")


def groups_of_lines(data: bytes, first_line: int) -> Iterator[tuple[list[bytes], int]]:
    """About `PIECE_BYTES` of lines at a time, with the number of the first."""
    start = 0
    while start < len(data):
        end = found.end() if (found := LINE_END.search(data, start + PIECE_BYTES)) else len(data)
        yield (texts := data[start:end].splitlines()), first_line
        start, first_line = end, first_line + len(texts)


def of_lines(texts: list[bytes], first_line: int) -> tuple[list[Any], Sequence[int]]:
    """The record on each line that is not blank, and the numbers of those lines."""
    try:  # Usually every line is valid.
        return list(map(from_json, texts)), range(first_line, first_line + len(texts))
    except ValueError:
        filled = {n: text for n, text in enumerate(texts, first_line) if text.removeprefix(BOM).strip()}
        return [parsed(text.rstrip(b", ")) for text in filled.values()], list(filled)


def records_of(value: Any) -> list[Any]:
    """The events in one JSON value: itself, an array's items, or a Hugging Face trainer's log."""
    if isinstance(value, dict) and isinstance(value.get("log_history"), list):
        value = value["log_history"]
    return value if isinstance(value, list) else [value]


def document(head: bytes, stream: IO[bytes]) -> Iterator[Any]:
    """The records of an array, or of objects that follow each other, one at a time.

    `json.load` would hold them all, so this reads more text whenever `raw_decode` runs out of it.
    """
    decode = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape").decode
    scan, text, at, lines = json.JSONDecoder().raw_decode, decode(head), 0, 0
    in_array = False
    while True:
        at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        if text[at : at + 1] == ("]" if in_array else "["):
            in_array, at = not in_array, at + 1
            continue
        try:
            value, at = scan(text, at)
        except json.JSONDecodeError as error:
            if (held := len(text[at:].encode(errors="surrogateescape"))) >= MAX_VALUE:
                cause = f"a value is broken, or larger than {MAX_VALUE >> 20} MiB"
            elif more := stream.read(min(max(2**20, held), MAX_VALUE - held)):
                text, at, lines = text[at:] + decode(more), 0, lines + text.count("\n", 0, at)
                continue
            elif at == len(text) and not in_array:
                return
            else:
                cause = "it ends too soon" if error.pos >= len(text) else error.msg
            raise Unfinished(f"line {lines + error.lineno} is not valid JSON: {cause}") from None
        except (RecursionError, ValueError):
            raise InputError(
                "the JSON is nested too deeply, or holds a number of over 4,300 digits"
            ) from None
        yield from [value] if in_array else records_of(value)
