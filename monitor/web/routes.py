"""The read-only pages: the overview, a constraint, incidents and the report."""

import math
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from monitor.api.dependencies import TheDaemon, as_json, needs
from monitor.api.history import Pairs, rule_named, series_from
from monitor.config import Config
from monitor.config.acting import stopped_by
from monitor.daemon.daemon import Daemon
from monitor.model.errors import NotFound
from monitor.model.slices import within
from monitor.web.incident_events import first_events
from monitor.web.live import HEADERS, PageRoute, page, view_of
from monitor.web.rendering import static
from monitor.web.report import MAX_INCIDENTS, report
from monitor.web.session import may, signed_in
from monitor.web.view_model import ViewModel
from rules.core.quantities import HOUR, parse_duration
from rules.model.actions import Verb
from rules.model.verdicts import OVERFLOW, Incident, show_slice

router = APIRouter(route_class=PageRoute, dependencies=[signed_in("read")], include_in_schema=False)
files = APIRouter(tags=["state"])

ROWS = 50
_TYPES = {"style.css": "text/css", "refresh.js": "text/javascript", "icon.svg": "image/svg+xml"}

Number = Annotated[int, Query(alias="page", ge=1, le=10**6)]


def _live_page(request: Request, template: str, view: ViewModel, **context: Any) -> Response:
    """A page that refreshes itself. With many series it does so less often, since each refresh costs more."""
    refresh = max(2, min(view.config.evaluate_every, 10), len(view.statuses) / 500)
    return page(request, template, view=view, refresh=math.ceil(refresh), **context)


@router.get("/")
def overview(request: Request, daemon: TheDaemon) -> Response:
    address = daemon.config.external_url or str(request.base_url).rstrip("/")
    return _live_page(request, "overview.html", view_of(daemon), address=address)


@router.get("/constraints/{name}")
def constraint(
    request: Request,
    daemon: TheDaemon,
    name: str,
    slice: Pairs,
    last: Literal["1h", "1d", "7d", "30d", "all"] = "7d",
    search: str = "",
    number: Number = 1,
) -> Response:
    view = view_of(daemon)
    rule, series = rule_named(view.config, name), view.series[name]
    named = series_from(view.config, rule, slice)
    chosen = named or series[0].slice
    found = series
    for word in search.lower().split()[:10]:
        found = [one for one in found if word in f"{show_slice(one.slice).lower()} {one.verdict}"]
    pages = max(1, math.ceil(len(found) / ROWS))
    number = min(number, pages)
    return _live_page(
        request,
        "constraint.html",
        view,
        rule=rule,
        slice=chosen,
        asked={"slice": named, "last": last, "search": search},
        since=0 if last == "all" else (view.now or 0) - parse_duration(last),
        found=len(found),
        rows=found[(number - 1) * ROWS : number * ROWS],
        number=number,
        pages=pages,
    )


@router.get("/incidents")
def incidents(request: Request, daemon: TheDaemon, only_open: bool = False, number: Number = 1) -> Response:
    found = daemon.incidents(open=only_open or None, limit=ROWS + 1, offset=(number - 1) * ROWS)
    context = {"rows": found[:ROWS], "more": len(found) > ROWS, "number": number, "only_open": only_open}
    return _live_page(request, "incidents.html", view_of(daemon), **context)


@router.get("/incidents/{key}")
def incident(request: Request, daemon: TheDaemon, key: str) -> Response:
    if not (one := daemon.incident(key)):
        raise NotFound("no incident has this key; closed incidents are deleted after `retention`")
    view = view_of(daemon)
    rule = view.config.constraint(one.name)
    asked = set(one.targets(Verb.KILL))
    switches = asked | {rule.kill} if rule else asked
    kills = [
        kill
        for kill in view.kills
        if key in kill["incidents"] or (kill["switch"] in switches and within(one.slice, kill["slice"]))
    ]
    # The chart runs from well before the proof began to as long after the incident closed.
    began = (one.proof and one.proof.since) or one.opened_at or 0
    margin = max(HOUR, (one.closed_at or view.now or 0) - began)
    span = began - 2 * margin, (one.closed_at or math.inf) + margin
    context = {"rule": rule, "kills": kills, "span": span, "stoppable": _stoppable(view.config, one)}
    listing = first_events(daemon, key) if may(request, daemon, "events") else None
    return _live_page(request, "incident.html", view, incident=one, listing=listing, **context)


def _stoppable(config: Config, incident: Incident) -> dict[str, str] | None:
    """The switch's slice that an operator would engage for this incident, if there is one."""
    rule = config.constraint(incident.name)
    if not rule or not rule.kill:
        return None
    slice = stopped_by(config, rule.kill, incident.slice)
    return None if OVERFLOW in slice.values() else slice


@router.get("/report")
def download(daemon: TheDaemon) -> Response:
    saved = {"Content-Disposition": 'attachment; filename="guardband-report.html"'}
    return Response(_report(daemon), headers=HEADERS | saved, media_type="text/html")


@files.get("/v1/report", dependencies=[needs("read")])
def report_for_programs(daemon: TheDaemon) -> Response:
    """The report, a self-contained page, under `html`."""
    return as_json({"html": _report(daemon)})


@files.get("/static/{name}", include_in_schema=False)
def static_file(name: str) -> Response:
    if name not in _TYPES:
        raise NotFound("there is no such file")
    return Response(static(name), headers={"Cache-Control": "max-age=3600"}, media_type=_TYPES[name])


def _report(daemon: Daemon) -> str:
    origin = f"the daemon at {daemon.config.external_url or daemon.config.listen}"
    return report(view_of(daemon), origin, daemon.acting.log(limit=MAX_INCIDENTS))
