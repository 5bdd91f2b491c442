"""Converts one column of cells to numbers, bools or text.

Each cell is interpreted independently, so the result never depends on which rows share its batch. Arrow's
exact cast is tried first. The slower, lenient rules run only on a column that the cast cannot read.
"""

import math
from collections.abc import Callable
from datetime import date
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from connectors.decode import localised_numbers
from rules.core.frame import WRITTEN_NAN, Mask
from rules.spec.canonical_values import BOOL_TEXT, BOOLS, MISSING, MISSING_TEXT, Spelling, bool_of, spell

FEW = 8
"""Up to this many cells, plain Python is quicker than a call to Arrow."""
NOT_UTF8 = "is not UTF-8; save the text as UTF-8"

_NESTED = "\0nested"  # stands for a list or an object, whose contents were never declared
_COMMON_TYPES = {kind.id for kind in (pa.string(), pa.float64(), pa.int64(), pa.bool_())}
_NORMALIZED_WORDS = MISSING_TEXT.union(BOOL_TEXT)
# A quick filter for those words: a lookup table, indexed by a cell's first and last ASCII characters.
_WORD_ENDS = np.isin(np.arange(1 << 14), [ord(word[0]) << 7 | ord(word[-1]) for word in _NORMALIZED_WORDS])
_MARK_BY_COMMAS = {False: ".", True: ",", None: None}


class Unreadable(ValueError):
    """Why a cell cannot be read. The message completes a sentence that starts with the cell's value."""


class Unclear(Unreadable):
    """The fault lies in how the input was saved or declared, so other cells are likely to share it."""


class Implausible(Unreadable):
    """The cell was read, but its value cannot be true."""


class Read(NamedTuple):
    """A column's values, and which of its cells could not be read."""

    values: pa.Array
    bad: Mask | None = None
    why: Callable[[int], Unreadable] = lambda row: Unreadable("cannot be read")
    unclear: int | None = None
    """The first row whose fault is `Unclear`."""


def shown(value: Any) -> str:
    """A value for a message: quoted, short, and without control characters."""
    text = value.decode(errors="replace") if isinstance(value, bytes) else as_text(value)
    return "a list or an object" if text == _NESTED else repr(text if len(text) <= 40 else text[:40] + "...")


