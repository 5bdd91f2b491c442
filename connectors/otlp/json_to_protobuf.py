"""Converts OTLP's JSON into the keyword arguments of a protobuf message.

protobuf's own `json_format.ParseDict` takes three times the CPU for this step, which would more than double
the cost of decoding an export.
"""

import base64
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from connectors.decode.http_body import check_count

_RECORD_TYPES = ("Span", "LogRecord")
_MAX_DEPTH = 100  # as in protobuf itself


def arguments(value: Any, descriptor: Any, depth: int = 0) -> Any:
    """The arguments for a message of this type. Unknown fields are left out, as OTLP requires.

    It reuses the lists of `value`, so that a large export is not in memory twice.
    """
    if isinstance(value, list) and 0 < depth <= _MAX_DEPTH:
        if descriptor.name in _RECORD_TYPES:
            check_count(len(value))
        convert = _attribute if descriptor.name == "KeyValue" else arguments
        for at, item in enumerate(value):
            value[at] = convert(item, descriptor, depth + 1)
        return value
    if not isinstance(value, dict) or depth > _MAX_DEPTH:
        raise ValueError(f"a {descriptor.name} is not an object, or is nested too deeply")
    fields, found = _fields(descriptor), {}
    for key, item in value.items():
        if key in fields and item is not None:
            name, inner, read = fields[key]
            found[name] = arguments(item, inner, depth + 1) if inner else read(item) if read else item
    return found


def _attribute(pair: Any, descriptor: Any, depth: int) -> Any:
    """A shortcut for string and integer attributes, which make up most of an export."""
    if type(pair) is dict and type(value := pair.get("value")) is dict and len(value) == 1:
        if (text := value.get("stringValue")) is not None:
            return {"key": pair.get("key"), "value": {"string_value": text}}
        if (number := value.get("intValue")) is not None:
            return {"key": pair.get("key"), "value": {"int_value": _integer(number)}}
    return arguments(pair, descriptor, depth)


@cache
def _fields(descriptor: Any) -> dict[str, tuple[str, Any, Callable[[Any], Any] | None]]:
    """Map each field's protobuf and JSON names to (protobuf name, message type, scalar converter)."""
    return {
        key: (field.name, field.message_type, _reader(field))
        for field in descriptor.fields
        for key in (field.name, field.json_name)
    }


def _reader(field: Any) -> Callable[[Any], Any] | None:
    if field.enum_type:
        return partial(_enum, {value.name: value.number for value in field.enum_type.values})
    others = {field.TYPE_STRING: None, field.TYPE_BOOL: None, field.TYPE_DOUBLE: float}
    return (others | {field.TYPE_BYTES: _bytes}).get(field.type, _integer)


def _enum(numbers: dict[str, int], value: Any) -> int:
    return numbers.get(value, 0) if isinstance(value, str) and not value.isdigit() else _integer(value)


def _bytes(text: Any) -> bytes:
    return base64.urlsafe_b64decode(text + "==")


def _integer(value: Any) -> int:
    if isinstance(value, int) or (isinstance(value, str) and value.lstrip("-").isdigit()):
        return int(value)
    if not float(value).is_integer():
        raise ValueError(f"{value} is not a whole number")
    return int(float(value))
