"""The body of a refusal: `{"detail": ...}`, or on OTLP's paths the `google.rpc.Status` that OTLP requires."""

from collections.abc import Mapping

from fastapi import Request, Response

from monitor.api.dependencies import as_json

JSON, PROTOBUF = "application/json", "application/x-protobuf"
_OTLP_PATHS = ("/v1/traces", "/v1/logs", "/v1/metrics")
_MESSAGE_TAG = b"\x12"  # field 2 of a Status, length-delimited


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def refusal(request: Request, status: int, cause: str, headers: Mapping[str, str] | None = None) -> Response:
    if request.scope["path"] not in _OTLP_PATHS:
        return as_json({"detail": cause}, status, dict(headers or {}))
    if media_type(request) == JSON:
        return as_json({"message": cause}, status, dict(headers or {}))
    return Response(_status(cause), status, headers, PROTOBUF)


def _status(message: str) -> bytes:
    """Encode a `google.rpc.Status` by hand, since the refusal may be that protobuf is not installed."""
    text = message.encode(errors="replace")
    length, rest = bytearray(), len(text)
    while rest > 127:
        length.append(rest & 127 | 128)
        rest >>= 7
    return _MESSAGE_TAG + length + bytes([rest]) + text
