"""Describes a cell that cannot be used, for a message, without revealing what may be private.

Such messages are stored, logged and shown, and a cell in the wrong column may be a prompt or an address. So a
cell is quoted only where it cannot be private.
"""

import re

from connectors.decode.cell_conversion import Implausible, Unclear, Unreadable, shown

_HARMLESS = re.compile(
    r"(?i)[-+]?[0-9]{0,3}([.,][0-9]{1,3})?|[-+]?inf(inity)?|nan|true|false|-+|\?+|#[a-z/0]{3,6}[!?]"
    r"|error|err|fail(ed|ure)?|timeout|unknown|undefined|invalid|missing|pending|skipped|maybe|unsure|total"
)
_NUMBER_OR_DATE = re.compile(r"(?:[-+0-9 :.,/%TZ]|[AP]M|UTC|GMT|[A-Z][a-z]{2}(?=[-, ])){1,40}")
_LONGEST_SHAPE = 40


def described(value: object, fault: Unreadable) -> str:
    """Describe the cell's value, as the start of a message that continues with the text of `fault`."""
    if isinstance(value, bytes):
        value = value.decode(errors="replace")
    quoted, text = shown(value), str(value).strip()
    recognised = isinstance(fault, Unclear | Implausible) and _NUMBER_OR_DATE.fullmatch(text)
    # `shown` leaves only its description of a list or an object unquoted, and that reveals nothing.
    if recognised or _HARMLESS.fullmatch(text) or quoted[0] not in "'\"":
        return quoted
    if len(text) <= _LONGEST_SHAPE and re.search("[0-9]", text):
        shape = re.sub(r"[^-+9 :.,/%$()]", "a", re.sub("[0-9]", "9", text))
        return f"a value of the form {shape!r}"
    return f"text of {len(text):,} character{'s' * (len(text) != 1)}"
