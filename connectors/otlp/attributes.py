"""Decodes the attributes of OTLP's messages into dicts.

Reading a protobuf field from Python is slow, and most attributes are the same in many spans of a request. So
spans are parsed with their attributes left as bytes, and each distinct one is decoded only once.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2
from opentelemetry.proto.common.v1 import common_pb2
from opentelemetry.proto.resource.v1 import resource_pb2
from opentelemetry.proto.trace.v1 import trace_pb2


def attributes(pairs: Any) -> dict[str, Any]:
    # Most values are strings or integers, and reading those is cheaper than asking for the type.
    return {
        pair.key: (value := pair.value).string_value or value.int_value or any_value(value) for pair in pairs
    }


def any_value(value: Any) -> Any:
    match value.WhichOneof("value"):
        case None | "bytes_value":
            return None
        case "array_value":
            return [any_value(item) for item in value.array_value.values]
        case "kvlist_value":
            return attributes(value.kvlist_value.values)
        case kind:
            return getattr(value, kind)


class DecodedAttributes(dict[bytes, tuple[str, Any]]):
    """A cache for one request, which maps an attribute's raw bytes to its decoded key and value."""

    def __missing__(self, raw: bytes) -> tuple[str, Any]:
        pair = common_pb2.KeyValue.FromString(raw)
        value = pair.value
        decoded = self[raw] = pair.key, value.string_value or value.int_value or any_value(value)
        return decoded

    def of(self, raw: Any) -> dict[str, Any]:
        return dict(map(self.__getitem__, raw[:]))  # the slice makes a list faster than iteration would


def _with_raw_attributes() -> Any:
    """Build a copy of OTLP's trace request class in which span attributes have the type `bytes`."""
    pool = descriptor_pool.DescriptorPool()
    for module in (common_pb2, resource_pb2, trace_pb2, trace_service_pb2):
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for span in (message for message in file.message_type if message.name == "Span"):
            (field,) = (field for field in span.field if field.name == "attributes")
            field.type = field.TYPE_BYTES
            field.ClearField("type_name")
        pool.Add(file)
    name = trace_service_pb2.ExportTraceServiceRequest.DESCRIPTOR.full_name
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


TracesWithRawAttributes = _with_raw_attributes()
