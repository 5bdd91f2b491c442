"""Parses numbers as people write them: decimal commas, grouped thousands, percentages.

This only checks the spelling, and rewrites it for `float` or Arrow to read. pandas cannot replace it: its
`thousands` option drops that mark wherever it stands, and so reads 1,5 as 15.
"""

import re

import pyarrow as pa
import pyarrow.compute as pc

_OTHER = {".": ",", ",": "."}
_FULL_WIDTH = {chr(ord(letter) + 0xFEE0): letter for letter in "0123456789.,-+%"}
_TYPESET = {"\u2212": "-", "\u2019": "'", "\u00a0": " ", "\u2009": " ", "\u202f": " "} | _FULL_WIDTH
_REWRITES = {mark: {other: "", " ": "", "'": "", mark: ".", "%": "e-2"} for mark, other in _OTHER.items()}
_TO_ASCII = str.maketrans(_TYPESET)


def _grammar(mark: str) -> str:
    grouped = "|".join(
        f"[1-9][0-9]{{0,2}}([{gap}][0-9]{{2,3}})*[{gap}][0-9]{{3}}" for gap in (_OTHER[mark], " ", "'")
    )
    return f"^[-+]?(([0-9]+|{grouped})([{mark}][0-9]*)?|[{mark}][0-9]+)([eE][-+]?[0-9]+| ?%)?$"


_VALID = {mark: re.compile(_grammar(mark)) for mark in _OTHER}


def readings(text: str) -> dict[str, float]:
    """The number that this text spells under each decimal mark that it allows."""
    text = text.translate(_TO_ASCII)
    return {
        mark: float(text.translate(str.maketrans(_REWRITES[mark])))
        for mark, valid in _VALID.items()
        if valid.fullmatch(text)
    }


def proven_mark(text: str) -> str | None:
    """The decimal mark of a number that has one, and can be read only one way."""
    marks = list(readings(text.strip()))
    return marks[0] if len(marks) == 1 and marks[0] in text else None


def column(cells: pa.Array, mark: str, ambiguous: str) -> pa.Array:
    """Parse the cells that are valid numbers with this decimal mark, and return null for the others.

    A cell such as 1,234 is null too if its separator is listed in `ambiguous`.
    """
    cells = _replaced(cells, _TYPESET)
    valid = pc.match_substring_regex(cells, _VALID[mark].pattern)
    if ambiguous:
        either_way = f"^[-+]?[1-9][0-9]{{0,2}}[{ambiguous}][0-9]{{3}}([^0-9.,]|$)"
        valid = pc.and_not(valid, pc.match_substring_regex(cells, either_way))
    return _replaced(pc.if_else(valid, cells, None), _REWRITES[mark]).cast(pa.float64())


def _replaced(cells: pa.Array, table: dict[str, str]) -> pa.Array:
    """Apply each replacement in the table. One search of the whole text first skips those not needed."""
    all_text = str(cells.buffers()[2] or b"", "utf-8", "ignore")
    for old, new in table.items():
        if old != new and old in all_text:
            cells = pc.replace_substring(cells, old, new)
    return cells
