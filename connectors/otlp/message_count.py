"""Counts the messages in a protobuf body before it is decoded, which protobuf has no limit for.

An empty span is two bytes on the wire and two hundred in memory.
"""

from functools import cache
from typing import Any

from connectors.decode.http_body import MAX_EVENTS, MAX_PARTS, check_count, check_parts

_FIXED = {1: 8, 5: 4}  # bytes, by wire type
RECORDS = ("Span", "LogRecord")
DEEPEST = 100  # as in protobuf itself


def check_size(body: bytes, descriptor: Any) -> None:
    """Raises `TooLarge`, or else `ValueError` or `IndexError` if this is no protobuf."""
    if len(body) <= 2 * MAX_EVENTS:
        return
    at, end, parts, records = 0, len(body), 0, 0
    fields, outer = _inner(descriptor), list[tuple[int, Any]]()
    while at < end or outer:
        if at >= end:
            end, fields = outer.pop()
            continue
        tag, at = (body[at], at + 1) if body[at] < 128 else _varint(body, at)
        if tag & 7 in _FIXED:
            at += _FIXED[tag & 7]
            continue
        number, at = (body[at], at + 1) if body[at] < 128 else _varint(body, at)
        if tag in fields:
            inner, is_record = fields[tag]
            parts, records = parts + 1, records + is_record
            if parts > MAX_PARTS or records > MAX_EVENTS:
                break
            if number:
                outer.append((end, fields))
                end, fields = at + number, _inner(inner)
            if len(outer) > DEEPEST:
                raise ValueError("it is nested too deeply")
        elif tag & 7 == 2:
            at += number
        elif tag & 7:
            raise ValueError("a field is of no known type")
    check_count(records)
    check_parts(parts)


@cache
def _inner(descriptor: Any) -> dict[int, tuple[Any, bool]]:
    """By its tag, each field that holds a message: the message's type, and whether that is a record."""
    return {
        field.number << 3 | 2: (field.message_type, field.message_type.name in RECORDS)
        for field in descriptor.fields
        if field.message_type
    }


def _varint(body: bytes, at: int) -> tuple[int, int]:
    number = 0
    for place, byte in enumerate(body[at : at + 10]):
        number |= (byte & 127) << 7 * place
        if byte < 128:
            return number, at + place + 1
    raise ValueError("a number does not end")
