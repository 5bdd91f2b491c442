"""Normalizes and hashes event ids. Stores hold the hashes, so what is hashed, and how, must never change."""

import re
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from connectors.decode import cell_conversion
from connectors.decode.cell_conversion import Read, Unreadable
from rules.spec.canonical_values import MISSING_TEXT

MAX_ID = 1024
"""The maximum length of each part of an id, in bytes."""

_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)\.0")
_ROUNDED = re.compile(r"-?[0-9](\.[0-9]+)?[eE]\+[0-9]+")


def _part(text: str) -> str | None:
    """Normalize one part of an id.

    17.0 becomes 17, since tools turn an integer column into floats when it has a missing value.
    """
    if len(text.encode()) > MAX_ID:
        raise Unreadable(f"is longer than the {MAX_ID:,} bytes that an id may have")
    whole = _WHOLE.fullmatch(text)
    if _ROUNDED.fullmatch(text) or (whole and abs(int(whole[1])) >= 2**53):
        raise Unreadable("has been rounded to a floating-point number; write long ids as text")
    if not text or text in MISSING_TEXT:
        return None
    return whole[1] if whole else unicodedata.normalize("NFC", cell_conversion.require_scalar(text))


def part(column: pa.Array) -> Read:
    """One column of an id, as text."""
    column = cell_conversion.with_simple_type(column)
    if pa.types.is_integer(column.type):
        return Read(column.cast(pa.string()))
    if _needs_no_change(column):
        return Read(column)
    return cell_conversion.read_distinct(column, _part, pa.string())


def _needs_no_change(column: pa.Array) -> bool:
    """Whether `_part` is sure to leave every cell as it is."""
    encoded = cell_conversion.normalized_bytes(column)
    return encoded is not None and not (
        (encoded.lengths > MAX_ID).any()
        or (encoded.data[encoded.ends - np.minimum(encoded.lengths, 2)] == ord(".")).any()
        or (encoded.data == ord("+")).any()
    )


def joined(parts: list[pa.Array]) -> pa.Array:
    """A compound id. Bars inside its parts are escaped, so that different parts never give the same text."""
    if len(parts) == 1:
        return parts[0]
    escaped = [pc.replace_substring(pc.replace_substring(p, "\\", "\\\\"), "|", "\\|") for p in parts]
    return pc.binary_join_element_wise(*escaped, "|")


def hashed(refs: pa.Array) -> pa.Array:
    """XXH3 of each id's UTF-8."""
    encoded = refs.view(pa.binary()).to_numpy(zero_copy_only=False)
    return pa.array(np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(encoded)))
