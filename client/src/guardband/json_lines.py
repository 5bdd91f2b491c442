"""Encodes an event or a label as one line of JSON."""

import enum
import json
from collections.abc import Mapping
from typing import Any

MAX_RECORD = 1_000_000
"""The most bytes in one event or label, and in one batch. nginx by default refuses bodies over 1 MiB."""


def encode(record: Mapping[str, object]) -> str:
    """The line is ASCII, so its length is its size. NaN and infinity stay, since the daemon reads them."""
    line = _encoder.encode(record)
    if len(line) > MAX_RECORD:
        raise ValueError(f"it is larger than {MAX_RECORD:,} bytes")
    return line


def as_logged(value: object) -> object:
    """A slice's value as the daemon gets it in an event, so that it matches a kill of that event's slice."""
    if isinstance(value, enum.Enum):
        return as_logged(value.value)
    return value if value is None or isinstance(value, str | int | float) else _plain(value)


def _plain(value: Any) -> object:
    """Convert a value that JSON cannot represent to a form that the daemon reads."""
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, enum.Enum):
        return value.value
    if hasattr(value, "tolist"):  # the numbers and arrays of NumPy, PyTorch and JAX
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


_encoder = json.JSONEncoder(separators=(",", ":"), default=_plain, skipkeys=True)
