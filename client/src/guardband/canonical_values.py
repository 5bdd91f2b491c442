"""The canonical spelling of a value, so that `1`, `1.0` and ` 1` are the same slice.

Events, labels, literals in rules and the slices that people and gateways name all pass through `spell`, so
two of them match whenever they mean the same value. Spelling a value a second time changes nothing.

The daemon uses this module too, so that the client matches a kill exactly as the daemon does.
"""

import hashlib
import math
import re
import unicodedata
from collections.abc import Mapping
from decimal import Context, Decimal
from typing import Literal

Spelling = Literal["number", "bool", "text", "version"]
"""A field's type. `version` is text in which `1.0` and `1` are different values."""

MAX_VALUE = 500
"""How many characters of a slice's value are kept. A hash stands for the rest."""
OVERFLOW = "(overflow)"
"""The value of every field in the slice that pools those past `max_slices`."""

MISSING_TEXT = frozenset(
    ["NaN", "nan", "NaT", "None", "null", "NULL", "(null)", "<nil>", "<NA>", "#N/A", "N/A", "n/a", "\\N"]
)
"""What programs write for a missing value. Case matters: `NA`, `none`, `Nan` and `Null` are real names."""
MISSING = frozenset(["", "na", "nil", "-nan", *(word.lower() for word in MISSING_TEXT)])
"""The lower-case words that mean a missing value in a number, bool or time field."""
BOOL_TEXT = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
BOOLS = dict.fromkeys(["true", "t", "yes", "y", "on"], 1.0) | dict.fromkeys(
    ["false", "f", "no", "n", "off"], 0.0
)

_SPACES = "\u00a0\u1680\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))
_INVISIBLE = "\u00ad\u200b\u200e\u200f\u2060\ufeff"
# White space, and the NULs with which fixed-width exports fill a cell.
_PADDING = " \t\n\v\f\r\x1c\x1d\x1e\x1f\x85\u2028\u2029\0"
_TYPESET = str.maketrans(dict.fromkeys(_SPACES, " ") | dict.fromkeys(_INVISIBLE, ""))
# A whole number with decimals, or an exponent as programs write one. `1e5` is left alone: it may be a hash.
_FLOAT = re.compile(r"-?(?:(?:0|[1-9][0-9]*)\.0+|[1-9](?:\.[0-9]+)?[eE][-+][0-9]{1,2})")
_SHORTENED = re.compile(rf".{{{MAX_VALUE}}}…[0-9a-f]{{16}}", re.DOTALL)
_BINARY = re.compile(r"[01]([.,]0*)?")


def spell(value: object, spelling: Spelling) -> str:
    """A value as slices and text fields hold it; empty if it is missing.

    Raises `ValueError` for a value that a number or bool field cannot hold.
    """
    text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    text = text if text.isascii() else unicodedata.normalize("NFC", text.translate(_TYPESET))
    text = text.strip(_PADDING)
    if text in MISSING_TEXT:
        return ""
    if spelling == "version" or text == OVERFLOW:
        return text
    if spelling == "text":
        return BOOL_TEXT.get(text) or (_positional(text) if _FLOAT.fullmatch(text) else text)
    if (word := text.lower()) in MISSING:
        return ""
    if spelling == "bool":
        if (truth := bool_of(word)) is None:
            raise ValueError(f"{text[:40]!r} is not a bool; write true or false")
        return "true" if truth else "false"
    try:
        number = BOOLS[word] if word in ("true", "false") else float(word)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a number") from None
    return _number_text(number + 0.0)  # adding 0.0 turns -0.0 into 0.0


def bool_of(word: str) -> float | None:
    """1.0 or 0.0 for a word in lower case, or None if it is not a bool."""
    return float(word[0]) if _BINARY.fullmatch(word) else BOOLS.get(word)


def _number_text(number: float) -> str:
    """The shortest digits that give the number back, laid out as Arrow does for a whole column."""
    if not math.isfinite(number):
        return str(number)
    digits = Decimal(repr(number)).normalize(Context(prec=17))
    return format(digits, "f" if -6 <= digits.adjusted() < 10 else "e")


def _positional(text: str) -> str:
    digits = format(Decimal(text), "f")
    digits = digits.rstrip("0").rstrip(".") if "." in digits else digits
    return "0" if digits == "-0" else digits


def slice_value(value: object, spelling: Spelling) -> str:
    """`spell`, shortened to the length that a slice keeps. Values that differ stay different."""
    text = spell(value, spelling)
    if len(text) <= MAX_VALUE or _SHORTENED.fullmatch(text):
        return text
    return f"{text[:MAX_VALUE]}…{hashlib.sha256(text.encode(errors='surrogatepass')).hexdigest()[:16]}"


def without_hash(value: str) -> str:
    """Return a slice's value as store format 1 held it: cut to `MAX_VALUE` characters, with no hash.

    A slice or a kill that was stored in this form matches every value that begins with it.
    """
    return value if len(value) <= MAX_VALUE else spell(value[:MAX_VALUE], "version")


def same_value(one: str, other: str) -> bool:
    """Whether two slice values match, given that either may have been truncated by `without_hash`."""
    return one == without_hash(other) or other in (one, without_hash(one))


def spell_slice(
    values: Mapping[str, object], spellings: Mapping[str, Spelling], *, strict: bool = True
) -> dict[str, str]:
    """Return the slice with canonical values. An undeclared field is spelled as a version is.

    A value that is invalid for its field's type raises `ValueError`. If `strict` is false, it becomes a
    missing value instead, as it would in an event.
    """
    spelt = {}
    for name, value in values.items():
        try:
            spelt[name] = slice_value(value, spellings.get(name, "version"))
        except ValueError as error:
            if strict:
                raise ValueError(f"in the slice, `{name}`: {error}") from None
            spelt[name] = ""
    return spelt
