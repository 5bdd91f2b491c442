"""Routes that store posted events and labels."""

import hashlib
import struct
import time
import zlib
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response

from connectors.decode.http_body import read_body
from connectors.decode.input_file import GZIP
from connectors.decode.json_rows import parsed, records_of
from connectors.source import Batch, Pulled, Source
from monitor.api.dependencies import DirectRoute, as_json, authorize, feeds_named
from monitor.api.memory_budget import read_batches
from monitor.config.audit_queues import audit_queues
from monitor.daemon.daemon import Daemon
from monitor.daemon.ingest.intake import IdempotencyKey, Post, reply_to
from monitor.model.feeds_and_deliveries import Feed, labels_of, truth_of
from rules.core.errors import InputError

router = APIRouter(tags=["ingest"], route_class=DirectRoute)

MAX_SMALL_BODY = 4096
"""A JSON post of up to this many bytes is converted to a frame together with other posts."""

_TEXT = {"schema": {"type": "string"}}
_RECORD = {"type": "object", "additionalProperties": True}
_OPENAPI: dict[str, Any] = {
    "parameters": [
        {"name": "source", "in": "path", "required": True, **_TEXT},
        {"name": "Idempotency-Key", "in": "header", **_TEXT},
        {"name": "dry_run", "in": "query", "schema": {"type": "boolean"}},
    ],
    "requestBody": {
        "content": {
            "application/json": {"schema": {"anyOf": [_RECORD, {"type": "array", "items": _RECORD}]}},
            "application/x-ndjson": _TEXT,
            "text/csv": _TEXT,
        }
    },
}
_OPENAPI_OF_FEED = _OPENAPI | {
    "parameters": [*_OPENAPI["parameters"], {"name": "feed", "in": "path", "required": True, **_TEXT}]
}


@router.post("/v1/sources/{source}/events", openapi_extra=_OPENAPI)
async def post_events(request: Request) -> Response:
    """Store events. A 2xx means that they are on disk. With `dry_run=true` they are only checked."""
    return await _take(request, "events")


@router.post("/v1/sources/{source}/labels", openapi_extra=_OPENAPI)
async def post_labels(request: Request) -> Response:
    """Store ground truth, to be joined to events by id."""
    return await _take(request, "labels")


@router.post("/v1/sources/{source}/labels/{feed}", openapi_extra=_OPENAPI_OF_FEED)
async def post_labels_of_feed(request: Request) -> Response:
    """Store the ground truth of one of a source's `truths`."""
    return await _take(request, labels_of(request.path_params["feed"]))


async def _take(request: Request, feed: Feed) -> Response:
    daemon: Daemon = request.app.state.daemon
    source, headers = request.path_params["source"], request.headers
    # A reviewer's token may post the labels of a feed that has audits.
    audited = feed != "events" and audit_queues(daemon.config, source, truth_of(feed))
    authorize(request, "ingest", "review" if audited else "ingest")
    settings = _settings(daemon, source, feed)
    kind, encoding = headers.get("content-type", ""), headers.get("content-encoding", "")
    dry_run = _dry_run(request)
    body = await request.body()
    rows: Batch | list[Any]
    is_small_json = len(body) <= MAX_SMALL_BODY and not encoding and kind.startswith("application/json")
    if is_small_json and not dry_run and (records := _records(body)):
        rows = records
    else:
        (rows,) = await read_batches(
            request, lambda body: [read_body(body, kind, encoding, settings, now=time.time())]
        )
        if dry_run:
            return as_json(reply_to(rows) | {"dry_run": True})
    key = _key(f"{source}/{feed}/{given}", body) if (given := headers.get("idempotency-key")) else None
    return as_json(await daemon.take(Post(source, feed, settings, rows, key)))


def _dry_run(request: Request) -> bool:
    given = request.query_params.get("dry_run", "false") if request.scope["query_string"] else "false"
    if given not in ("true", "false"):
        raise InputError("`dry_run` is true or false")
    return given == "true"


def _settings(daemon: Daemon, source: str, feed: Feed) -> Source:
    feeds = feeds_named(daemon, source)
    if feed not in feeds and len(feeds) > 1:
        paths = ", ".join(f"/v1/sources/{source}/{name}" for name in feeds if name != "events")
        raise HTTPException(404, f"source {source} has no such feed of truth; post its labels to {paths}")
    if feed not in feeds:
        raise HTTPException(404, f"source {source} takes no labels; give it a `truth`")
    if feed == "events" and isinstance(feeds[feed], Pulled):
        raise HTTPException(
            409, f"source {source} is read from its `{feeds[feed].type}`, and takes no posted events"
        )
    return feeds[feed]


def _records(body: bytes) -> list[Any]:
    return records_of(value) if isinstance(value := parsed(body), dict | list) else []


def _key(given: str, body: bytes) -> IdempotencyKey:
    # The fingerprint is the CRC and size of the uncompressed body. A gzip stream ends with the same eight
    # bytes, so a retry matches whether or not it is compressed.
    fingerprint = body[-8:] if body.startswith(GZIP) else struct.pack("<II", zlib.crc32(body), len(body))
    return IdempotencyKey(hashlib.sha256(given.encode()).digest()[:16], fingerprint)
