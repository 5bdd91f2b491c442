"""The record in a Kafka message: JSON, alone or in the framing of Confluent's Schema Registry."""

from typing import Any

from connectors.decode.column_lookup import Broken
from connectors.decode.json_rows import parsed

_HEADER_SIZES = {b"\x00": 5, b"\x01": 17}
"""By the first byte, which is followed by a schema's 4-byte id or its 16-byte GUID. No JSON starts so."""


def record_of(value: bytes) -> Any:
    """A JSON value, or `Broken` with words that follow "the message"."""
    if header := _HEADER_SIZES.get(value[:1]):
        record = parsed(value[header:])
        if isinstance(record, dict):
            return record
        return Broken("has Schema Registry framing but holds no JSON object; Avro and Protobuf are not read")
    record = parsed(value)
    return Broken("is not JSON") if isinstance(record, Broken) else record