def as_text(value: Any) -> str:
    """A value as a CSV file would spell it."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, dict | list | tuple):
        return _NESTED
    if isinstance(value, bytes | memoryview):
        return bytes(value).hex()
    if isinstance(value, Decimal) and value.is_finite():
        return format(value, "f")
    if isinstance(value, date):
        return value.isoformat()
    return "NaN" if isinstance(value, float) and math.isnan(value) else str(value)


def absent(cell: str) -> bool:
    """Whether this text is a common way to write a missing number, bool or time."""
    return cell.lower() in MISSING


def with_simple_type(cells: pa.Array) -> pa.Array:
    """Cast text of any Arrow type to plain strings, and replace nested values with a marker."""
    if cells.type.id in _COMMON_TYPES:
        return cells
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if cells.type in (pa.binary(), pa.large_string(), pa.string_view(), pa.null()):
        try:
            return cells.cast(pa.string())
        except pa.ArrowInvalid:
            return cells
    if pa.types.is_nested(cells.type):
        return pc.if_else(cells.is_valid(), _NESTED, None)
    if isinstance(cells.type, pa.BaseExtensionType) or pa.types.is_fixed_size_binary(cells.type):
        return pa.array([None if v is None else as_text(v) for v in cells.to_pylist()], pa.string())
    return cells


def read_distinct(cells: pa.Array, read: Callable[[str], Any], kind: pa.DataType) -> Read:
    """Read each distinct cell with a function that returns None for an absent value, or raises."""
    encoded = cells.dictionary_encode(null_encoding="encode") if len(cells) > FEW else None
    values: list[Any] = []
    faults: dict[int, Unreadable] = {}
    distinct = (cells if encoded is None else encoded.dictionary).to_pylist()
    for code, cell in enumerate(distinct):
        try:
            values.append(None if cell is None else read(_decoded(cell).strip()))
        except Unreadable as fault:
            faults[code] = type(fault)(*fault.args)  # a copy, since the traceback holds memory
            values.append(None if kind == pa.string() else math.nan)
    if values == distinct and cells.type == kind and not faults:
        return Read(cells)
    column = pa.array(values, kind) if encoded is None else pa.array(values, kind).take(encoded.indices)
    if not faults:
        return Read(column)
    codes = np.arange(len(cells)) if encoded is None else encoded.indices.to_numpy()
    unclear = next((code for code, fault in faults.items() if isinstance(fault, Unclear)), None)
    first = None if unclear is None else int(np.argmax(codes == unclear))
    return Read(column, np.isin(codes, list(faults)), lambda row: faults[codes[row]], first)


def read_remaining(cells: pa.Array, values: pa.Array, read: Callable[[str], float | None]) -> Read:
    """Fill the nulls that a vectorized read left, so that a few odd cells do not slow the whole column."""
    rest = read_distinct(pc.if_else(values.is_valid(), None, cells), read, pa.float64())
    return rest._replace(values=pc.coalesce(values, rest.values))


def _decoded(cell: Any) -> str:
    try:
        return cell.decode() if isinstance(cell, bytes) else as_text(cell)
    except UnicodeDecodeError:
        raise Unclear(NOT_UTF8) from None


def exact_cast(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Arrow's cast, or None. It is slow to fail, so a long column is tried on its first cells first."""
    try:
        if len(cells) > 2000:
            cells[:100].cast(kind)
        return cells.cast(kind)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def floats(cells: pa.Array) -> pa.Array | None:
    """The cells as float64, if every one is a number as programs write them."""
    if cells.type == pa.float64():
        return cells
    if pa.types.is_integer(cells.type):
        return cells.cast(pa.float64(), safe=False)
    if cells.type == pa.float32() or pa.types.is_decimal(cells.type):
        cells = cells.cast(pa.string())  # so that a stored 0.1 equals the 0.1 of a limit
    if pa.types.is_duration(cells.type):
        return None
    return exact_cast(cells, pa.float64())


def number(text: str, decimal: str | None = None, commas: bool | None = False) -> float | None:
    """Parse one cell, or return None if it is missing.

    `decimal` is the declared decimal mark. `commas` says whether the input uses decimal commas, and is None
    if that is unknown.
    """
    word = text.lower()
    if absent(word):
        return WRITTEN_NAN if word.endswith("nan") else None
    if word in ("true", "false"):
        return BOOLS[word]
    if word.lstrip("+-") in ("inf", "infinity"):
        return -math.inf if word[0] == "-" else math.inf
    readings, likely = localised_numbers.readings(text), _MARK_BY_COMMAS[commas]
    if not readings:
        raise Unreadable("is no number")
    if len(values := set(readings.values())) == 1:
        return values.pop()
    if mark := decimal or (likely if likely and likely in text else None):
        return readings[mark]
    raise Unclear(
        'could have a decimal mark or a thousands mark; set `decimal: ","` or `decimal: "."` on the source'
    )


def numbers(cells: pa.Array, decimal: str | None = None, commas: bool | None = False) -> Read:
    cells, mark = with_simple_type(cells), decimal or _MARK_BY_COMMAS[commas]
    read = partial(number, decimal=decimal, commas=commas)
    is_text = cells.type == pa.string()
    values = None if is_text and mark != "." else floats(cells)
    if values is not None:
        nan = np.isnan((values.fill_null(0.0) if values.null_count else values).to_numpy())
        return Read(pc.if_else(nan, WRITTEN_NAN, values) if nan.any() else values)
    if not is_text or len(cells) <= FEW:
        return read_distinct(cells, read, pa.float64())
    ambiguous_marks = "" if decimal else "".join(other for other in ".," if other != mark)
    return read_remaining(cells, localised_numbers.column(cells, mark or ".", ambiguous_marks), read)


