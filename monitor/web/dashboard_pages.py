"""The read-only pages: the overview, a constraint, incidents, the audit log and the report."""

import math
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Request, Response

from monitor.api.dependencies import TheDaemon, as_json, incident_with_key, needs
from monitor.api.query_parameters import Pairs, rule_named, series_from
from monitor.config import Config
from monitor.config.action_settings import stopped_by
from monitor.daemon.daemon import Daemon
from monitor.model.errors import NotFound
from monitor.model.slice_matching import within
from monitor.web.charts.plots import plots
from monitor.web.charts.tooltips_and_csv import as_csv
from monitor.web.daemon_view import view_of
from monitor.web.incident_events_page import first_events
from monitor.web.incident_timeline import began
from monitor.web.rendering import static
from monitor.web.replies import PageNumber, PageRoute, download, page
from monitor.web.report import MAX_INCIDENTS, report_page
from monitor.web.sign_in_and_csrf import may, signed_in
from monitor.web.time_range import AskedTimeRange, ChartRange
from monitor.web.view_model import ViewModel
from rules.core.quantities import DAY, HOUR
from rules.model.actions_taken import Verb
from rules.model.statuses_and_incidents import OVERFLOW, Incident, Status, show_slice

router = APIRouter(route_class=PageRoute, dependencies=[signed_in("read")], include_in_schema=False)
files = APIRouter(tags=["state"])

ROWS = 50
_TYPES = {
    "style.css": "text/css",
    "review.css": "text/css",
    "review.js": "text/javascript",
    "refresh.js": "text/javascript",
    "charts.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}


def _live_page(request: Request, template: str, view: ViewModel, **context: Any) -> Response:
    """A page that refreshes itself. With many series it does so less often, since each refresh costs more."""
    refresh = max(2, min(view.config.evaluate_every, 10), len(view.statuses) / 500)
    return page(request, template, view=view, refresh=math.ceil(refresh), **context)


@router.get("/")
def overview(request: Request, daemon: TheDaemon, label: str = "") -> Response:
    address = daemon.config.external_url or str(request.base_url).rstrip("/")
    return _live_page(request, "overview.html", view_of(daemon), address=address, label=label)


@router.get("/constraints/{name}")
def constraint(
    request: Request,
    daemon: TheDaemon,
    name: str,
    slice: Pairs,
    stretch: AskedTimeRange,
    search: str = "",
    number: PageNumber = 1,
) -> Response:
    view = view_of(daemon)
    rule = rule_named(view.config, name)
    if not (series := view.series.get(name)):
        raise HTTPException(503, f"{name} is new, and has not been judged yet")
    named = series_from(view.config, rule, slice)
    chosen, found = named or series[0].slice, _matching(series, search)
    stretch = stretch or _last_week(view)
    pages = max(1, math.ceil(len(found) / ROWS))
    number = min(number, pages)
    return _live_page(
        request,
        "constraint.html",
        view,
        rule=rule,
        slice=chosen,
        asked={"slice": named, "search": search},
        stretch=stretch,
        stoppable=_stoppable(view.config, name, chosen),
        found=len(found),
        rows=found[(number - 1) * ROWS : number * ROWS],
        number=number,
        pages=pages,
    )


def _last_week(view: ViewModel) -> ChartRange:
    return ChartRange((view.now or 0) - 7 * DAY, view.now or 0, {"last": "7d"})


def _matching(series: list[Status], search: str) -> list[Status]:
    """The series whose slice or verdict has every word of the search. Exact matches of a value come first."""
    if not (words := search.lower().split()[:10]):
        return series
    for word in words:
        series = [one for one in series if word in f"{show_slice(one.slice).lower()} {one.verdict}"]
    wanted = {*words, " ".join(words)}

    def exact(one: Status) -> int:
        return sum(text.lower() in wanted for k, v in one.slice.items() for text in (v, f"{k}={v}"))

    return sorted(series, key=exact, reverse=True)


@router.get("/constraints/{name}/charts.csv")
def chart_numbers(daemon: TheDaemon, name: str, slice: Pairs, stretch: AskedTimeRange) -> Response:
    view = _whole_view(daemon)
    rule = rule_named(view.config, name)
    found = plots(view, rule, series_from(view.config, rule, slice), stretch or _last_week(view))
    return download(as_csv(found), f"{rule.name}.csv", "text/csv")


@router.get("/audit-log")
def audit_log(
    request: Request, daemon: TheDaemon, before: Annotated[int | None, Query(ge=1, lt=2**63)] = None
) -> Response:
    found = daemon.acting.log(before=before, limit=ROWS + 1)
    context = {"rows": found[:ROWS], "more": len(found) > ROWS, "before": before}
    return _live_page(request, "audit_log.html", view_of(daemon), **context)


@router.get("/incidents")
def incidents(
    request: Request, daemon: TheDaemon, only_open: bool = False, number: PageNumber = 1
) -> Response:
    found = daemon.incidents(open=only_open or None, limit=ROWS + 1, offset=(number - 1) * ROWS)
    context = {"rows": found[:ROWS], "more": len(found) > ROWS, "number": number, "only_open": only_open}
    return _live_page(request, "incidents.html", view_of(daemon), **context)


@router.get("/incidents/{key}")
def incident(request: Request, daemon: TheDaemon, key: str, stretch: AskedTimeRange) -> Response:
    one = incident_with_key(daemon, key)
    view = view_of(daemon)
    rule = view.config.constraint(one.name)
    asked = set(one.targets(Verb.KILL))
    switches = asked | {rule.kill} if rule else asked
    kills = [
        kill
        for kill in view.kills
        if key in kill["incidents"] or (kill["switch"] in switches and within(one.slice, kill["slice"]))
    ]
    stoppable = _stoppable(view.config, one.name, one.slice)
    context = {"rule": rule, "kills": kills, "stretch": stretch or _around(one, view), "stoppable": stoppable}
    listing = first_events(daemon, key) if may(request, daemon, "events") else None
    return _live_page(request, "incident.html", view, incident=one, listing=listing, **context)


def _around(incident: Incident, view: ViewModel) -> ChartRange:
    """From well before the incident began to some time after it closed."""
    now, start = view.now or 0, began(incident)
    margin = max(HOUR, (incident.closed_at or now) - start)
    return ChartRange(max(0, start - 3 * margin), min(now, (incident.closed_at or now) + margin))


def _stoppable(config: Config, name: str, series: dict[str, str]) -> dict[str, str] | None:
    """The switch's slice that an operator would engage to stop this series, if there is one."""
    rule = config.constraint(name)
    if not rule or not rule.kill:
        return None
    slice = stopped_by(config, rule.kill, series)
    return None if OVERFLOW in slice.values() else slice


@router.get("/report")
def report(daemon: TheDaemon) -> Response:
    return download(_report(daemon), "guardband-report.html", "text/html")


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
    return report_page(_whole_view(daemon), origin, daemon.acting.log(limit=MAX_INCIDENTS))


def _whole_view(daemon: Daemon) -> ViewModel:
    """The view model for a download. If the store cannot be read, this raises a 503.

    The downloaded file would otherwise lack its incidents and history.
    """
    if error := daemon.snapshot().read_error:
        raise HTTPException(503, f"the store failed: {error}")
    return view_of(daemon)
