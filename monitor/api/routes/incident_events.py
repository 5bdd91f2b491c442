"""The route that lists an incident's offending events, as JSON or CSV."""

from collections.abc import Iterable
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import StreamingResponse

from monitor.api.dependencies import TheDaemon, as_json, needs
from monitor.daemon.read_offending_events import IncidentEventReader
from monitor.presentation.status_notes import JsonObject

router = APIRouter(dependencies=[needs("events")], tags=["state"])

DEFAULT_LIMIT = 1_000
_PRIVATE = {"Cache-Control": "no-store"}


@router.get("/v1/incidents/{key}/events")
def incident_events(
    request: Request,
    daemon: TheDaemon,
    key: str,
    limit: Annotated[int | None, Query(ge=1, le=10_000)] = None,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    format: Literal["json", "csv"] | None = None,
) -> Response:
    """The offending events that are kept, the oldest first, each with its `time`, `id`, fields and `link`.

    `next` is the `offset` of the next page. As CSV, which `Accept: text/csv` also asks for, it gives them
    all unless there is a `limit` or an `offset`.
    """
    reader = IncidentEventReader(daemon, key)
    wants_csv = format == "csv" if format else "text/csv" in request.headers.get("accept", "")
    if wants_csv and not limit and not offset:
        return csv_reply(reader)
    events, total, note = reader.page(offset, limit or DEFAULT_LIMIT)
    if wants_csv:
        return csv_reply(reader, [events])
    following = offset + len(events) if offset + len(events) < total else None
    return as_json({"events": events, "total": total, "next": following, "note": note}, headers=_PRIVATE)


def csv_reply(reader: IncidentEventReader, batches: Iterable[list[JsonObject]] | None = None) -> Response:
    """Stream these batches of events as a CSV download. Without `batches`, stream all of the incident's."""
    rows = reader.records.as_csv(batches or reader.records.batches(reader.frames()))
    saved = {"Content-Disposition": f'attachment; filename="incident-{reader.incident.key}.csv"'}
    return StreamingResponse(rows, headers=_PRIVATE | saved, media_type="text/csv")
