"""An incident's offending events: their pages, their download, and the first few for the incident's page."""

import math
import time
from typing import NamedTuple

from fastapi import APIRouter, Request, Response

from monitor.api.dependencies import TheDaemon
from monitor.api.routes.incident_events import csv_reply
from monitor.config import Config
from monitor.daemon.daemon import Daemon
from monitor.daemon.read_offending_events import EventPage, IncidentEventReader
from monitor.web.daemon_view import view_of
from monitor.web.replies import PageNumber, PageRoute, page
from monitor.web.sign_in_and_csrf import signed_in

router = APIRouter(
    route_class=PageRoute, dependencies=[signed_in("read"), signed_in("events")], include_in_schema=False
)

FIRST_ROWS = 25
ROWS = 200
_SLOW = 0.25  # seconds
_REUSE_FACTOR = 20  # a slow listing is used again for this many times as long as it took


class Listing(NamedTuple):
    page: EventPage
    fields: list[str]


class FirstEvents:
    """Lists an incident's first events, and caches a listing for a while if it was slow to read.

    An incident's page refreshes itself, and must not keep the daemon busy reading millions of events.
    """

    def __init__(self) -> None:
        # By incident: when the entry expires, the config that it was made under, and the listing.
        self._slow: dict[str, tuple[float, Config, Listing]] = {}

    def of(self, daemon: Daemon, key: str) -> Listing:
        started, config = time.monotonic(), daemon.config
        self._slow = {k: one for k, one in self._slow.copy().items() if one[0] > started and one[1] is config}
        if known := self._slow.get(key):
            return known[2]
        reader = IncidentEventReader(daemon, key)
        listing = Listing(reader.page(0, FIRST_ROWS), reader.records.fields)
        if (took := time.monotonic() - started) > _SLOW:
            self._slow[key] = started + _REUSE_FACTOR * took, config, listing
        return listing


first_events = FirstEvents().of


@router.get("/incidents/{key}/events")
def events(request: Request, daemon: TheDaemon, key: str, number: PageNumber = 1) -> Response:
    reader = IncidentEventReader(daemon, key)
    listing = Listing(reader.page((number - 1) * ROWS, ROWS), reader.records.fields)
    pages = max(1, math.ceil(listing.page.total / ROWS))
    context = {"incident": reader.incident, "listing": listing, "number": number, "pages": pages}
    return page(request, "incident_events.html", 200, view=view_of(daemon), **context)


@router.get("/incidents/{key}/events.csv")
def download(daemon: TheDaemon, key: str) -> Response:
    return csv_reply(IncidentEventReader(daemon, key))
