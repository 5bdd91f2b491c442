"""The page on which reviewers answer audits, and the two requests that its script makes."""

import time
from dataclasses import replace
from typing import Any

import numpy as np
import pydantic
from fastapi import APIRouter, Request, Response

from connectors.decode.typed_frames import typed_records
from monitor.api.dependencies import TheDaemon, as_json
from monitor.api.query_parameters import Pairs
from monitor.api.routes.audit_queue import TheQueue, answers_in, leased, sheet_layout, slice_of, store_answers
from monitor.config.audit_queues import audit_queues
from monitor.config.event_links import EventLinks, record_key
from monitor.engine.join.columns import IN_ROW
from monitor.presentation import audit_sheet as sheet
from monitor.web.replies import HEADERS, PageRoute, page
from monitor.web.sign_in_and_csrf import signed_in
from rules.core.errors import InputError
from rules.core.frame import with_columns

pages = APIRouter(route_class=PageRoute, dependencies=[signed_in("review")], include_in_schema=False)
requests = APIRouter(dependencies=[signed_in("review")], include_in_schema=False)


class Wanted(pydantic.BaseModel, extra="forbid"):
    count: int = pydantic.Field(ge=1, le=2)


class Answer(pydantic.BaseModel, extra="forbid"):
    id: str
    values: dict[str, bool | float | str]
    changed: bool = False
    """Whether this corrects an earlier answer.

    A correction is never dropped as a duplicate, so a reviewer can change back to a value that they gave
    before.
    """


@pages.get("/review")
def review(
    request: Request, daemon: TheDaemon, slice: Pairs, source: str | None = None, feed: str | None = None
) -> Response:
    """Show the review page. Only its script leases audits, so a link preview does not use any up."""
    queues = audit_queues(daemon.config, source, feed)
    chosen = slice_of(queues[0], slice) if len(queues) == 1 else {}
    return page(request, "review.html", queues=queues, slice=chosen)


@requests.post("/review/{source}/lease")
def lease(daemon: TheDaemon, queue: TheQueue, slice: Pairs, wanted: Wanted) -> Response:
    """Lease audits for the page's script. The reply lists only the fields that a reviewer may see."""
    links, shown = EventLinks(queue.settings), queue.shown()

    def item(audit: dict[str, Any]) -> dict[str, Any]:
        record = {record_key(queue.settings, name): value for name, value in audit.items()}
        fields = [[name, audit[name]] for name in shown if audit[name] is not None]
        return {"id": audit["id"], "link": links.of(record | {"id": audit["id"]}), "fields": fields}

    audits = leased(daemon, queue, wanted.count, slice)
    return as_json({"audits": list(map(item, audits)), "seconds": queue.truth.lease}, headers=HEADERS)


@requests.post("/review/{source}/answer")
async def answer(daemon: TheDaemon, queue: TheQueue, given: Answer) -> Response:
    row = given.values | {sheet.ID_COLUMN: sheet.id_cell(given.id)}
    answers = answers_in(typed_records([row], sheet_layout(queue), now=time.time()), queue.truth)
    if not len(answers.frame):
        raise InputError(f"an answer needs a value for {' or '.join(queue.truth.fields)}")
    if given.changed:
        answers = replace(answers, frame=with_columns(answers.frame, {IN_ROW: np.full(1, -1.0)}))
    return as_json(await store_answers(daemon, queue, answers))
