"""The audit queue: leasing events to label, and importing a sheet of answers."""

import time
from dataclasses import replace
from typing import Annotated

import numpy as np
import pyarrow as pa
import pydantic
from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from connectors.decode import cells, ids
from connectors.decode.http_body import read_body
from connectors.source import Batch, Source
from monitor.api.dependencies import TheDaemon, as_json, feeds_named, needs
from monitor.api.memory_budget import read_batches
from monitor.daemon.daemon import Daemon
from monitor.daemon.ingest.intake import Post, Unavailable
from monitor.presentation import audit_sheet as sheet
from rules.core.errors import InputError
from rules.core.frame import ID, REF, present, with_columns
from rules.core.quantities import show_time
from rules.spec.schema import Truth

router = APIRouter(tags=["audits"], dependencies=[needs("ingest")])

DEFAULT_COUNT, MAX_COUNT = 10, 10_000


class LeaseRequest(pydantic.BaseModel, extra="forbid"):
    count: int = pydantic.Field(
        default=DEFAULT_COUNT, ge=1, le=MAX_COUNT, description="The most audits to lease."
    )


@router.post("/v1/sources/{source}/audits")
def lease(
    daemon: TheDaemon,
    source: str,
    body: LeaseRequest | None = None,
    count: Annotated[int | None, Query(ge=1, le=MAX_COUNT)] = None,
) -> Response:
    """Lease events to label next. Post their labels to `/labels`; an event that gets none is leased again."""
    settings, truth = _audited_source(daemon, source)
    until = show_time(time.time() + truth.lease)
    audits = daemon.command(source, "lease", count=count or (body or LeaseRequest()).count)
    columns = daemon.feeds[source]["labels"].id
    return as_json(
        {
            "audits": [
                dict(zip(columns, _split_id(one["id"], len(columns)), strict=False)) | one for one in audits
            ],
            "leased_until": until,
            "truth": list(truth.fields),
            # A labeller who sees the proxy's score tends to agree with it.
            "show": [name for name in settings.event_fields if name != truth.guided_by],
        }
    )


@router.post(
    "/v1/sources/{source}/audits/sheet",
    openapi_extra={"requestBody": {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
async def answer(daemon: TheDaemon, source: str, request: Request) -> Response:
    """Store the answers in a sheet from `guardband audit export`. Rows left blank are skipped.

    `counted` is how many of them count, and `outcomes` says why the others do not. Both are null if the
    source is not being judged just now.
    """
    settings, truth = _audited_source(daemon, source)
    fields = {name: field.model_copy(update={"from_": None}) for name, field in truth.fields.items()}
    layout = Source.model_validate(
        {"type": "http", "id": sheet.ID_COLUMN, "fields": fields, "decimal": settings.decimal}
    )
    kind, encoding = (request.headers.get(name, "") for name in ("content-type", "content-encoding"))

    def parse(body: bytes) -> list[Batch]:
        rows = read_body(body, kind, encoding, layout, now=time.time())
        return [rows, _answers(rows, truth)]

    rows, answers = await read_batches(request, parse)
    outcomes = await run_in_threadpool(_outcomes, daemon, source, answers)
    reply = await daemon.take(Post(source, "labels", daemon.feeds[source]["labels"], answers))
    counted = outcomes and outcomes["new"] + outcomes["repeated"]
    blank = len(rows.frame) - len(answers.frame)
    return as_json(reply | {"blank": blank, "counted": counted, "outcomes": outcomes})


def _outcomes(daemon: Daemon, source: str, answers: Batch) -> dict[str, int] | None:
    """None if no replica answers. The answers must be stored even then."""
    try:
        found: dict[str, int] = daemon.command(source, "audit_outcomes", ids=answers.frame[ID].to_pylist())
    except Unavailable:
        return None
    return found


def _audited_source(daemon: Daemon, source: str) -> tuple[Source, Truth]:
    feeds = feeds_named(daemon, source)
    if (truth := feeds["events"].truth) is None or truth.sampling != "audit":
        raise HTTPException(404, f"source {source} has no audits; give its `truth` `sampling: audit`")
    return feeds["events"], truth


def _split_id(ref: str, columns: int) -> list[str]:
    """Split a compound id into the values of its columns. This is the inverse of `ids.joined`."""
    if columns == 1:
        return [ref]
    parts, characters = [""], iter(ref)
    for character in characters:
        if character == "|":
            parts.append("")
        else:
            parts[-1] += next(characters, "") if character == "\\" else character
    return parts


def _answers(rows: Batch, truth: Truth) -> Batch:
    """The rows that were filled in, with their events' ids. Any mistake refuses the whole sheet."""
    if rows.unreadable:
        raise InputError(f"nothing was taken, since some answers cannot be read: {'; '.join(rows.reasons)}")
    frame = rows.frame.filter(np.any([present(rows.frame, name) for name in truth.fields], axis=0))
    refs = [sheet.id_of(cell) for cell in frame[REF].to_pylist()]
    if None in refs:
        cell = cells.shown(frame[REF][refs.index(None)].as_py())
        raise InputError(f"nothing was taken, since {cell} is not an id that `guardband audit export` wrote")
    column = pa.array(refs, pa.string())
    return replace(rows, frame=with_columns(frame, {REF: column, ID: ids.hashed(column)}))