def boolean(text: str) -> float | None:
    word = text.lower()
    if absent(word):
        return None
    if (truth := bool_of(word)) is None:
        raise Unreadable("is no bool; write true or false, yes or no, 1 or 0")
    return truth


def bools(cells: pa.Array) -> Read:
    cells = with_simple_type(cells)
    if pa.types.is_boolean(cells.type) and len(cells) > FEW:
        return Read(cells.cast(pa.float64()))
    if (digits := _single_bytes(cells)) is not None and (values := digits - np.uint8(ord("0"))).max() <= 1:
        return Read(pa.array(values.astype(float)))
    return read_distinct(cells, boolean, pa.float64())


def _single_bytes(cells: pa.Array) -> NDArray[np.uint8] | None:
    """The bytes of a long text column in which every cell has exactly one; otherwise None."""
    if cells.type != pa.string() or cells.null_count or len(cells) <= FEW:
        return None
    data, edges = _buffers(cells)
    return data[edges[0] :] if (np.diff(edges) == 1).all() else None


def _buffers(cells: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """A text column's bytes, without a copy. Cell `i` lies from `edges[i]` up to `edges[i + 1]`."""
    _, offsets, buffer = cells.buffers()
    edges = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    return np.frombuffer(buffer or b"", np.uint8, edges[-1]), edges


def require_scalar(cell: str) -> str:
    """The cell, unless it stands for a list or an object."""
    if cell == _NESTED:
        raise Unreadable("is not text; name a value inside it with `from`")
    return cell


def texts(cells: pa.Array, spelling: Spelling = "text", commas: bool = False) -> Read:
    """Each cell as `spell` gives it, or null if it is missing. With decimal `commas`, `1,0` is `1.0`."""
    cells = with_simple_type(cells)
    if commas and cells.type == pa.string():
        cells = pc.replace_substring_regex(cells, r"^\s*(-?(?:0|[1-9][0-9]*)),0{1,2}\s*$", r"\1.0")
    if cells.type == pa.float32():  # so that a stored 0.1 is not read as 0.10000000149011612
        cells = cells.cast(pa.string()).cast(pa.float64())
    text_bytes = normalized_bytes(cells)
    if text_bytes and (spelling == "version" or not _may_hold_floats(text_bytes)):
        return Read(cells)
    return read_distinct(cells, lambda cell: spell(require_scalar(cell), spelling) or None, pa.string())


class TextBytes(NamedTuple):
    """A text column's bytes, with the end and the length of each cell that is present."""

    data: NDArray[np.uint8]
    ends: NDArray[np.int32]
    lengths: NDArray[np.int32]


def normalized_bytes(cells: pa.Array) -> TextBytes | None:
    """The cells' bytes, if `spell` would not trim or replace any of them; otherwise None.

    That is so if all are ASCII, have no surrounding space, and are not words such as `NULL` or `True`.
    """
    if cells.type != pa.string() or len(cells) - cells.null_count <= FEW:
        return None
    cells = cells.drop_null() if cells.null_count else cells
    data, edges = _buffers(cells)
    ends = edges[1:]
    if not (lengths := ends - edges[:-1]).all():
        return None
    first, last = data.take(edges[:-1]), data.take(ends - 1)
    if min(first.min(), last.min()) <= ord(" ") or data[edges[0] :].max() > ord("~"):
        return None
    like_words = _WORD_ENDS.take(first.astype(np.uint16) << 7 | last)
    if like_words.any() and not _NORMALIZED_WORDS.isdisjoint(cells.filter(like_words).unique().to_pylist()):
        return None
    return TextBytes(data, ends, lengths)


def _may_hold_floats(text_bytes: TextBytes) -> bool:
    """A quick test that is False only if no cell is a number with a decimal point or a signed exponent."""
    data, ends, lengths = text_bytes
    if data.take(ends - lengths).min() > ord("9"):
        return False
    if (data[ends[0] - lengths[0] :] == ord(".")).any():
        return True
    signs = data.take(np.concatenate([ends - 2, ends - 3]), mode="clip")
    return bool(((signs == ord("+")) | (signs == ord("-"))).any())
