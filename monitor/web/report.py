"""Renders the report: one HTML file that fetches nothing and runs no script."""

import base64
import hashlib

from monitor.engine.history.replay_recording import ReplayRecording
from monitor.engine.replays.all_sources import ReplayOutcome
from monitor.presentation.commands.replay_period import incidents_in_period, scope_of_figures
from monitor.presentation.status_notes import JsonObject
from monitor.web.rendering import render, static
from monitor.web.time_range import ChartRange
from monitor.web.view_model import ViewModel
from rules.model.statuses_and_incidents import Incident, json_time

MAX_SERIES = 100  # of each constraint
MAX_INCIDENTS = 1_000
MAX_DETAILED = 25  # incidents that are shown with their proof and timeline


def report_page(view: ViewModel, origin: str, log: list[JsonObject] | None = None) -> str:
    """Render the report as HTML. `origin` says where the events came from. A replay has no audit `log`."""
    digest = base64.b64encode(hashlib.sha256(static("style.css").encode()).digest()).decode()
    incidents = view.incidents(None, MAX_INCIDENTS + 1)
    return render(
        "report.html",
        view=view,
        origin=origin,
        log=log,
        root=None,
        may_act=False,
        stretch=ChartRange(0, view.now or 0),
        incidents=incidents,
        detailed={one.key for one in incidents[:MAX_DETAILED]},
        policy=f"default-src 'none'; style-src 'sha256-{digest}'",
        most={"series": MAX_SERIES, "incidents": MAX_INCIDENTS, "detailed": MAX_DETAILED},
    )


def replayed(outcome: ReplayOutcome, history: ReplayRecording) -> ViewModel:
    """The view model of a finished replay."""
    ordered = sorted(outcome.incidents, key=lambda one: (not one.open, -(one.opened_at or 0)))
    sources = {name: counts | {"troubles": []} for name, counts in outcome.sources.items()}
    for health_alert in outcome.health_alerts:
        message = f"{json_time(health_alert.at)}: {health_alert.message}"
        sources[health_alert.source]["troubles"].append({"cause": health_alert.cause, "message": message})

    def incidents(name: str | None, most: int) -> list[Incident]:
        return [one for one in ordered if name in (None, one.name)][:most]

    return ViewModel(
        outcome.config,
        outcome.statuses,
        {"sources": sources},
        max(played.end for played in outcome.played.values()) or None,
        history,
        history,
        {one.key: one for one in ordered}.get,
        incidents,
        steps=history.steps,
        period=incidents_in_period(outcome),
        scope=scope_of_figures(outcome),
    )
