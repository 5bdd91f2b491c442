"""Gives each error its HTTP status and message, for the API and the pages, and builds the API's error reply.

The body is `{"detail": ...}`, or on OTLP's paths the `google.rpc.Status` that OTLP requires.
"""

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from sqlalchemy.exc import SQLAlchemyError
from starlette.exceptions import HTTPException

from connectors.decode.http_body import TooLarge, UnsupportedType
from monitor.api.dependencies import RETRY, as_json
from monitor.config.reading.validation_messages import plain_message
from monitor.daemon.ingest.intake import Busy, KeyReused, Unavailable
from monitor.daemon.operations.preconditions import Conflict
from monitor.model.errors import NotFound
from monitor.store.database import cause
from rules.core.errors import InputError

EXPECTED_ERRORS = (HTTPException, InputError, Busy, SQLAlchemyError)
"""The errors that refuse a request. Any other is a bug in guardband."""
_STATUSES: dict[type[Exception], int] = {
    NotFound: 404,
    Conflict: 409,
    TooLarge: 413,
    UnsupportedType: 415,
    KeyReused: 422,
    Unavailable: 503,  # It is a kind of `Busy`, so it comes first.
    Busy: 429,
    SQLAlchemyError: 503,
}

JSON, PROTOBUF = "application/json", "application/x-protobuf"
_OTLP_PATHS = ("/v1/traces", "/v1/logs", "/v1/metrics")
_MESSAGE_TAG = b"\x12"  # field 2 of a Status, length-delimited


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


def http_error(error: Exception) -> HTTPException:
    """The status, message and headers that report an error. Bad input of no listed kind is a 400."""
    if isinstance(error, HTTPException):
        return error
    if isinstance(error, RequestValidationError):
        return HTTPException(422, _validation_message(error))
    status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
    message = f"the store failed: {cause(error)}" if isinstance(error, SQLAlchemyError) else str(error)
    return HTTPException(status, message, RETRY if status in (429, 503) else None)


def _validation_message(error: RequestValidationError) -> str:
    if isinstance(error.body, bytes):  # For example, curl's -d sends the content type of a form.
        return "send the body as JSON, with Content-Type: application/json"
    causes = (f"{'.'.join(map(str, found['loc']))}: {plain_message(found)}" for found in error.errors()[:10])
    return "; ".join(causes).encode(errors="replace").decode()


async def refusal(request: Request, error: Exception) -> Response:
    """Build the API's reply to an error. This is `async` so that Starlette does not run it on a thread."""
    refused = http_error(error)
    status, message, headers = refused.status_code, refused.detail, dict(refused.headers or {})
    if request.scope["path"] not in _OTLP_PATHS:
        return as_json({"detail": message}, status, headers)
    if status == 408:  # Of our statuses, an exporter retries only 429 and 503. On others it drops its data.
        status, headers = 503, RETRY
    if media_type(request) == JSON:
        return as_json({"message": message}, status, headers)
    return Response(_status(message), status, headers, PROTOBUF)


def _status(message: str) -> bytes:
    """Encode a `google.rpc.Status` by hand, since the refusal may be that protobuf is not installed."""
    text = message.encode(errors="replace")
    length, rest = bytearray(), len(text)
    while rest > 127:
        length.append(rest & 127 | 128)
        rest >>= 7
    return _MESSAGE_TAG + length + bytes([rest]) + text
