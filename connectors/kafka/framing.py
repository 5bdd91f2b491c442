"""Parses a Kafka message: JSON, alone or in the framing of Confluent's Schema Registry."""

from typing import Any

from connectors.decode.column_lookup import Broken
from connectors.decode.json_rows import parsed

_HEADER_SIZES = {b"\x00": 5, b"\x01": 17}
"""By the first byte, which is followed by a schema's 4-byte id or its 16-byte GUID. No JSON starts so."""


def record_of(value: bytes, message: Any) -> Any:
    """The JSON in a message's `value`, or `Broken`."""
    header = _HEADER_SIZES.get(value[:1], 0)
    record = parsed(value[header:])
    if header and not isinstance(record, dict):
        fault = "has Schema Registry framing but holds no JSON object; Avro and Protobuf are not read"
    elif isinstance(record, Broken):
        fault = "is not JSON"
    else:
        return record
    return Broken(f"the message at offset {message.offset()} of partition {message.partition()} {fault}")
