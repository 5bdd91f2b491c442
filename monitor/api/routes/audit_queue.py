"""Routes of the audit queue, which lease events to label and import a sheet of answers."""

import time
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pydantic
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool

from connectors.decode import cell_conversion, ids
from connectors.decode.http_body import read_body
from connectors.source import Batch, Source
from monitor.api.dependencies import TheDaemon, as_json, feeds_named, has_scope, needs
from monitor.api.memory_budget import read_batches
from monitor.api.query_parameters import Pairs, slice_from
from monitor.config.audit_queues import AuditQueue, audit_queues
from monitor.daemon.daemon import Daemon
from monitor.daemon.ingest.intake import Post, Unavailable
from monitor.model.feeds_and_deliveries import labels_of
from monitor.presentation import audit_sheet as sheet
from rules.core.errors import InputError
from rules.core.frame import ID, REF, present, with_columns
from rules.core.quantities import show_time
from rules.spec.canonical_values import spell_slice, spellings_of
from rules.spec.source_schema import Truth

router = APIRouter(tags=["audits"])

DEFAULT_COUNT, MAX_COUNT = 10, 10_000


class LeaseRequest(pydantic.BaseModel, extra="forbid"):
    count: int = pydantic.Field(
        default=DEFAULT_COUNT, ge=1, le=MAX_COUNT, description="The most audits to lease."
    )


async def _queue(daemon: TheDaemon, source: str, feed: str | None = None) -> AuditQueue:
    """Find the audit queue that a request names. `feed` is needed only if the source has several."""
    feeds_named(daemon, source)
    if not (queues := audit_queues(daemon.config, source)):
        raise HTTPException(404, f"source {source} has no audits; give its `truth` `sampling: audit`")
    if len(chosen := [one for one in queues if feed in (None, one.feed)]) != 1:
        names = ", ".join(one.feed for one in queues) or "nothing, since it has a single `truth`"
        raise InputError(f"for the audits of source {source}, set `feed` to {names}")
    return chosen[0]


TheQueue = Annotated[AuditQueue, Depends(_queue)]


@router.post("/v1/sources/{source}/audits", dependencies=[needs("review")])
def lease(
    request: Request,
    daemon: TheDaemon,
    queue: TheQueue,
    slice: Pairs,
    body: LeaseRequest | None = None,
    count: Annotated[int | None, Query(ge=1, le=MAX_COUNT)] = None,
) -> Response:
    """Lease events to label next. Post their labels to `/labels`; an event that gets none is leased again.

    A token without the scope `events` gets only the fields in `show`.
    """
    until = show_time(time.time() + queue.truth.lease)
    audits = leased(daemon, queue, count or (body or LeaseRequest()).count, slice)
    shown = queue.shown()
    if daemon.config.tokens and not has_scope(request, "events"):
        audits = [{name: one[name] for name in ("id", *shown)} for one in audits]
    columns = daemon.feeds[queue.source][labels_of(queue.feed)].id
    audits = [dict(zip(columns, _split_id(one["id"], len(columns)), strict=False)) | one for one in audits]
    return as_json(
        {"audits": audits, "leased_until": until, "truth": list(queue.truth.fields), "show": shown}
    )


@router.post(
    "/v1/sources/{source}/audits/sheet",
    dependencies=[needs("review", "ingest")],
    openapi_extra={"requestBody": {"content": {"text/csv": {"schema": {"type": "string"}}}}},
)
async def answer(daemon: TheDaemon, queue: TheQueue, request: Request) -> Response:
    """Store the answers in a sheet from `guardband audit export`. Rows left blank are skipped.

    `counted` is how many of them count, and `outcomes` says why the others do not. Both are null if the
    source is not being judged just now.
    """
    layout = sheet_layout(queue)
    kind, encoding = (request.headers.get(name, "") for name in ("content-type", "content-encoding"))

    def parse(body: bytes) -> list[Batch]:
        rows = read_body(body, kind, encoding, layout, now=time.time())
        return [rows, answers_in(rows, queue.truth)]

    rows, answers = await read_batches(request, parse)
    outcomes = await run_in_threadpool(_outcomes, daemon, queue, answers)
    reply = await store_answers(daemon, queue, answers)
    counted = outcomes and outcomes["new"] + outcomes["repeated"]
    blank = len(rows.frame) - len(answers.frame)
    return as_json(reply | {"blank": blank, "counted": counted, "outcomes": outcomes})


def slice_of(queue: AuditQueue, pairs: list[str]) -> dict[str, str]:
    """Parse and check the slice for which audits are wanted, with its values spelt as events' are."""
    slice = spell_slice(slice_from(pairs), spellings_of([queue.settings]))
    queue.check_slice(slice)
    return slice


def leased(daemon: Daemon, queue: AuditQueue, count: int, pairs: list[str]) -> list[dict[str, Any]]:
    slice = slice_of(queue, pairs)
    return list(daemon.command(queue.source, "lease", count=count, feed=queue.feed, slice=slice))


def sheet_layout(queue: AuditQueue) -> Source:
    """The settings by which rows of answers are read: the sheet's id column, and the truth's fields."""
    fields = {name: field.model_copy(update={"from_": None}) for name, field in queue.truth.fields.items()}
    return Source.model_validate(
        {"type": "http", "id": sheet.ID_COLUMN, "fields": fields, "decimal": queue.settings.decimal}
    )


async def store_answers(daemon: Daemon, queue: AuditQueue, answers: Batch) -> dict[str, Any]:
    feed = labels_of(queue.feed)
    return await daemon.take(Post(queue.source, feed, daemon.feeds[queue.source][feed], answers))


def _outcomes(daemon: Daemon, queue: AuditQueue, answers: Batch) -> dict[str, int] | None:
    """Count the answers by the outcome that each will have once it is stored.

    Returns None if no replica replies. That is not an error, since the answers are stored anyway.
    """
    ids = answers.frame[ID].to_pylist()
    try:
        return dict(daemon.command(queue.source, "audit_outcomes", ids=ids, feed=queue.feed))
    except Unavailable:
        return None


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


def answers_in(rows: Batch, truth: Truth) -> Batch:
    """The sheet's filled-in rows, with their events' ids. An unreadable value or id raises `InputError`."""
    if rows.unreadable:
        raise InputError(f"nothing was taken, since some answers cannot be read: {'; '.join(rows.reasons)}")
    frame = rows.frame.filter(np.any([present(rows.frame, name) for name in truth.fields], axis=0))
    refs = [sheet.id_of(cell) for cell in frame[REF].to_pylist()]
    if None in refs:
        cell = cell_conversion.shown(frame[REF][refs.index(None)].as_py())
        raise InputError(f"nothing was taken, since {cell} is not an id that `guardband audit export` wrote")
    column = pa.array(refs, pa.string())
    return replace(rows, frame=with_columns(frame, {REF: column, ID: ids.hashed(column)}))
