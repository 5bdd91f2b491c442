"""Routes that receive OTLP/HTTP traces and logs, and offer them to every `otlp` source and label feed."""

import time

from fastapi import APIRouter, Request, Response
from starlette.exceptions import HTTPException

from connectors.decode.http_body import UnsupportedType
from connectors.otlp.event_selection import events
from connectors.otlp.model_call_ids import ResponseIds
from connectors.otlp.settings import NEEDS_EXTRA, Otlp, Signal
from connectors.source import Batch
from monitor.api.dependencies import RETRY, authorize
from monitor.api.error_replies import JSON, PROTOBUF, media_type
from monitor.api.memory_budget import read_batches
from monitor.daemon.daemon import Daemon
from monitor.daemon.ingest.intake import Post
from monitor.model.feeds_and_deliveries import Feed
from monitor.store.otlp_deduplication_keys import StoredMarks
from rules.core.quantities import HOUR

router = APIRouter(tags=["ingest"])

_OPENAPI = {"requestBody": {"content": {JSON: {"schema": {"type": "object"}}, PROTOBUF: {}}}}


@router.post("/v1/traces", openapi_extra=_OPENAPI)
async def post_traces(request: Request) -> Response:
    """Store OpenTelemetry spans. A 2xx means that they are on disk."""
    return await _take(request, "traces")


@router.post("/v1/logs", openapi_extra=_OPENAPI)
async def post_logs(request: Request) -> Response:
    """Store OpenTelemetry log records, GenAI evaluation results among them."""
    return await _take(request, "logs")


async def _take(request: Request, signal: Signal) -> Response:
    authorize(request, "ingest")
    daemon: Daemon = request.app.state.daemon
    if not (feeds := _otlp_feeds(daemon)):
        raise HTTPException(404, "no source has `type: otlp`")
    if (kind := media_type(request)) not in (JSON, PROTOBUF):
        raise UnsupportedType(f"send {PROTOBUF} or {JSON}")
    try:
        from connectors.otlp import export_requests
    except ImportError:
        raise HTTPException(503, NEEDS_EXTRA, RETRY) from None
    encoding, json = request.headers.get("content-encoding", ""), kind == JSON
    responses = {source: _response_ids(daemon, source) for source, _, _ in feeds}

    def parse(body: bytes) -> list[Batch]:
        records = export_requests.decode(body, signal, json, encoding)
        batches = []
        for source, feed, settings in feeds:
            revise = _short_lived_marks(daemon, f"trace {source} {feed}", settings).revise
            parents = _short_lived_marks(daemon, f"parent {source} {feed}", settings)
            labels = feed != "events"
            batches.append(events(records, settings, time.time(), revise, responses[source], labels, parents))
        return batches

    batches = await read_batches(request, parse)
    reasons = []
    # If a later source cannot take them, the exporter resends everything. The join drops the repeats.
    for (source, feed, settings), batch in zip(feeds, batches, strict=True):
        if len(batch.frame) or batch.rejected or batch.ignored.count:
            await daemon.take(Post(source, feed, settings, batch))
        reasons += [f"{source}: {reason}" for reason in batch.reasons[:3]]
    rejected = max(batch.rejected for batch in batches)
    return Response(export_requests.reply(signal, rejected, "; ".join(reasons), json), media_type=kind)


def _response_ids(daemon: Daemon, source: str) -> ResponseIds | None:
    """The stored record of a source's response ids, or None if the source joins nothing by response id."""
    settings = daemon.feeds[source]["events"]
    if "call" not in settings.id or (isinstance(settings, Otlp) and not settings.joins_by_call):
        return None
    # Keep each response id for as long as the join remembers ids. If a second span took the same id within
    # that time, the join would drop it as a duplicate.
    remembered = max(settings.remember_ids, settings.longest_wait)
    return ResponseIds(StoredMarks(daemon.database, f"response {source}", remembered))


def _short_lived_marks(daemon: Daemon, namespace: str, settings: Otlp) -> StoredMarks:
    """Stored marks that expire after an hour, or after `complete_within` if that is longer.

    They hold values of events' fields, so they should not stay for all of `retention.idempotency_keys`.
    `StoredMarks` takes their lifetime as an offset from that setting.
    """
    lifetime = max(HOUR, settings.complete_within or 0)
    return StoredMarks(daemon.database, namespace, lifetime - daemon.config.retention.idempotency_keys)


def _otlp_feeds(daemon: Daemon) -> list[tuple[str, Feed, Otlp]]:
    return [
        (source, feed, settings)
        for source, feeds in daemon.feeds.items()
        for feed, settings in feeds.items()
        if isinstance(settings, Otlp)
    ]
